package report

import (
	"net/http"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/nodesleuth/nodesleuth/agent/diagnose"
)

// passWithKubelet is pass, with a kubelet that was replaced at the given time.
func (c *cluster) passWithKubelet(duration time.Duration, replaced time.Time, findings ...diagnose.Finding) {
	for end := c.now.Add(duration); c.now.Before(end); {
		c.reporter.NoteKubelet(replaced, c.now)
		c.pass(tick, findings...)
	}
}

func TestANodeThatIsRegisteredAnewGetsItsConditionsBack(t *testing.T) {
	for name, missing := range map[string]time.Duration{"at once": 0, "after the kubelet has waited": 40 * time.Second} {
		t.Run(name, func(t *testing.T) {
			c := newCluster(t)
			f := c.finding("FilesystemReadOnly", "", "db")
			c.pass(20*time.Second, f)

			replaced := c.now
			c.refuse = func(*http.Request) int { return http.StatusNotFound }
			c.passWithKubelet(missing, replaced, tentative(f))
			c.refuse, c.node = nil, corev1.Node{}
			c.passWithKubelet(min(missing, 2*maxBackoff)+tick, replaced, tentative(f))

			c.wantCondition(diagnose.VolumeHealthProblem, "True/FilesystemReadOnly", start)
			c.wantCondition(diagnose.RBDProblem, healthy, start)
			c.wantEvents("n1 FilesystemReadOnly x1", "db FilesystemReadOnly x1")
		})
	}
}

func TestAKubeletInACrashLoopCostsAPatchAMinute(t *testing.T) {
	c := newCluster(t)
	c.passWithKubelet(tick, time.Time{})
	before, replaced := c.requests, c.now
	for range 50 {
		replaced = c.now
		c.passWithKubelet(12*time.Second, replaced)
	}
	if got := c.requests - before; got != 10 {
		t.Errorf("%d requests in 10 minutes", got)
	}

	// The last kubelet is not forgotten, and is acted on once.
	before = c.requests
	c.passWithKubelet(4*time.Minute, replaced)
	if got := c.requests - before; got != 1 {
		t.Errorf("%d requests after the last restart", got)
	}
}
