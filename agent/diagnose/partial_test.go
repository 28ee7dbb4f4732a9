package diagnose_test

import (
	"slices"
	"testing"

	"github.com/nodesleuth/nodesleuth/agent/diagnose"
	"github.com/nodesleuth/nodesleuth/agent/diagnose/internal/rule"
	"github.com/nodesleuth/nodesleuth/agent/diagnose/internal/ruletest"
	"github.com/nodesleuth/nodesleuth/probes/facts"
)

func TestStalePodsProveNothing(t *testing.T) {
	for reason, stands := range map[rule.Reason]bool{
		"APIServerConnectTimeout": true, "FilesystemReadOnly": true, "MountHung": true, "RBDIOStalled": true, "ContainerRuntimeUnavailable": true,
		// A pod that was deleted unseen, one that came unseen, and one that has long since started.
		"MountMissing": false, "RBDDeviceLeaked": false, "VolumeUnmountStuck": false, "VolumeNotAttached": false, "NodeAuthorizerLag": false,
	} {
		fresh := diagnose.Diagnosis{Findings: []rule.Finding{{Reason: reason}}}
		if got := fresh.WithStalePods().Findings[0]; got.Tentative == stands || fresh.Findings[0].Tentative {
			t.Errorf("%s: tentative is %t", reason, got.Tentative)
		}
	}
}

func TestABlindWatchLeavesWhatTheNodeShowsJudged(t *testing.T) {
	s := ruletest.NewScene()
	s.Health[facts.PodWatchProbe] = facts.Health{Failure: "it has stopped", FailingSince: ruletest.At(0)}
	unjudged := diagnose.Diagnose(&s.Snapshot, ruletest.At(15)).Unjudged
	for reason, want := range map[rule.Reason]bool{"NodeAuthorizerLag": true, "VolumeMountFailed": true, "FilesystemReadOnly": false, "APIServerSlow": false} {
		if got := slices.Contains(unjudged, diagnose.Unjudged{reason, "it has stopped"}); got != want {
			t.Errorf("%s is unjudged: %t", reason, got)
		}
	}
}
