package diagnose_test

import (
	"errors"
	"slices"
	"strings"
	"testing"

	"github.com/nodesleuth/nodesleuth/agent/diagnose"
	"github.com/nodesleuth/nodesleuth/agent/diagnose/internal/rule"
	"github.com/nodesleuth/nodesleuth/agent/diagnose/internal/ruletest"
	"github.com/nodesleuth/nodesleuth/probes/facts"
)

func TestCatalogue(t *testing.T) {
	for i, e := range rule.Catalogue() {
		if rule.Rank(e.Reason) != i {
			t.Errorf("%s is listed twice", e.Reason)
		}
		if e.Owner == "" || e.Meaning == "" || e.ClearedBy == "" || len(e.Steps) == 0 || len(e.Needs) == 0 || e.Rule == nil {
			t.Errorf("%s is incomplete", e.Reason)
		}
		for _, symptom := range e.Hides.Reasons {
			if rule.Rank(symptom) <= i {
				t.Errorf("%s hides %s, which does not come after it", e.Reason, symptom)
			}
		}
	}
}

// A rule that finds nothing without the pods would clear its condition at each start.
func TestRulesWaitForThePods(t *testing.T) {
	s := ruletest.NewScene()
	s.Health[facts.PodsProbe] = facts.Health{}
	if got := diagnose.Diagnose(&s.Snapshot, ruletest.Start).Unjudged; !slices.Contains(got, diagnose.Unjudged{Reason: "FilesystemReadOnly"}) {
		t.Errorf("got %+v", got)
	}
}

func TestRulesWithoutTheirProbes(t *testing.T) {
	broken := facts.Health{}.After(errors.New("broken"), ruletest.Start)
	for name, test := range map[string]struct {
		log, tracer facts.Health
		now         int
		want        []diagnose.Unjudged
	}{
		"all work":                {facts.Healthy(), facts.Healthy(), 60, nil},
		"no tracer":               {facts.Healthy(), broken, 60, nil},
		"the log warms up":        {facts.Health{}, facts.Healthy(), 60, []diagnose.Unjudged{{"NodeAuthorizerLag", ""}}},
		"the log has just failed": {broken, facts.Healthy(), 14, []diagnose.Unjudged{{"NodeAuthorizerLag", ""}}},
		"the log stays failed":    {broken.After(errors.New("still broken"), ruletest.At(14)), facts.Healthy(), 15, []diagnose.Unjudged{{"NodeAuthorizerLag", "still broken"}}},
		"neither":                 {broken, broken, 60, []diagnose.Unjudged{{"APIServerConnectTimeout", "broken; and broken"}, {"NodeAuthorizerLag", "broken"}}},
	} {
		s := ruletest.NewScene()
		s.Health[facts.KubeletLogProbe], s.Health[facts.EBPFProbe] = test.log, test.tracer
		got := slices.DeleteFunc(diagnose.Diagnose(&s.Snapshot, ruletest.At(test.now)).Unjudged, func(u diagnose.Unjudged) bool {
			return u.Reason != "APIServerConnectTimeout" && u.Reason != "NodeAuthorizerLag"
		})
		if !slices.Equal(got, test.want) {
			t.Errorf("%s: got %v, want %v", name, got, test.want)
		}
	}
}

func TestAMarkerSurvivesEscaping(t *testing.T) {
	for _, pattern := range diagnose.SavedPatterns() {
		if pattern.Marker == "" || strings.ContainsAny(pattern.Marker, "\"\\\n") {
			t.Errorf("%s has the marker %q", pattern.Name, pattern.Marker)
		}
	}
}
