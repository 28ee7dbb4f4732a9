package agent

import (
	"context"
	"sync"
	"time"

	"github.com/nodesleuth/nodesleuth/agent/config"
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
	config  config.Config
	mounts  *mounts.Probe
	devices *devices.Probe
	rbd     *rbd.Probe
	health  *volumehealth.Probe
	holders *holderProbe
	storage *claims.Probe
}

func newVolumeProbes(s surroundings) *volumeProbes {
	return &volumeProbes{
		config:  s.Config,
		mounts:  mounts.NewProbe(mounts.Host{Root: s.HostRoot, Booted: s.node.Booted}),
		devices: s.devices,
		rbd:     rbd.NewProbe(s.sysDir()),
		health: volumehealth.NewProbe(volumehealth.Config{
			ProcDir: s.procDir(), SysDir: s.sysDir(), Executable: "/proc/self/exe",
			NoCalls: s.Config.IsOff(config.MountCalls), NoPtrace: s.Config.IsOff(config.Ptrace),
		}),
		holders: newHolderProbe(s.HostRoot, s.blockdev),
		storage: claims.NewProbe(s.client, s.node.Name),
	}
}

func (p *volumeProbes) start(ctx context.Context, running *sync.WaitGroup) {
	for _, run := range []func(context.Context){p.holders.run, p.storage.Run, p.health.Run} {
		running.Go(func() { run(ctx) })
	}
}

func (p *volumeProbes) observe(snapshot *facts.Snapshot, found kubelet.Kubelet, now time.Time) {
	snapshot.Mounts = p.mounts.Follow(now, mounts.Kubelet{PID: found.PID, Dir: found.Dir}, snapshot.Pods.Items, snapshot.Kernel)
	p.devices.Observe(snapshot.Mounts, snapshot.Pods.Items, now)
	if p.config.IsOff(config.RBD) {
		snapshot.RBD.Health = switchedOff(config.RBD)
	} else {
		snapshot.RBD = p.rbd.Observe(snapshot, now)
	}
	snapshot.VolumeHealth = p.health.Observe(snapshot, found.PID, now)
	if p.config.IsOff(config.MountCalls) {
		snapshot.VolumeHealth.Calls = switchedOff(config.MountCalls)
	}
	if p.config.IsOff(config.StorageLookups) {
		snapshot.Storage.Health = switchedOff(config.StorageLookups)
	} else {
		snapshot.Storage = p.storage.Observe(snapshot, now)
	}
	snapshot.Holders = p.holders.observe(snapshot, now)
}
