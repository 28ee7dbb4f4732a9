package lease

import (
	"time"

	"github.com/nodesleuth/nodesleuth/probes/facts"
	"github.com/nodesleuth/nodesleuth/probes/internal/node/kubelet"
	"github.com/nodesleuth/nodesleuth/probes/internal/probe"
)

// Probe reads the Lease and the kubelet's certificate while the kubelet logs failed heartbeats.
type Probe struct {
	*Watcher
	kubelet *kubelet.Finder
}

// NewProbe returns a Probe that does nothing until Run.
func NewProbe(env *probe.Env, finder *kubelet.Finder) *Probe {
	return &Probe{Watcher: NewWatcher(env.API.Client, env.Node.Name), kubelet: finder}
}

// Name implements probes.Probe.
func (*Probe) Name() facts.ProbeName { return facts.NodeLeaseProbe }

// Observe fills in Access. It needs the kubelet's log.
func (p *Probe) Observe(snapshot *facts.Snapshot, now time.Time) facts.Health {
	failing := len(snapshot.HeartbeatFailures(now)) > 0
	state := p.Watcher.Observe(failing)
	if snapshot.Access.Lease = state.Lease; failing {
		snapshot.Access.Certificate = p.kubelet.Credentials(p.kubelet.Last()).Client
	}
	return state.Health.OrIdle()
}
