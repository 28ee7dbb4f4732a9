package custom_test

import (
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/nodesleuth/nodesleuth/agent/diagnose"
	"github.com/nodesleuth/nodesleuth/agent/diagnose/internal/custom"
	"github.com/nodesleuth/nodesleuth/agent/diagnose/internal/rule"
	"github.com/nodesleuth/nodesleuth/agent/diagnose/internal/ruletest"
	"github.com/nodesleuth/nodesleuth/probes/facts"
)

func TestALogRule(t *testing.T) {
	rules := diagnose.NewRulebook(diagnose.Tuning{LogRules: []custom.LogRule{{
		Reason: "Mine", Owner: rule.OwnerStorage, Pattern: regexp.MustCompile("x"), Count: 2, ClearAfter: time.Minute, Message: "it is full.", Next: "look.",
	}}})
	evident := func(count, now int) []rule.Finding {
		s := ruletest.NewScene()
		s.Matches = map[string]facts.Matches{"Mine": {First: ruletest.Start, Last: ruletest.At(10), Count: count, Text: "x 2"}}
		return rules.Diagnose(&s.Snapshot, ruletest.At(now)).Evident()
	}
	if got := slices.Concat(evident(0, 10), evident(1, 10), evident(2, 71)); len(got) > 0 {
		t.Errorf("too few lines, or old ones, gave %+v", got)
	}
	got := evident(2, 70)
	if len(got) != 1 || got[0].Owner != rule.OwnerStorage || got[0].Condition() != "" || !strings.HasSuffix(got[0].Whole(), "it is full. Next: look. Evidence: x 2") {
		t.Errorf("got %+v", got)
	}
	if diagnose.CompareReasons("Mine", "VolumeMountTimeout") <= 0 {
		t.Error("a user's reason must come after the catalogue's")
	}
}

func TestALogRuleWithTheNameOfABuiltInReason(t *testing.T) {
	rules := diagnose.NewRulebook(diagnose.Tuning{LogRules: []custom.LogRule{{
		Reason: "VolumeMountFailed", Owner: rule.OwnerNode, Pattern: regexp.MustCompile("x"), Count: 1, ClearAfter: time.Hour, Next: "ask Ops.",
	}}})
	s := ruletest.NewScene()
	s.Pod("a")
	s.Logged(ruletest.MountFailed("a", "disk.csi"), 0, 200)
	s.Matches = map[string]facts.Matches{"VolumeMountFailed": {First: ruletest.Start, Last: ruletest.Start, Count: 1, Text: "x"}}
	got := rules.Diagnose(&s.Snapshot, ruletest.At(200)).Evident()
	if len(got) != 2 || got[0].Condition() != rule.VolumeMountProblem || got[1].Condition() != "" || got[1].Next != "ask Ops." || got[1].Subject == "" {
		t.Errorf("got %+v", got)
	}
}
