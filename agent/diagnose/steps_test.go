package diagnose_test

import (
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/nodesleuth/nodesleuth/agent/diagnose"
	"github.com/nodesleuth/nodesleuth/agent/diagnose/internal/rule"
	"github.com/nodesleuth/nodesleuth/agent/diagnose/internal/ruletest"
)

func TestNextTakesThePlaceOfTheRunbooksSteps(t *testing.T) {
	for _, entry := range rule.Catalogue() {
		runbook, _ := rule.Texts(entry.Steps)
		if got, _ := rule.Texts(rule.Finding{Reason: entry.Reason}.Steps()); !slices.Equal(got, runbook) {
			t.Errorf("%s, with no Next, has the steps %q", entry.Reason, got)
		}
		restated := rule.Finding{Reason: entry.Reason, Next: strings.ToLower(runbook[0])}
		if ruletest.WantEachStepOnce(t, restated); restated.Steps()[0].Text != restated.Next {
			t.Errorf("%s starts with %q", entry.Reason, restated.Steps()[0])
		}
	}
}

func TestNoNodeAdvisesFencingAnother(t *testing.T) {
	for _, entry := range rule.Catalogue() {
		for _, step := range (rule.Finding{Reason: entry.Reason}).Steps() {
			if strings.Contains(step.Text, "powered off") || strings.Contains(step.Text, "out-of-service") {
				t.Errorf("%s: %s", entry.Reason, step)
			}
		}
	}
}

func TestEachStepIsWellFormed(t *testing.T) {
	id, version := regexp.MustCompile(`^[a-z]+(-[a-z]+)*$`), regexp.MustCompile(`\b1\.[1-9][0-9]\b`)
	for _, entry := range rule.Catalogue() {
		seen := map[string]bool{rule.NextStep: true}
		for _, step := range entry.Steps {
			if seen[step.ID] || !id.MatchString(step.ID) {
				t.Errorf("%s: the id %q is taken, or is not in kebab case", entry.Reason, step.ID)
			}
			if seen[step.ID] = true; strings.HasSuffix(step.Text, ".") != (step.Command == "") {
				t.Errorf("%s: a step ends in a full stop unless a command follows: %s", entry.Reason, step)
			}
			if version.MatchString(step.Text) != (step.Versions != rule.Versions{}) && !step.RunbookOnly {
				t.Errorf("%s: a step has Versions if and only if it names one: %s", entry.Reason, step)
			}
		}
	}
}

func TestAFindingHasTheStepsForItsCluster(t *testing.T) {
	for minor, want := range map[int]bool{0: true, 17: true, 18: false, 34: false} {
		s := ruletest.NewScene()
		s.Node.ServerMinor = minor
		s.Pod("a")
		s.Logged(ruletest.ClaimDenied, 0, 15)
		f := diagnose.Diagnose(&s.Snapshot, ruletest.At(15)).Findings[0]
		f.Next = ""
		if slices.ContainsFunc(f.Steps(), func(step rule.Step) bool { return step.ID == "upgrade-control-plane" }) != want {
			t.Errorf("on 1.%d, got %q", minor, f.Steps())
		}
	}
}

func TestStepsGoByTheKubeletsThatAnAPIServerCanHave(t *testing.T) {
	all := []string{"upgrade-control-plane", "restart-old-kubelet", "remove-volume-directory", "change-policy"}
	for minor, want := range map[int][]string{0: all, 17: all[:3], 19: all[1:3], 21: all[1:], 22: all[2:], 23: all[3:]} {
		var got []string
		for _, entry := range rule.Catalogue() {
			for _, step := range entry.Steps {
				if slices.Contains(all, step.ID) && step.Versions.Overlaps(rule.Exactly(minor)) {
					got = append(got, step.ID)
				}
			}
		}
		if !slices.Equal(rule.SortedSet(got), rule.SortedSet(want)) {
			t.Errorf("on 1.%d, got %q", minor, got)
		}
	}
}
