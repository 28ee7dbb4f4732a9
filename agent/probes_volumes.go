package agent

import (
	"context"
	"sync"
	"time"

	"github.com/nodesleuth/nodesleuth/probes/claims"
	"github.com/nodesleuth/nodesleuth/probes/devices"
	"github.com/nodesleuth/nodesleuth/probes/facts"
	"github.com/nodesleuth/nodesleuth/probes/kubelet"
	"github.com/nodesleuth/nodesleuth/probes/mounts"
	"github.com/nodesleuth/nodesleuth/probes/rbd"
	"github.com/nodesleuth/nodesleuth/probes/volumehealth"
)

// volumeProbes follow each volume, from its claim to its mount.
type volumeProbes struct {
	mounts  *mounts.Probe
	devices *devices.Probe
	rbd     *rbd.Probe
	health  *volumehealth.Probe
	holders *holderProbe
	storage *claims.Probe
}

func newVolumeProbes(s surroundings) *volumeProbes {
	return &volumeProbes{
		mounts:  mounts.NewProbe(mounts.Host{Root: s.HostRoot, Booted: s.node.Booted}),
		devices: s.devices,
		rbd:     rbd.NewProbe(s.sysDir()),
		health:  volumehealth.NewProbe(volumehealth.Config{ProcDir: s.procDir(), SysDir: s.sysDir(), Executable: "/proc/self/exe"}),
		holders: newHolderProbe(s.HostRoot),
		storage: claims.NewProbe(s.client, s.node.Name, s.budget.AllowLookup),
	}
}

func (p *volumeProbes) start(ctx context.Context, running *sync.WaitGroup) {
	for _, run := range []func(context.Context){p.holders.run, p.storage.Run, p.health.Run} {
		running.Go(func() { run(ctx) })
	}
}

func (p *volumeProbes) observe(snapshot *facts.Snapshot, found kubelet.Kubelet, now time.Time) {
	snapshot.Mounts = p.mounts.Observe(now, mounts.Kubelet{PID: found.PID, Dir: found.Dir}, snapshot.Pods.Items, snapshot.Kernel.Lines)
	p.devices.Observe(snapshot.Mounts, snapshot.Pods.Items, now)
	snapshot.RBD = p.rbd.Observe(snapshot, now)
	snapshot.VolumeHealth = p.health.Observe(snapshot, found.PID, now)
	snapshot.Storage = p.storage.Observe(snapshot, now)
	snapshot.Holders = p.holders.observe(snapshot, now)
}
