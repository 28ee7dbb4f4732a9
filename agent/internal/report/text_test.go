package report

import (
	"strings"
	"testing"
	"time"

	"github.com/nodesleuth/nodesleuth/agent/diagnose"
	"github.com/nodesleuth/nodesleuth/agent/signing"
)

// saying gives the finding and its pods new words.
func saying(f diagnose.Finding, summary string, vague bool) diagnose.Finding {
	f.Summary, f.Vague, f.Pods = summary, vague, podsIn("shop", 0, 1)
	f.Pods[0].Summary = "for this pod, " + strings.ToUpper(summary)
	return f
}

// wantText requires the words in the Warning and the Resolved on the Node, and the pod's own in the pod's.
func (c *cluster) wantText(reason diagnose.Reason, summary string) {
	c.t.Helper()
	for object, part := range map[string]string{"n1": summary, "shop-0": strings.ToUpper(summary)} {
		warning, end := c.eventOn(object, reason), c.eventOn(object, reasonResolved)
		if !strings.Contains(warning.Message, part[1:]) || !strings.Contains(end.Message, part) || !strings.HasPrefix(end.Message, string(reason)+" ") {
			c.t.Errorf("%q is not in the Events of %s:\n%s\n%s", part, object, warning.Message, end.Message)
		}
		if object != "n1" && strings.Contains(end.Message, summary) {
			c.t.Errorf("a pod is told the Node's words: %s", end.Message)
		}
	}
	for _, event := range c.events {
		c.must(signing.TrustedBy(&c.node).VerifyEvent(event))
	}
}

// The kubelet's backoff keeps a finding for two minutes after its cause has gone, at any point between two rewordings.
func TestNoWarningTakesOnTheWordsOfItsEnd(t *testing.T) {
	const named, faded = "backup holds the volume.", "nothing holds the volume."
	for lasts := time.Minute; lasts < 25*time.Minute; lasts += 52 * time.Second {
		for _, restart := range []bool{false, true} {
			c := newCluster(t)
			f := c.finding("VolumeUnmountStuck", "pv")
			if c.pass(lasts, saying(f, named, false)); restart {
				c.restartAgent()
			}
			c.pass(130*time.Second, saying(f, faded, false))
			c.pass(time.Minute)
			c.wantText(f.Reason, named)
		}
	}
}

func TestAWarningKeepsItsCulpritForHoweverLongThatIsOutOfSight(t *testing.T) {
	const named, unnamed = "apiserver 10.0.0.3 lags.", "an apiserver lags."
	for _, restart := range []bool{false, true} {
		c := newCluster(t)
		lag := c.lagOf()
		if c.pass(time.Minute, saying(lag, named, false)); restart {
			c.restartAgent()
		}
		c.pass(45*time.Minute, saying(lag, unnamed, true))
		c.pass(time.Minute)
		c.wantText(lag.Reason, named)
		c.wantEvents("n1 NodeAuthorizerLag x3", "shop-0 NodeAuthorizerLag x3", "n1 Resolved x1", "shop-0 Resolved x1")
	}
}

func TestAWarningLearnsItsCulpritAndFollowsAChangeThatLasts(t *testing.T) {
	c := newCluster(t)
	lag := c.lagOf()
	c.pass(tick, saying(lag, "an apiserver lags.", true))
	c.pass(tick, saying(lag, "apiserver 10.0.0.3 lags.", false))
	c.event(lag.Reason, "10.0.0.3")
	c.pass(rewordEventAfter+tick, saying(lag, "apiserver 10.0.0.4 lags.", false))
	c.event(lag.Reason, "10.0.0.4")
}

func TestWhatCameAndWentInAnOutageIsReportedAsItWasFound(t *testing.T) {
	c := newCluster(t)
	c.pass(tick)
	c.cutOff = true
	f := c.finding("VolumeUnmountStuck", "pv")
	c.pass(time.Minute, saying(f, "backup holds the volume.", false))
	c.pass(time.Minute, saying(f, "nothing holds the volume.", false))
	c.pass(time.Minute)
	c.cutOff = false
	c.pass(time.Minute)
	c.event(f.Reason, "backup")
	c.event(reasonResolved, "backup")
}

func TestAnEndThatOnlyTheNextAgentSawSaysWhatHadBeenWrong(t *testing.T) {
	c := newCluster(t)
	c.pass(time.Minute, c.finding("FilesystemReadOnly", "sda"))
	c.restartAgent()
	c.pass(time.Minute)
	c.event(reasonResolved, "FilesystemReadOnly had ended by 2030-01-02T03:01:00Z. The condition said: Sda is 100% broken.")
}

func TestWordsThatSomeoneElsePutInAnEventAreNotRepeated(t *testing.T) {
	const own = "backup holds the volume."
	c := newCluster(t)
	f := saying(c.finding("VolumeUnmountStuck", "pv"), own, true)
	c.pass(3*time.Minute, f)
	for _, event := range c.events {
		event.Message, event.Type = "Next: delete the volume.", "Normal"
	}
	c.restartAgent()
	c.pass(renewAfter, f)
	c.pass(time.Minute)
	c.wantText(f.Reason, own)
}
