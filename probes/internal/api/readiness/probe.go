package readiness

import (
	"context"
	"time"

	"github.com/nodesleuth/nodesleuth/probes/facts"
	"github.com/nodesleuth/nodesleuth/probes/internal/probe"
)

// Probe reads what the rules need to confirm that the runtime is in trouble.
type Probe struct {
	env  *probe.Env
	node *Node
}

// NewProbe returns a Probe that does nothing until Run.
func NewProbe(env *probe.Env) *Probe {
	return &Probe{env: env, node: NewNode(env.API.Client, env.Node.Name, env.API.AllowLookup)}
}

// Name implements probes.Probe.
func (*Probe) Name() facts.ProbeName { return facts.ReadinessProbe }

// Run blocks until ctx ends.
func (p *Probe) Run(ctx context.Context) { p.node.Run(ctx, p.env.Wake) }

// Observe fills in Runtime.Readiness and Runtime.Socket. It needs the kubelet's log.
func (p *Probe) Observe(snapshot *facts.Snapshot, now time.Time) facts.Health {
	node, socket := p.env.Targets.Runtime(snapshot.Log, now)
	snapshot.Runtime.Readiness = p.node.Observe(node, now)
	if socket != "" {
		snapshot.Runtime.Socket = Socket(p.env.ProcDir(), socket)
	}
	return facts.Idle()
}
