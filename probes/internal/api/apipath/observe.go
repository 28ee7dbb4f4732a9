package apipath

import (
	"time"

	"github.com/nodesleuth/nodesleuth/probes/facts"
	"github.com/nodesleuth/nodesleuth/probes/internal/node/kubelet"
	"github.com/nodesleuth/nodesleuth/probes/internal/probe"
)

// history is what the probe remembers of earlier snapshots.
type history struct {
	// lastFailure is the time of the latest logged failure that has set off dials. It is zero until the log has been read.
	lastFailure time.Time
	// inherited is when this agent found that the heartbeat was already failing.
	inherited time.Time

	kubeletPID int
	// observed is the time of the last snapshot, and replaced that of the last one before the kubelet's pid changed.
	observed, replaced time.Time
}

// NewProbe returns a Probe that does nothing until Run.
func NewProbe(env *probe.Env, finder *kubelet.Finder) *Probe {
	return newProbe(Config{
		ProcDir: env.ProcDir(),
		Server: func() (string, error) {
			found := finder.Last()
			return found.Server, found.NoServer
		},
		Trust: func() *Trust {
			if c := finder.Credentials(finder.Find(time.Now())); c.ServerName != "" {
				return &Trust{ServerName: c.ServerName, Roots: c.Roots}
			}
			return nil
		},
		Changed:  env.Wake,
		NoPtrace: env.IsOff(facts.PtraceProbe),
		NoTracer: env.IsOff(facts.EBPFProbe),
	}, env.Log.Named("apipath"))
}

// Name implements probes.Probe.
func (*Probe) Name() facts.ProbeName { return facts.APIServerPathProbe }

// Observe fills in APIPath. It needs the kubelet, its log and the apiservers' addresses.
func (p *Probe) Observe(snapshot *facts.Snapshot, now time.Time) facts.Health {
	h, failures := &p.history, snapshot.HeartbeatFailures(now)
	server, _ := p.config.Server()
	p.follow(server, snapshot.APIServers, now)
	if snapshot.Health[facts.KubeletLogProbe].Working {
		p.dialFor(failures, now)
	}
	if pid := snapshot.Kubelet.PID; pid != 0 && pid != h.kubeletPID {
		h.kubeletPID, h.replaced = pid, h.observed
	}
	h.observed = now
	state := p.current(now)
	snapshot.APIPath = state.APIPath
	snapshot.APIPath.KubeletPID, snapshot.APIPath.KubeletReplaced = snapshot.Kubelet.PID, h.replaced

	if p.config.NoPtrace && server == "" {
		return facts.SwitchedOff("without the probe ptrace, the kubelet's address is known only from --kubelet-apiserver")
	}
	// Until a request has been tried, the reason might not be the one that the last agent gave.
	if len(failures) > 0 && state.Health.Working && snapshot.APIPath.Requested.Before(h.inherited) {
		return facts.Health{}
	}
	return state.Health
}

// TracerHealth is the health of facts.EBPFProbe.
func (p *Probe) TracerHealth() facts.Health {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.state.Tracer
}

// dialFor sets off dials for the failures that are new in the log.
func (p *Probe) dialFor(failures []facts.Series, now time.Time) {
	h := &p.history
	handled := h.lastFailure
	if handled.IsZero() {
		if h.lastFailure = now.Add(-time.Hour); len(failures) > 0 {
			h.inherited = now
		}
	}
	for _, series := range failures {
		if series.Time.After(handled) {
			p.Suspect(series.First.After(handled))
		}
		if series.Time.After(h.lastFailure) {
			h.lastFailure = series.Time
		}
	}
}
