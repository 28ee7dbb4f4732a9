// Package readiness checks the kubelet's complaints about its runtime against
// state: the Node's Ready condition, and the table of listening sockets.
package readiness

import (
	"context"
	"strings"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/nodesleuth/nodesleuth/probes/facts"
	"github.com/nodesleuth/nodesleuth/probes/internal/probe"
	"github.com/nodesleuth/nodesleuth/probes/quote"
)

const (
	// The Node is read every eagerPeriod until it is NotReady or eagerFor has passed, and then every calmPeriod.
	eagerPeriod = 3 * time.Second
	eagerFor    = 20 * time.Second
	calmPeriod  = time.Minute
	timeout     = 10 * time.Second
)

// Probe reads what the rules need to confirm that the runtime is in trouble.
type Probe struct {
	env *probe.Env
	due chan struct{}

	mu sync.Mutex
	// wanted is since when the Ready condition has been wanted, or zero. asked is the time of the last request.
	wanted, asked time.Time
	last          facts.Readiness
}

// NewProbe returns a Probe that does nothing until Run.
func NewProbe(env *probe.Env) *Probe { return &Probe{env: env, due: make(chan struct{}, 1)} }

// Name implements probes.Probe.
func (*Probe) Name() facts.ProbeName { return facts.ReadinessProbe }

// Observe fills in Runtime.Readiness and Runtime.Socket. It needs the kubelet's log.
func (p *Probe) Observe(snapshot *facts.Snapshot, now time.Time) facts.Health {
	node, socket := p.env.Targets.Runtime(snapshot.Log, now)
	snapshot.Runtime.Readiness = p.readiness(node, now)
	if socket != "" {
		snapshot.Runtime.Socket = Socket(p.env.ProcDir(), socket)
	}
	return facts.Idle()
}

// readiness returns the Ready condition as last read, and has Run read it again if that is due.
func (p *Probe) readiness(wanted bool, now time.Time) facts.Readiness {
	p.mu.Lock()
	defer p.mu.Unlock()
	if !wanted {
		p.wanted, p.last = time.Time{}, facts.Readiness{}
		return p.last
	}
	if p.wanted.IsZero() {
		p.wanted = now
	}
	period := calmPeriod
	if !p.last.NotReady && now.Sub(p.wanted) <= eagerFor {
		period = eagerPeriod
	}
	if now.Sub(p.asked) >= period && len(p.due) == 0 && p.env.API.AllowLookup(now) {
		p.asked = now
		p.due <- struct{}{}
	}
	return p.last
}

// Run blocks until ctx ends. In an outage, the last answer is kept.
func (p *Probe) Run(ctx context.Context) {
	for {
		select {
		case <-ctx.Done():
			return
		case <-p.due:
		}
		var node corev1.Node
		err := p.env.API.Client.Get().Resource("nodes").Name(p.env.Node.Name).Param("resourceVersion", "0").Timeout(timeout).MaxRetries(0).Do(ctx).Into(&node)
		if err == nil && p.record(readinessOf(&node)) {
			p.env.Wake()
		}
	}
}

func (p *Probe) record(readiness facts.Readiness) (changed bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if changed = !p.wanted.IsZero() && readiness != p.last; changed {
		p.last = readiness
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
