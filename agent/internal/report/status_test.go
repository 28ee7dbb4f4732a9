package report

import (
	"net/http"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/nodesleuth/nodesleuth/agent/diagnose"
)

// statusAfter is like pass, and asks for the Status at each tick, as the agent does.
func (c *cluster) statusAfter(duration time.Duration, findings ...diagnose.Finding) (status Status) {
	for range duration / tick {
		c.pass(tick, findings...)
		status = c.reporter.Status(diagnose.Diagnosis{Findings: findings})
	}
	return status
}

func TestTheStatusNeedsNoAPIServer(t *testing.T) {
	for name, startsInOutage := range map[string]bool{"running": false, "starting": true} {
		t.Run(name, func(t *testing.T) {
			c := newCluster(t)
			want := func(got Status, findings int, condition corev1.ConditionStatus, failing bool) {
				t.Helper()
				if len(got.Findings) != findings || got.Conditions[diagnose.RBDProblem] != condition || got.Failing != failing {
					t.Errorf("got %+v, want %d findings, %s and failing %t", got, findings, condition, failing)
				}
			}
			want(c.statusAfter(time.Minute), 0, corev1.ConditionFalse, false)
			if c.cutOff = true; startsInOutage {
				c.restartAgent()
			}
			stalled := c.finding("RBDIOStalled", "rbd0", "db")
			if got := c.statusAfter(tick, tentative(stalled)); len(got.Findings) > 0 {
				t.Errorf("a tentative finding is in %+v", got)
			}
			want(c.statusAfter(time.Minute, stalled), 1, corev1.ConditionFalse, true)
			want(c.statusAfter(2*time.Minute, stalled), 1, corev1.ConditionTrue, true)
			want(c.statusAfter(tick, tentative(stalled)), 1, corev1.ConditionTrue, true)
			want(c.statusAfter(time.Minute), 0, corev1.ConditionFalse, true)
			c.cutOff = false
			want(c.statusAfter(time.Minute), 0, corev1.ConditionFalse, false)
		})
	}
}

func TestARestartKeepsTheStatus(t *testing.T) {
	c := newCluster(t)
	c.pass(3*time.Minute, c.finding("RBDIOStalled", "rbd0", "db"))
	c.restartAgent()
	for _, diagnosis := range []diagnose.Diagnosis{
		{Unjudged: []diagnose.Unjudged{{Reason: "RBDIOStalled"}}},
		{Findings: []diagnose.Finding{tentative(c.finding("RBDIOStalled", "rbd0", "db"))}},
	} {
		c.passWith(tick, diagnosis)
		if got := c.reporter.Status(diagnosis).Conditions[diagnose.RBDProblem]; got != corev1.ConditionTrue {
			t.Errorf("%+v gave %q", diagnosis, got)
		}
	}
}

func TestEventsThatAreGivenUpAreCounted(t *testing.T) {
	c := newCluster(t)
	c.refuse = func(request *http.Request) int {
		if strings.Contains(request.URL.Path, "/shop/") {
			return http.StatusForbidden
		}
		return 0
	}
	c.pass(tick)
	if got := c.statusAfter(time.Minute, c.finding("MountHung", "nfs", "a", "b")); got.RefusedEvents != 2 || got.Failing {
		t.Errorf("got %+v", got)
	}
	c.pass(time.Minute)

	c.cutOff = true
	var many []diagnose.Finding
	for i := range maxEnded + 5 {
		many = append(many, c.finding("MountHung", strings.Repeat("x", i)))
	}
	c.pass(tick, many...)
	if got := c.statusAfter(time.Minute); got.DroppedFindings != 5 {
		t.Errorf("got %+v", got)
	}
}

func TestEventsThatFailAreFailingWhileTheBudgetIsSpent(t *testing.T) {
	c := newCluster(t)
	c.refuse = func(request *http.Request) int {
		if strings.Contains(request.URL.Path, "/events") {
			return http.StatusForbidden
		}
		return 0
	}
	hung := c.finding("MountHung", "nfs", "db")
	for range 2 * time.Hour / tick {
		if !c.statusAfter(tick, hung).Failing {
			t.Fatalf("not failing after %v", c.now.Sub(start))
		}
	}
	if c.refuse = nil; c.statusAfter(time.Minute, hung).Failing {
		t.Error("still failing")
	}
}

// The agent's liveness rests on this.
func TestAnAPIServerThatAnswersAtTheLastMomentCannotBlockForLong(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := newCluster(t)
		pods := []string{"a", "b", "c", "d", "e", "f"}
		c.pass(tick)
		c.pass(time.Minute, c.finding("FilesystemReadOnly", "sda", pods...))
		c.pass(time.Minute)
		c.restartAgent()

		answered := map[*http.Request]bool{}
		c.refuse = func(request *http.Request) int {
			if !answered[request] {
				answered[request] = true
				time.Sleep(requestTimeout - time.Millisecond)
			}
			return 0
		}
		again, longest := c.finding("FilesystemReadOnly", "sda", pods...), time.Duration(0)
		for range 100 {
			began := time.Now()
			c.pass(tick, again)
			longest = max(longest, time.Since(began))
		}
		if longest < MaxBlock/3 || longest > MaxBlock {
			t.Errorf("the longest Report took %v, and MaxBlock is %v", longest, MaxBlock)
		}
	})
}
