package answer

import (
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/nodesleuth/nodesleuth/agent/state"
)

func TestAPageIsPlainTextWhateverItIsGiven(t *testing.T) {
	var out strings.Builder
	page := NewPage(&out)
	page.Finding(state.Finding{
		Reason: "MountHung", Owner: "storage", Node: "n1", Message: "it hangs.\x1b[2J", Since: time.Date(2030, 1, 2, 3, 4, 5, 0, time.UTC),
		Pods: []string{"shop/a"}, Evidence: []string{"first\nsecond"}, RiskySteps: []string{"Reboot."},
	})
	page.Table([]string{"NAME", "STATE"}, []Row{{Bad, []string{"a\tlong one", "hung"}}})
	if err := page.Flush(); err != nil {
		t.Fatal(err)
	}
	const want = `MountHung: it hangs. [2J
  Owner: storage; node: n1; since: 2030-01-02T03:04:05Z
  Pods: shop/a

Evidence:
  - first second

Risky steps:
  - Reboot.

NAME        STATE
a long one  hung
`
	if diff := cmp.Diff(want, out.String()); diff != "" {
		t.Errorf("(-want +got):\n%s", diff)
	}
}
