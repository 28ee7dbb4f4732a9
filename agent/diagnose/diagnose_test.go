package diagnose

import (
	"errors"
	"slices"
	"testing"

	"github.com/nodesleuth/nodesleuth/probes/facts"
)

func TestCatalogue(t *testing.T) {
	for i, e := range Catalogue() {
		if Rank(e.Reason) != i {
			t.Errorf("%s is listed twice", e.Reason)
		}
		if e.Owner == "" || e.Meaning == "" || e.ClearedBy == "" || len(e.SafeSteps) == 0 || len(e.needs) == 0 || e.rule == nil {
			t.Errorf("%s is incomplete", e.Reason)
		}
		for _, root := range e.HiddenBy {
			if rank := Rank(root); rank < 0 || rank >= i {
				t.Errorf("%s is hidden by %s, which does not come before it", e.Reason, root)
			}
		}
	}
}

// A rule that finds nothing without the pods would clear its condition at each start.
func TestRulesWaitForThePods(t *testing.T) {
	s := newScene()
	s.Pods.Health = facts.Health{}
	if got := Diagnose(&s.Snapshot, start).Unjudged; !slices.Contains(got, Unjudged{Reason: FilesystemReadOnly}) {
		t.Errorf("got %+v", got)
	}
}

func TestRulesWithoutTheirProbes(t *testing.T) {
	broken := facts.Health{}.After(errors.New("broken"), start)
	for name, test := range map[string]struct {
		log, tracer facts.Health
		now         int
		want        []Unjudged
	}{
		"all work":                {facts.Healthy(), facts.Healthy(), 60, nil},
		"no tracer":               {facts.Healthy(), broken, 60, nil},
		"the log warms up":        {facts.Health{}, facts.Healthy(), 60, []Unjudged{{NodeAuthorizerLag, ""}}},
		"the log has just failed": {broken, facts.Healthy(), 14, []Unjudged{{NodeAuthorizerLag, ""}}},
		"the log stays failed":    {broken.After(errors.New("still broken"), at(14)), facts.Healthy(), 15, []Unjudged{{NodeAuthorizerLag, "still broken"}}},
		"neither":                 {broken, broken, 60, []Unjudged{{APIServerConnectTimeout, "broken; and broken"}, {NodeAuthorizerLag, "broken"}}},
	} {
		s := newScene()
		s.Log.Health, s.APIPath.Tracer = test.log, test.tracer
		got := slices.DeleteFunc(Diagnose(&s.Snapshot, at(test.now)).Unjudged, func(u Unjudged) bool {
			return u.Reason != APIServerConnectTimeout && u.Reason != NodeAuthorizerLag
		})
		if !slices.Equal(got, test.want) {
			t.Errorf("%s: got %v, want %v", name, got, test.want)
		}
	}
}
