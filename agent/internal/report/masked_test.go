package report

import (
	"testing"
	"time"

	"github.com/nodesleuth/nodesleuth/agent/diagnose"
)

func TestALaterOutageLeavesARaisedConditionAlone(t *testing.T) {
	for _, reason := range []diagnose.Reason{"VolumeMountFailed", "VolumeNotAttached", "NodeAuthorizerLag"} {
		t.Run(string(reason), func(t *testing.T) {
			c := newCluster(t)
			f := c.finding(reason, "", "db")
			c.pass(3*time.Minute, f)
			raised := c.condition(f.Condition()).LastTransitionTime.Time

			outage := c.finding("APIServerSlow", "", "db")
			c.pass(time.Minute, outage)
			c.pass(16*time.Second, tentative(outage))
			c.pass(time.Minute, f)
			c.wantCondition(f.Condition(), "True/"+string(reason), raised)
			if warning := c.eventOn("n1", f.Reason); warning.Count != 1 {
				t.Errorf("it was told %d times", warning.Count)
			}

			// It still ends with the outage, if its pod has started by then.
			c.pass(time.Minute, c.finding("APIServerSlow", "", "db"))
			cleared := c.now.Add(clearAfter)
			c.pass(time.Minute)
			c.wantCondition(f.Condition(), healthy, cleared)
		})
	}
}

func TestAnEarlierOutageTakesOverItsSymptom(t *testing.T) {
	c := newCluster(t)
	outage := c.finding("APIServerSlow", "", "db")
	c.pass(time.Minute)
	c.pass(3*time.Minute, c.finding("VolumeMountFailed", "", "db"))
	cleared := c.now.Add(clearAfter)
	c.pass(time.Minute, outage)
	c.wantCondition(diagnose.VolumeMountProblem, healthy, cleared)
}
