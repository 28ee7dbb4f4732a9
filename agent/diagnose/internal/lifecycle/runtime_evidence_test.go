package lifecycle_test

import (
	"testing"

	"github.com/nodesleuth/nodesleuth/agent/diagnose"
	"github.com/nodesleuth/nodesleuth/agent/diagnose/internal/ruletest"
	"github.com/nodesleuth/nodesleuth/probes/facts"
)

func TestAHangQuotesTheRuntimesErrorAboutThePod(t *testing.T) {
	logs := func(pod string, at int) change {
		return func(s *ruletest.Scene, _ *facts.Pod) {
			s.Logged(facts.Signal{Kind: facts.OtherError, Runtime: "crio", Pod: ruletest.Ref(pod), Error: "it is odd"}, at, at)
		}
	}
	for name, test := range map[string]struct {
		scene *ruletest.Scene
		want  string
	}{
		"while it stops":      {podWith(onNode(2, facts.NetworkUp), deleted(2, false), logs("a", 5)), "crio: it is odd"},
		"about another pod":   {podWith(onNode(2, facts.NetworkUp), deleted(2, false), logs("b", 5)), ""},
		"before its deletion": {podWith(onNode(2, facts.NetworkUp), deleted(2, false), logs("a", -5)), ""},
		"at another stage":    {podWith(onNode(1, facts.NetworkUp), logs("a", 5)), ""},
	} {
		found := diagnose.Diagnose(&test.scene.Snapshot, ruletest.At(130)).Evident()
		if len(found) != 1 || found[0].Evidence != test.want || found[0].Pods[0].Evidence != test.want {
			t.Errorf("%s: got %+v", name, found)
		}
	}
}
