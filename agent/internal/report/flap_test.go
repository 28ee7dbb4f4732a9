package report

import (
	"testing"
	"time"
)

// eventRequests leaves out the patches of the Node.
func (c *cluster) eventRequests() int { return c.requests - len(c.patches) }

func TestRepeatingAnEventTakesOneRequest(t *testing.T) {
	c := newCluster(t)
	c.pass(tick)
	for round := range 3 {
		before := c.eventRequests()
		c.pass(time.Minute, c.finding("MountStale", "nfs", "db"))
		c.pass(15 * time.Minute)
		if took := c.eventRequests() - before; took != 4 {
			t.Errorf("the four Events of round %d took %d requests", round, took)
		}
	}
	c.wantEvents("n1 MountStale x3", "db MountStale x3", "n1 Resolved x3", "db Resolved x3")

	clear(c.events) // They expire sooner than by default.
	c.pass(tick, c.finding("MountStale", "nfs", "db"))
	c.wantEvents("n1 MountStale x1", "db MountStale x1")
}

func TestANewAgentTakesOneRequestForEachWarnedPod(t *testing.T) {
	c := newCluster(t)
	attacher := c.finding("VolumeNotAttached", "disk.csi")
	attacher.Pods = podsIn("shop", 0, 30)
	c.pass(time.Minute, attacher)
	c.restartAgent()
	before := c.eventRequests()
	// It also reads the Node, and the Node's Warning and Resolved.
	if c.pass(time.Minute, attacher); c.eventRequests()-before != 30+3 {
		t.Errorf("it took %d requests", c.eventRequests()-before)
	}
	c.pass(time.Minute)
	c.wantWarned(reasonResolved, attacher.Pods...)
}

func TestAFlappingCauseIsBoundedAndNeverLooksResolvedWhileItIsThere(t *testing.T) {
	for name, sameStart := range map[string]bool{"each time with a new start": false, "always with its pod's start": true} {
		for _, gap := range []time.Duration{3 * tick, time.Minute, flapHold + 2*tick} {
			t.Run(name+", away for "+gap.String(), func(t *testing.T) {
				c := newCluster(t)
				c.pass(tick)
				var episodes int32
				var settled int
				for ; c.now.Sub(start) < 30*time.Minute; episodes++ {
					if c.now.Sub(start) <= 10*time.Minute {
						settled = c.eventRequests()
					}
					f := c.finding("MountStale", "nfs", "db")
					if sameStart {
						f.Since = start
					}
					c.pass(tick, f)
					for _, object := range []string{"n1", "db"} {
						if end := c.eventOn(object, reasonResolved); end != nil && !end.LastTimestamp.Before(&c.eventOn(object, f.Reason).LastTimestamp) {
							t.Fatalf("after %v, the last word on %s is %q", c.now.Sub(start), object, end.Message)
						}
					}
					c.pass(gap)
				}
				if took := c.eventRequests() - settled; took > 2*21 {
					t.Errorf("20 minutes took %d requests", took)
				}

				c.pass(flapHold + time.Minute)
				for _, object := range []string{"n1", "db"} {
					warning, end := c.eventOn(object, "MountStale"), c.eventOn(object, reasonResolved)
					if end.LastTimestamp.Before(&warning.LastTimestamp) || end.Annotations["nodesleuth.io/since"] != warning.Annotations["nodesleuth.io/since"] {
						t.Errorf("%+v does not end %+v", end, warning)
					}
				}
				if got := c.eventOn("n1", "MountStale").Count; !sameStart && got != episodes {
					t.Errorf("%d episodes were counted %d times", episodes, got)
				}
				if held := c.reporter.episodes.Len(); held > 0 {
					t.Errorf("%d episodes are still held", held)
				}
			})
		}
	}
}
