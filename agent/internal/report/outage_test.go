package report

import (
	"fmt"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/nodesleuth/nodesleuth/agent/diagnose"
)

// event returns the Node's Event with a reason, and a message that has part.
func (c *cluster) event(reason diagnose.Reason, part string) *corev1.Event {
	c.t.Helper()
	for _, event := range c.events {
		if event.InvolvedObject.Kind == "Node" && event.Reason == string(reason) && containsFold(event.Message, part) {
			return event
		}
	}
	c.t.Fatalf("no Event %s says %q", reason, part)
	return nil
}

// containsFold ignores case, since a message gives its first word a capital.
func containsFold(text, part string) bool {
	return strings.Contains(strings.ToLower(text), strings.ToLower(part))
}

func (c *cluster) wantTimes(event *corev1.Event, first, last time.Time) {
	c.t.Helper()
	if !event.FirstTimestamp.Time.Equal(first) || !event.LastTimestamp.Time.Equal(last) {
		c.t.Errorf("got %v to %v, want %v to %v: %s", event.FirstTimestamp, event.LastTimestamp, first, last, event.Message)
	}
}

func TestAnOutageThatHasEndedRaisesNoCondition(t *testing.T) {
	for name, restart := range map[string]bool{"the same agent": false, "an agent started in it": true} {
		t.Run(name, func(t *testing.T) {
			c := newCluster(t)
			c.pass(tick)
			if c.cutOff = true; restart {
				c.restartAgent()
			}
			f := c.finding("APIServerConnectTimeout", "lb")
			c.pass(152*time.Second, f)
			c.cutOff = false
			c.pass(12*time.Second, f) // Until the next dial has ended.
			ended := c.now
			c.pass(time.Minute)

			c.wantCondition(diagnose.APIServerProblem, healthy, start)
			c.wantEvents("n1 APIServerConnectTimeout x1", "n1 Resolved x1")
			c.wantTimes(c.event(f.Reason, "since 03:00:04Z"), f.Since, ended.Add(-tick))
			c.wantTimes(c.event(reasonResolved, "ended at 2030-01-02T03:02:48Z"), ended, ended)
		})
	}
}

func TestWhatOutlastsAnOutageIsRaisedAfterAJitteredPause(t *testing.T) {
	pauses := map[time.Duration]bool{}
	for range 30 {
		c := newCluster(t)
		c.cutOff = true
		f := c.finding("APIServerConnectTimeout", "lb")
		c.pass(time.Minute, f)
		c.cutOff = false
		back := c.now
		c.pass(2*afterOutage+tick, f)
		c.wantCondition(diagnose.APIServerProblem, "True/APIServerConnectTimeout", c.patches[0])
		pauses[c.patches[0].Sub(back)] = true
	}
	if len(pauses) < 2 {
		t.Errorf("no jitter in %v", pauses)
	}
}

func TestAnAgentStartedInAnOutageResolvesAnEarlierAgentsWarning(t *testing.T) {
	c := newCluster(t)
	c.pass(time.Minute, c.finding("APIServerConnectTimeout", "lb"))
	c.cutOff = true
	c.restartAgent()
	c.pass(time.Hour, c.finding("APIServerConnectTimeout", "lb"))
	c.cutOff = false
	c.pass(time.Minute)
	c.wantEvents("n1 APIServerConnectTimeout x1", "n1 Resolved x1")
	c.event(reasonResolved, "ended at 2030-01-02T04:01:00Z. It began at 2030-01-02T03:00:00Z.")
}

func TestALongOutageIsReportedInBoundedMemory(t *testing.T) {
	c := newCluster(t)
	c.pass(tick)
	c.cutOff = true
	outage := c.finding("APIServerConnectTimeout", "lb")
	c.pass(time.Minute, outage, c.finding("MountStale", "early"))
	firstFlap, most := c.now, 0
	// Twelve hours, in each minute of which one disk stalls again and a new pod has a typo.
	for i := range 720 {
		typo := c.finding("VolumeSourceMissing", fmt.Sprint("pod-", i), fmt.Sprint("pod-", i))
		typo.Owner = diagnose.OwnerWorkload
		c.pass(20*time.Second, outage, c.finding("VolumeIOError", "sda", "db"), typo)
		c.pass(40*time.Second, outage)
		most = max(most, c.reporter.episodes.Len())
	}
	if most > maxEnded+1 {
		t.Errorf("%d episodes were held", most)
	}
	c.cutOff = false
	ended := c.now
	lasting := c.finding("FilesystemReadOnly", "sdb")
	c.pass(time.Minute, lasting)

	c.wantCondition(diagnose.APIServerProblem, healthy, start)
	c.wantTimes(c.event(lasting.Reason, "sdb"), ended, c.patches[len(c.patches)-1])
	c.wantTimes(c.event(outage.Reason, "lb"), outage.Since, ended.Add(-tick))
	c.wantTimes(c.event("MountStale", "early"), outage.Since, firstFlap.Add(-tick))
	flaps := c.event("VolumeIOError", "(Also 719 times between 03:01:04Z and 14:59:24Z.)")
	if c.wantTimes(flaps, firstFlap, ended.Add(-44*time.Second)); flaps.Count != 720 {
		t.Errorf("counted %d times", flaps.Count)
	}
	if c.pass(2 * time.Hour); c.reporter.episodes.Len() > 0 {
		t.Errorf("%d episodes are still held", c.reporter.episodes.Len())
	}
}
