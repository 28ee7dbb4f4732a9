package report

import (
	"testing"
	"time"

	"github.com/nodesleuth/nodesleuth/agent/diagnose"
	"github.com/nodesleuth/nodesleuth/probes/facts"
)

func TestEventsOnlyRemovesTheConditionsOnce(t *testing.T) {
	c := newCluster(t)
	c.pass(time.Minute)
	c.restartAgent()
	before := len(c.patches)
	c.passWith(time.Hour, diagnose.NewRulebook(diagnose.Tuning{EventsOnly: true}).Diagnose(&facts.Snapshot{}, c.now))
	if got := c.node.Status.Conditions; len(got) != 1 || got[0].Type != "Ready" || len(c.patches) != before+1 {
		t.Errorf("got %+v after %d patches", got, len(c.patches)-before)
	}
}

func TestAReasonThatIsSwitchedOffIsNotResolved(t *testing.T) {
	c := newCluster(t)
	c.pass(time.Minute, c.finding("FilesystemReadOnly", "sda"))
	c.restartAgent()
	switched := c.now
	c.passWith(time.Minute, diagnose.Diagnosis{Off: []diagnose.Reason{"FilesystemReadOnly"}})
	c.wantCondition(diagnose.VolumeHealthProblem, "False/NoProblem", switched)
	c.wantEvents("n1 FilesystemReadOnly x1")
}
