// Package readiness checks the kubelet's complaints about its runtime against
// state: the Node's Ready condition, and the table of listening sockets.
package readiness

import (
	"context"
	"strings"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/rest"

	"github.com/nodesleuth/nodesleuth/probes/facts"
	"github.com/nodesleuth/nodesleuth/probes/quote"
)

const (
	// The Node is read every eagerPeriod until it is NotReady or eagerFor has passed, and then every calmPeriod.
	eagerPeriod = 3 * time.Second
	eagerFor    = 20 * time.Second
	calmPeriod  = time.Minute
	timeout     = 10 * time.Second
)

// Node reads the Ready condition, while it is wanted.
type Node struct {
	client rest.Interface
	name   string
	allow  func(time.Time) bool
	due    chan struct{}

	mu sync.Mutex
	// wanted is since when the condition has been wanted, or zero. asked is the time of the last request.
	wanted, asked time.Time
	last          facts.Readiness
}

// NewNode takes a client for the core API group, and asks allow before each request. It does nothing until Run.
func NewNode(client rest.Interface, name string, allow func(time.Time) bool) *Node {
	return &Node{client: client, name: name, allow: allow, due: make(chan struct{}, 1)}
}

// Observe returns the condition as last read. It does not block.
func (n *Node) Observe(wanted bool, now time.Time) facts.Readiness {
	n.mu.Lock()
	defer n.mu.Unlock()
	if !wanted {
		n.wanted, n.last = time.Time{}, facts.Readiness{}
		return n.last
	}
	if n.wanted.IsZero() {
		n.wanted = now
	}
	period := calmPeriod
	if !n.last.NotReady && now.Sub(n.wanted) <= eagerFor {
		period = eagerPeriod
	}
	if now.Sub(n.asked) >= period && len(n.due) == 0 && n.allow(now) {
		n.asked = now
		n.due <- struct{}{}
	}
	return n.last
}

// Run blocks until ctx ends. It calls changed when the condition changes. In an outage, the last answer is kept.
func (n *Node) Run(ctx context.Context, changed func()) {
	for {
		select {
		case <-ctx.Done():
			return
		case <-n.due:
		}
		var node corev1.Node
		err := n.client.Get().Resource("nodes").Name(n.name).Param("resourceVersion", "0").Timeout(timeout).MaxRetries(0).Do(ctx).Into(&node)
		if err == nil && n.record(readinessOf(&node)) {
			changed()
		}
	}
}

func (n *Node) record(readiness facts.Readiness) (changed bool) {
	n.mu.Lock()
	defer n.mu.Unlock()
	if changed = !n.wanted.IsZero() && readiness != n.last; changed {
		n.last = readiness
	}
	return changed
}

func readinessOf(node *corev1.Node) facts.Readiness {
	for _, c := range node.Status.Conditions {
		if c.Type == corev1.NodeReady && c.Status != corev1.ConditionTrue {
			return facts.Readiness{
				NotReady:        true,
				RuntimeDown:     strings.Contains(c.Message, "container runtime is down") || strings.Contains(c.Message, "runtime not ready"),
				PLEGStalled:     strings.Contains(c.Message, "PLEG is not healthy"),
				NetworkNotReady: strings.Contains(c.Message, "runtime network not ready"),
				Message:         quote.Clean(c.Message),
			}
		}
	}
	return facts.Readiness{}
}
