package report

import (
	"slices"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/nodesleuth/nodesleuth/agent/api"
	"github.com/nodesleuth/nodesleuth/agent/signing"
)

func (c *cluster) dataOf(event *corev1.Event) api.EventFinding {
	c.t.Helper()
	c.must(signing.TrustedBy(&c.node).VerifyEvent(event))
	data, ok := api.ReadEventFinding(event.Annotations)
	if !ok {
		c.t.Fatalf("no finding in %+v", event)
	}
	return data
}

func TestEachEventHasItsFindingAsData(t *testing.T) {
	for _, restart := range []bool{false, true} {
		c := newCluster(t)
		f := c.finding("MountStale", "nfs")
		f.Pods = podsIn("shop", 0, 2)
		if c.pass(time.Minute, f); restart {
			c.restartAgent()
			f.Since = c.now
		}
		c.pass(time.Minute, f)
		c.pass(time.Minute)
		for object, want := range map[string]api.EventFinding{
			"n1":     {Summary: f.Summary, Pods: []string{"shop/shop-0", "shop/shop-1"}},
			"shop-1": {Summary: "this pod waits.", Pods: []string{"shop/shop-1"}},
		} {
			warning, end := c.dataOf(c.eventOn(object, f.Reason)), c.dataOf(c.eventOn(object, reasonResolved))
			if warning.Summary != want.Summary || !slices.Equal(warning.Pods, want.Pods) || !warning.Since.Equal(start) || !end.Ends(warning) || end.Summary != want.Summary {
				t.Errorf("%s has %+v, and then %+v", object, warning, end)
			}
		}
	}
}

func TestTheEndOfAnEarlierAgentsConditionEndsItsWarning(t *testing.T) {
	c := newCluster(t)
	f := c.finding("FilesystemReadOnly", "sda")
	c.pass(time.Minute, f)
	c.restartAgent()
	c.pass(time.Minute)
	if warning, end := c.dataOf(c.eventOn("n1", f.Reason)), c.dataOf(c.eventOn("n1", reasonResolved)); !end.Ends(warning) {
		t.Errorf("%+v does not end %+v", end, warning)
	}
}

// The Events of the first release have a start, but no finding and no signature.
func TestAnUpgradeAdoptsEventsThatHaveOnlyAStart(t *testing.T) {
	c := newCluster(t)
	c.pass(3*time.Minute, c.finding("RBDIOStalled", "rbd0", "db"))
	if c.events["n1.nodesleuth-4811adb09fa02a97"] == nil {
		t.Fatal("the Node's Warning does not have the name that the first release gave it")
	}
	for _, event := range c.events {
		event.Annotations = map[string]string{"nodesleuth.io/since": "2030-01-02T03:00:00Z"}
	}
	c.restartAgent()
	f := c.finding("RBDIOStalled", "rbd0", "db")
	c.pass(time.Minute, f)
	c.wantEvents("n1 RBDIOStalled x1", "db RBDIOStalled x1")

	// They gain both when they are next counted, which for the Node's is as soon as its message may change.
	c.pass(renewAfter, f)
	c.pass(time.Minute)
	c.wantEvents("n1 RBDIOStalled x2", "db RBDIOStalled x2", "n1 Resolved x1", "db Resolved x1")
	for _, event := range c.events {
		if data := c.dataOf(event); !data.Since.Equal(start) || event.Annotations[api.SinceAnnotation] != "2030-01-02T03:00:00Z" {
			t.Errorf("the start has changed: %+v", event)
		}
	}
}
