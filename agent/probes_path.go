package agent

import (
	"context"
	"slices"
	"sync"
	"time"

	"github.com/nodesleuth/nodesleuth/agent/config"
	"github.com/nodesleuth/nodesleuth/probes/apipath"
	"github.com/nodesleuth/nodesleuth/probes/facts"
	"github.com/nodesleuth/nodesleuth/probes/kubelet"
	"github.com/nodesleuth/nodesleuth/probes/lease"
)

// pathProbes watch the kubelet's dealings with the apiserver. All but the tracer rest until it logs trouble.
type pathProbes struct {
	config  config.Config
	path    *apipath.Probe
	lease   *lease.Watcher
	kubelet *kubelet.Finder
	// heard is the time of the latest failure that has been acted on. It is zero before the log has been read.
	heard time.Time
	// inherited is when this agent found the heartbeat already failing.
	inherited time.Time

	kubeletPID       int
	looked, replaced time.Time
}

func newPathProbes(s surroundings) *pathProbes {
	path := apipath.NewProbe(apipath.Config{
		ProcDir: s.procDir(),
		Server: func() (string, error) {
			found := s.kubelet.Last()
			return found.Server, found.NoServer
		},
		Trust: func() *apipath.Trust {
			if c := s.kubelet.Credentials(s.kubelet.Find(time.Now())); c.ServerName != "" {
				return &apipath.Trust{ServerName: c.ServerName, Roots: c.Roots}
			}
			return nil
		},
		Changed:  s.wake,
		NoTracer: s.Config.IsOff(config.EBPF),
	}, s.log.Named("apipath"))
	return &pathProbes{config: s.Config, path: path, lease: lease.NewWatcher(s.client, s.node.Name), kubelet: s.kubelet}
}

func (p *pathProbes) start(ctx context.Context, running *sync.WaitGroup) {
	running.Go(func() { p.path.Run(ctx) })
	running.Go(func() { p.lease.Run(ctx) })
}

func (p *pathProbes) observe(snapshot *facts.Snapshot, found kubelet.Kubelet, now time.Time) {
	p.path.Follow(snapshot.APIServers)
	failing := p.hear(snapshot.Log, now)
	snapshot.APIPath = p.path.Observe(now)
	if found.PID != 0 && found.PID != p.kubeletPID {
		p.kubeletPID, p.replaced = found.PID, p.looked
	}
	p.looked = now
	snapshot.APIPath.KubeletPID, snapshot.APIPath.KubeletReplaced = found.PID, p.replaced
	// Until a request has been tried, the reason might not be the one that the last agent gave.
	if path := &snapshot.APIPath; failing && path.Health.Working && path.Requested.Before(p.inherited) {
		path.Health = facts.Health{}
	}
	if p.config.IsOff(config.EBPF) {
		snapshot.APIPath.Tracer = switchedOff(config.EBPF)
	}
	if p.config.IsOff(config.Ptrace) && found.Server == "" {
		snapshot.APIPath.Health = facts.SwitchedOff("without the probe ptrace, the kubelet's address is known only from --kubelet-apiserver")
	}
	if snapshot.Access.Lease = p.lease.Observe(failing); failing {
		snapshot.Access.Certificate = p.kubelet.Credentials(found).Client
	}
}

// hear sets off dials for the failures that are new in the log, and reports whether the heartbeat is in doubt.
func (p *pathProbes) hear(log facts.Log, now time.Time) (failing bool) {
	if !log.Health.Working {
		return false
	}
	failures := slices.DeleteFunc(slices.Clone(log.Series), func(s facts.Series) bool {
		return !s.Kind.IsHeartbeat() || !s.Cause.FailsAnyRequest() || now.Sub(s.Time) > s.Kind.MaxQuiet()
	})
	heard := p.heard
	if heard.IsZero() {
		if p.heard = now.Add(-time.Hour); len(failures) > 0 {
			p.inherited = now
		}
	}
	for _, series := range failures {
		if series.Time.After(heard) {
			p.path.Suspect(series.First.After(heard))
			p.heard = slices.MaxFunc([]time.Time{p.heard, series.Time}, time.Time.Compare)
		}
	}
	return len(failures) > 0
}
