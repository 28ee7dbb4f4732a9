package diagnose

import (
	"regexp"
	"slices"
	"testing"
)

func TestEveryStepThatNamesAVersionIsGivenOnlyThere(t *testing.T) {
	version := regexp.MustCompile(`\b1\.[1-9][0-9]\b`)
	for _, entry := range Catalogue() {
		for _, step := range slices.Concat(entry.SafeSteps, entry.RiskySteps) {
			if _, listed := stepMinors[step]; version.MatchString(step) != listed && step != StepFence { // That one is only in the runbook.
				t.Errorf("%s: stepMinors must have a step if and only if it names a version: %s", entry.Reason, step)
			}
		}
	}
}

func TestAFindingHasTheStepsForItsCluster(t *testing.T) {
	for minor, want := range map[int]bool{0: true, 17: true, 18: false, 34: false} {
		s := newScene()
		s.Node.ServerMinor = minor
		s.pod("a")
		s.log(claimDenied, 0, 15)
		steps := Diagnose(&s.Snapshot, at(15)).Findings[0].Entry().SafeSteps
		if slices.Contains(steps, stepUpgradeAuthorizer) != want {
			t.Errorf("on 1.%d, got %q", minor, steps)
		}
	}
	if entry, _ := Lookup(NodeAuthorizerLag); !slices.Contains(entry.SafeSteps, stepUpgradeAuthorizer) {
		t.Error("the runbook has lost a step")
	}
}

func TestStepsGoByTheKubeletsThatAnAPIServerCanHave(t *testing.T) {
	all := []string{stepUpgradeAuthorizer, stepRestartOldKubelet, stepRemoveVolumeDir, stepChangePolicy}
	for minor, want := range map[int][]string{0: all, 17: all[:3], 19: all[1:3], 21: all[1:], 22: all[2:], 23: all[3:]} {
		if got := StepsFor(all, minor); !slices.Equal(got, want) {
			t.Errorf("on 1.%d, got %q", minor, got)
		}
	}
}
