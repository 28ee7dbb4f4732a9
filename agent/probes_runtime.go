package agent

import (
	"context"
	"path/filepath"
	"sync"
	"time"

	"github.com/nodesleuth/nodesleuth/agent/diagnose"
	"github.com/nodesleuth/nodesleuth/probes/facts"
	"github.com/nodesleuth/nodesleuth/probes/kubelet"
	"github.com/nodesleuth/nodesleuth/probes/readiness"
	"github.com/nodesleuth/nodesleuth/probes/sandboxes"
)

// runtimeProbes watch the container runtime, and the pods' sandboxes and cgroups.
type runtimeProbes struct {
	procDir   string
	sandboxes *sandboxes.Probe
	node      *readiness.Node
	wake      func()
	// reported is kept up to date by the loop.
	reported facts.Reported
}

func newRuntimeProbes(s surroundings) *runtimeProbes {
	return &runtimeProbes{
		procDir:   s.procDir(),
		sandboxes: sandboxes.NewProbe(sandboxes.Host{ProcDir: s.procDir(), SysDir: s.sysDir(), Booted: s.node.Booted, AgentPod: sandboxes.OwnPod()}),
		node:      readiness.NewNode(s.client, s.node.Name, s.budget.AllowLookup),
		wake:      s.wake,
	}
}

func (p *runtimeProbes) start(ctx context.Context, running *sync.WaitGroup) {
	running.Go(func() { p.node.Run(ctx, p.wake) })
}

func (p *runtimeProbes) observe(snapshot *facts.Snapshot, found kubelet.Kubelet, now time.Time) {
	runtime := &snapshot.Runtime
	runtime.KubeletStopped, runtime.Reported = found.PID == 0, p.reported
	p.sandboxes.Observe(runtime, now, snapshot.Pods.Items, filepath.Join(snapshot.Mounts.Root, snapshot.Mounts.Dir))

	node, socket := diagnose.RuntimeDoubts(snapshot.Log, now)
	runtime.Readiness = p.node.Observe(node, now)
	if socket != "" {
		runtime.Socket = readiness.Socket(p.procDir, socket)
	}
}
