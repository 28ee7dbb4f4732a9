//go:build root

package e2e

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/nodesleuth/nodesleuth/deploy/lab/cluster"
	"github.com/nodesleuth/nodesleuth/deploy/lab/fault"
)

const (
	nodeAtFault = "This node is at fault."
	// pathEventLimit is how soon after a fault of the path its Event must come.
	pathEventLimit = 30 * time.Second
)

var localFirewall = outage{fault.BlockInFirewall, "APIServerConnectTimeout", []string{
	"the kubelet cannot reach the load balancer at " + cluster.LoadBalancer, "this node's netfilter drops the packets on their way out", nodeAtFault,
}}

// awaitCause requires that the Node has a new Event, in time, and that it has the cause from the start. It returns its message.
func (n *node) awaitCause(o outage, began time.Time) string {
	n.t.Helper()
	var event corev1.Event
	began = began.Truncate(time.Second)
	await(n.t, func(ctx context.Context) error {
		events, _ := n.events(ctx)
		for _, event = range events["Node/"+n.Name+" "+string(o.reason)] {
			if !event.FirstTimestamp.Time.Before(began) {
				return nil
			}
		}
		return fmt.Errorf("no new Event %s, only %v", o.reason, slices.Collect(maps.Keys(events)))
	})
	since, err := time.Parse(time.RFC3339, event.Annotations["nodesleuth.io/since"])
	must(n.t, err)
	took := event.FirstTimestamp.Sub(began)
	n.t.Logf("Event %s after the fault, and %s after the first packet was lost: %s", took, event.FirstTimestamp.Sub(since), event.Message)
	if took > pathEventLimit {
		n.t.Errorf("the Event took %s", took)
	}
	n.recordScene(string(o.reason))
	must(n.t, mentions(said(event), o.says...))
	return event.Message
}

func TestALocalFirewallIsBlamed(t *testing.T) {
	n, ctx := newNode(t, current, "hardened"), t.Context()
	undo, err := localFirewall.cause(ctx, n.Worker)
	must(t, err)
	began := time.Now()
	message := n.awaitCause(localFirewall, began)
	n.awaitRaised(localFirewall.reason, began, localFirewall.says...)

	_, command, _ := strings.Cut(message, "postrouting: ")
	rules, err := n.Run(ctx, "sh", "-c", command)
	must(t, err)
	must(t, mentions(rules, "table inet hardening", "tcp dport 8443 drop # handle"))

	must(t, undo(ctx))
	n.awaitCleared(localFirewall.reason, time.Now())
	n.wantHistory(localFirewall.reason)
	n.wantEvents(n.oneEpisode(localFirewall.reason)...)
}
