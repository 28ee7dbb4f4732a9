package kernellog

import (
	"time"

	"github.com/nodesleuth/nodesleuth/probes/facts"
	"github.com/nodesleuth/nodesleuth/probes/internal/probe"
)

// Probe puts the kernel's latest lines in the snapshot.
type Probe struct {
	probe.Passive
	follower *Follower
}

// NewProbe returns a Probe for the host.
func NewProbe(env *probe.Env) *Probe {
	return &Probe{follower: NewFollower(env.Node.Booted, env.ProcDir())}
}

// Name implements probes.Probe.
func (*Probe) Name() facts.ProbeName { return facts.KernelLogProbe }

// Observe fills in Kernel.
func (p *Probe) Observe(snapshot *facts.Snapshot, now time.Time) facts.Health {
	snapshot.Kernel = p.follower.Observe(now)
	return p.follower.health
}
