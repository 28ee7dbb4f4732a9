package diagnose

import (
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/nodesleuth/nodesleuth/probes/facts"
)

// lagScene has a pod that has been refused its claim until now, and whose wait for volumes has timed out.
func lagScene(now int) *facts.Snapshot {
	s := newScene()
	s.pod("db")
	s.log(facts.Signal{Kind: facts.VolumeWaitTimedOut, Pod: ref("db"), Unmounted: []string{"data"}}, now, now)
	s.log(facts.Signal{Kind: facts.VolumeLookupFailed, Pod: ref("db"), Volume: "data", Object: claim, Cause: facts.NoRelationship}, 0, now)
	return &s.Snapshot
}

func TestOverrides(t *testing.T) {
	for name, test := range map[string]struct {
		tuning           Tuning
		override         Override
		now              int
		event, condition bool
	}{
		"none":                       {now: 300, event: true, condition: true},
		"off, and so its symptoms":   {override: Override{Off: true}, now: 300},
		"Events only":                {override: Override{EventsOnly: true}, now: 300, event: true},
		"Events only for all":        {tuning: Tuning{EventsOnly: true}, now: 300, event: true},
		"a later Event":              {override: Override{EventAfter: new(301 * time.Second)}, now: 300},
		"a later condition":          {override: Override{ConditionAfter: new(301 * time.Second)}, now: 300, event: true},
		"a later condition, in time": {override: Override{ConditionAfter: new(300 * time.Second)}, now: 300, event: true, condition: true},
		"an earlier condition":       {override: Override{ConditionAfter: new(20 * time.Second)}, now: 20, event: true, condition: true},
		"longer after boot":          {override: Override{AfterBoot: new(48 * time.Hour)}, now: 300, event: true},
	} {
		test.tuning.Reasons = map[Reason]Override{NodeAuthorizerLag: test.override}
		snapshot := lagScene(test.now)
		var event, condition bool
		for _, f := range NewRulebook(test.tuning).Diagnose(snapshot, at(test.now)).Findings {
			if f.Reason != NodeAuthorizerLag {
				t.Errorf("%s: got %s", name, f.Reason)
			}
			event, condition = !f.Tentative, f.RaisesCondition(f.Since, snapshot.Node.Booted, at(test.now))
		}
		if event != test.event || condition != test.condition {
			t.Errorf("%s: got Event %t and condition %t", name, event, condition)
		}
	}
	if entry, _ := Lookup(NodeAuthorizerLag); entry.Off || entry.Condition == "" || entry.ConditionAfter != time.Minute {
		t.Errorf("the catalogue itself has changed: %+v", entry)
	}
}

func TestAGivenDelayHoldsForFinalEvidence(t *testing.T) {
	entries := NewRulebook(Tuning{Reasons: map[Reason]Override{PodSandboxChurn: {ConditionAfter: new(time.Minute)}}}).Entries()
	plain := Finding{Reason: PodSandboxChurn, Final: true}
	tuned := plain
	tuned.entry = &entries[Rank(PodSandboxChurn)]
	if !plain.RaisesCondition(start, start, start) || tuned.RaisesCondition(start, start, at(59)) || !tuned.RaisesCondition(start, start, at(60)) {
		t.Error("want the condition at once by default, and after the delay that was given")
	}
}

func TestAProbeThatIsOffIsNoFailure(t *testing.T) {
	s := newScene()
	s.VolumeHealth.Health, s.VolumeHealth.Calls, s.APIPath.Tracer = facts.Healthy(), facts.SwitchedOff("off"), facts.SwitchedOff("off")
	got := Diagnose(&s.Snapshot, start)
	if len(got.Unjudged) > 0 || !slices.Equal(got.Off, []Reason{MountStale}) || len(got.Sought()) != len(catalogue)-1 {
		t.Errorf("got unjudged %v and off %v", got.Unjudged, got.Off)
	}
}

func TestALogRule(t *testing.T) {
	rules := NewRulebook(Tuning{LogRules: []LogRule{{
		Reason: "Mine", Owner: OwnerStorage, Pattern: regexp.MustCompile("x"), Count: 2, ClearAfter: time.Minute, Message: "it is full.", Next: "look.",
	}}})
	evident := func(count, now int) []Finding {
		s := newScene()
		s.Matches = map[string]facts.Matches{"Mine": {First: start, Last: at(10), Count: count, Text: "x 2"}}
		return rules.Diagnose(&s.Snapshot, at(now)).Evident()
	}
	if got := slices.Concat(evident(0, 10), evident(1, 10), evident(2, 71)); len(got) > 0 {
		t.Errorf("too few lines, or old ones, gave %+v", got)
	}
	got := evident(2, 70)
	if len(got) != 1 || got[0].Owner != OwnerStorage || got[0].Condition() != "" || !strings.HasSuffix(got[0].Message(start), "it is full. Next: look. Evidence: x 2") {
		t.Errorf("got %+v", got)
	}
	if CompareReasons("Mine", VolumeMountTimeout) <= 0 {
		t.Error("a user's reason must come after the catalogue's")
	}
}
