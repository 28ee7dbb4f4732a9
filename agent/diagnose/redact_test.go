package diagnose_test

import (
	"errors"
	"strings"
	"testing"

	"github.com/nodesleuth/nodesleuth/agent/diagnose"
	"github.com/nodesleuth/nodesleuth/agent/diagnose/internal/rule"
	"github.com/nodesleuth/nodesleuth/agent/diagnose/internal/ruletest"
	"github.com/nodesleuth/nodesleuth/probes/facts"
	"github.com/nodesleuth/nodesleuth/probes/quote"
)

func TestAProbesFailureIsRedacted(t *testing.T) {
	s := ruletest.NewScene()
	s.Health[facts.PodsProbe] = facts.Health{}.After(errors.New("proxyconnect http://u:zqxv@192.0.2.1:3128\x1b: refused"), ruletest.Start)
	unjudged := diagnose.Diagnose(&s.Snapshot, ruletest.At(60)).Unjudged
	if len(unjudged) == 0 || unjudged[0].Failure != "proxyconnect http://u:REDACTED@192.0.2.1:3128 : refused" {
		t.Errorf("got %+v", unjudged)
	}
}

func TestAFindingIsRedactedWhateverItsProbeDid(t *testing.T) {
	s := ruletest.NewScene()
	s.Pod("db")
	s.Logged(facts.Signal{Kind: facts.MountFailed, Pod: ruletest.Ref("db"), Volume: "data", Error: "me:zqxv@meta\u202e"}, 0, 200)
	findings := diagnose.Diagnose(&s.Snapshot, ruletest.At(200)).Findings
	if len(findings) != 1 {
		t.Fatalf("got %+v", findings)
	}
	for _, message := range []string{findings[0].Evidence, findings[0].Pods[0].Evidence} {
		if !strings.Contains(message, "me:REDACTED@meta ") {
			t.Errorf("got %q", message)
		}
	}
}

// The log and the commands redact these too.
func TestRedactionLeavesTheCatalogueAsItIs(t *testing.T) {
	for _, e := range rule.Catalogue() {
		for _, text := range []string{e.Meaning, e.ClearedBy, string(e.Reason) + ": rbd0 has stalled", string(e.Condition) + ": nodesleuth cannot tell"} {
			if got := quote.Redact(text); got != text {
				t.Errorf("got  %s\nwant %s", got, text)
			}
		}
	}
}
