package report

import (
	"testing"
	"time"

	"github.com/nodesleuth/nodesleuth/agent/diagnose"
)

func TestANewAgentKnowsWhatStandsReported(t *testing.T) {
	const reason, condition = "CgroupDriverMismatch", diagnose.PodRuntimeProblem
	c := newCluster(t)
	mismatch := c.finding(reason, "")
	mismatch.Final = true
	c.pass(time.Minute, mismatch)
	c.restartAgent()
	c.must(c.reporter.Adopt(t.Context(), c.now))
	if since := c.reporter.Reported().Since[string(reason)]; !since.Equal(start) || !c.reporter.Reported().Cleared[string(condition)].IsZero() {
		t.Errorf("it is reported since %s, and was cleared at %s", since, c.reporter.Reported().Cleared[string(condition)])
	}
	c.pass(time.Hour, tentative(mismatch))
	c.wantCondition(condition, "True/"+string(reason), start)

	ended := c.now
	c.pass(time.Minute)
	if since := c.reporter.Reported().Since[string(reason)]; !since.IsZero() || c.reporter.Reported().Cleared[string(condition)].Before(ended) {
		t.Errorf("it is reported since %s, and was cleared at %s", since, c.reporter.Reported().Cleared[string(condition)])
	}
}

func TestAnUrgentReportLeavesTheOtherConditionsForLater(t *testing.T) {
	c := newCluster(t)
	c.pass(time.Minute)
	c.restartAgent()
	churn := c.finding("PodSandboxChurn", "")
	churn.Final = true
	restarted := c.now
	c.passWith(tick, diagnose.Diagnosis{Findings: []diagnose.Finding{churn}}.Urgent())
	c.wantCondition(diagnose.PodRuntimeProblem, "True/PodSandboxChurn", restarted)
	if heartbeat := c.condition(diagnose.RBDProblem).LastHeartbeatTime.Time; !heartbeat.Before(restarted) {
		t.Errorf("a condition was renewed at %s, before its probes had answered", heartbeat)
	}
	c.pass(tick, churn)
	if heartbeat := c.condition(diagnose.RBDProblem).LastHeartbeatTime.Time; !heartbeat.After(restarted) {
		t.Errorf("a condition still has the heartbeat of %s", heartbeat)
	}
}

func TestNoAllClearWhileChurnIsSuspected(t *testing.T) {
	c := newCluster(t)
	suspected := diagnose.Diagnosis{Findings: []diagnose.Finding{tentative(c.finding("PodSandboxChurn", ""))}}
	suspected, _ = suspected.ForNewAgent(0)
	c.passWith(30*time.Second, suspected)
	c.wantCondition(diagnose.PodRuntimeProblem, "/", time.Time{})
	c.wantCondition(diagnose.RBDProblem, healthy, start)
}
