package diagnose_test

import (
	"slices"
	"testing"
	"time"

	"github.com/nodesleuth/nodesleuth/agent/diagnose"
	"github.com/nodesleuth/nodesleuth/agent/diagnose/internal/rule"
	"github.com/nodesleuth/nodesleuth/agent/diagnose/internal/ruletest"
	"github.com/nodesleuth/nodesleuth/probes/facts"
)

// lagScene has a pod that has been refused its claim until now, and whose wait for volumes has timed out.
func lagScene(now int) *facts.Snapshot {
	s := ruletest.NewScene()
	s.Pod("db")
	s.Logged(facts.Signal{Kind: facts.VolumeWaitTimedOut, Pod: ruletest.Ref("db"), Unmounted: []string{"data"}}, now, now)
	s.Logged(facts.Signal{Kind: facts.VolumeLookupFailed, Pod: ruletest.Ref("db"), Volume: "data", Object: ruletest.Claim, Cause: facts.NoRelationship}, 0, now)
	return &s.Snapshot
}

func TestOverrides(t *testing.T) {
	for name, test := range map[string]struct {
		tuning           diagnose.Tuning
		override         diagnose.Override
		now              int
		event, condition bool
	}{
		"none":                       {now: 300, event: true, condition: true},
		"off, and so its symptoms":   {override: diagnose.Override{Off: true}, now: 300},
		"Events only":                {override: diagnose.Override{EventsOnly: true}, now: 300, event: true},
		"Events only for all":        {tuning: diagnose.Tuning{EventsOnly: true}, now: 300, event: true},
		"a later Event":              {override: diagnose.Override{EventAfter: new(301 * time.Second)}, now: 300},
		"a later condition":          {override: diagnose.Override{ConditionAfter: new(301 * time.Second)}, now: 300, event: true},
		"a later condition, in time": {override: diagnose.Override{ConditionAfter: new(300 * time.Second)}, now: 300, event: true, condition: true},
		"an earlier condition":       {override: diagnose.Override{ConditionAfter: new(20 * time.Second)}, now: 20, event: true, condition: true},
		"longer after boot":          {override: diagnose.Override{AfterBoot: new(48 * time.Hour)}, now: 300, event: true},
	} {
		test.tuning.Reasons = map[rule.Reason]diagnose.Override{"NodeAuthorizerLag": test.override}
		snapshot := lagScene(test.now)
		var event, condition bool
		for _, f := range diagnose.NewRulebook(test.tuning).Diagnose(snapshot, ruletest.At(test.now)).Findings {
			if f.Reason != "NodeAuthorizerLag" {
				t.Errorf("%s: got %s", name, f.Reason)
			}
			event, condition = !f.Tentative, f.RaisesCondition(f.Since, snapshot.Node.Booted, ruletest.At(test.now))
		}
		if event != test.event || condition != test.condition {
			t.Errorf("%s: got Event %t and condition %t", name, event, condition)
		}
	}
	if entry, _ := rule.Lookup("NodeAuthorizerLag"); entry.Off || entry.Condition == "" || entry.ConditionAfter != time.Minute {
		t.Errorf("the catalogue itself has changed: %+v", entry)
	}
}

func TestAGivenDelayHoldsForFinalEvidence(t *testing.T) {
	entries := diagnose.NewRulebook(diagnose.Tuning{Reasons: map[rule.Reason]diagnose.Override{"PodSandboxChurn": {ConditionAfter: new(time.Minute)}}}).Entries()
	plain := rule.Finding{Reason: "PodSandboxChurn", Final: true}
	tuned := plain
	tuned.Complete(&entries[rule.Rank("PodSandboxChurn")], rule.Versions{})
	if !plain.RaisesCondition(ruletest.Start, ruletest.Start, ruletest.Start) || tuned.RaisesCondition(ruletest.Start, ruletest.Start, ruletest.At(59)) || !tuned.RaisesCondition(ruletest.Start, ruletest.Start, ruletest.At(60)) {
		t.Error("want the condition at once by default, and after the delay that was given")
	}
}

func TestAProbeThatIsOffIsNoFailure(t *testing.T) {
	s := ruletest.NewScene()
	s.Health[facts.VolumeHealthProbe], s.Health[facts.MountCallsProbe], s.Health[facts.EBPFProbe] = facts.Healthy(), facts.SwitchedOff("off"), facts.SwitchedOff("off")
	got := diagnose.Diagnose(&s.Snapshot, ruletest.Start)
	if len(got.Unjudged) > 0 || !slices.Equal(got.Off, []rule.Reason{"CephFSClientEvicted", "MountStale", "VolumeFull"}) || len(got.Enabled()) != len(rule.Catalogue())-len(got.Off) {
		t.Errorf("got unjudged %v and off %v", got.Unjudged, got.Off)
	}
}
