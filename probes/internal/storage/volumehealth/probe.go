// Package volumehealth watches how the volumes that pods have mounted behave.
//
// It reads counters, the kernel's log, and where other processes are blocked.
// It calls only the network filesystems whose calls SIGKILL ends, and leaves that
// to a helper process, so a mount that hangs holds none of the agent's threads.
// It also measures the room on ext4 and xfs, which the kernel answers from memory.
//
// Before Linux 5.16, a kernel without frame pointers has no wchan, so only root's blocked threads are seen. The same holds
// for 9p, Lustre, BeeGFS, GPFS and WekaFS on any kernel. Before Linux 6.16 and without fusectl, a FUSE daemon that does
// not name its mount point hides the end of one other.
//
// A new agent does not know of a volume that has already left the mount table, unless it is an rbd image. It finds a
// missing CSI mount only while the directory is empty.
package volumehealth

import (
	"cmp"
	"context"
	"slices"
	"sync"
	"time"

	"github.com/nodesleuth/nodesleuth/probes/facts"
	"github.com/nodesleuth/nodesleuth/probes/internal/probe"
)

// result is the facts, with the health of the passive sources and that of the helper process.
type result struct {
	facts.VolumeHealth
	Health, Calls facts.Health
}

// Probe is safe for concurrent use.
type Probe struct {
	env *probe.Env

	mu    sync.Mutex
	last  result
	began time.Time
	// snapshot is the last that was observed.
	snapshot *facts.Snapshot
	volumes  volumes
	caller   caller
	disks    disks
	remotes  remotes
	missing  missing
	spaces   spaces
}

// NewProbe returns a Probe that starts a helper only when there is a call to make.
func NewProbe(env *probe.Env) *Probe {
	p := &Probe{
		env:     env,
		caller:  caller{executable: "/proc/self/exe", calls: map[facts.DeviceNumber]*call{}, wake: make(chan struct{}, 1)},
		disks:   disks{procDir: env.ProcDir(), sysDir: env.SysDir()},
		remotes: remotes{env: env},
		spaces:  spaces{wake: env.Wake},
	}
	p.remotes.waiters = waiters{procDir: env.ProcDir(), guard: &p.remotes.guard}
	p.remotes.daemons = daemons{procDir: env.ProcDir(), guard: &p.remotes.guard}
	return p
}

// Run makes the queued calls as earlier ones end, and kills the helper when ctx ends.
// It does not wait for it, as a call may outlast SIGKILL.
func (p *Probe) Run(ctx context.Context) {
	for {
		select {
		case <-p.caller.wake:
			p.advance(time.Now())
		case <-ctx.Done():
			p.mu.Lock()
			defer p.mu.Unlock()
			p.caller.close()
			return
		}
	}
}

func (p *Probe) advance(now time.Time) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if len(p.caller.queue) > 0 {
		p.caller.reap(now)
		_ = p.caller.advance(now) // The next pass meets the same error, and reports it.
	}
}

// warmUp is how long the first calls have to answer, so that a new agent knows what the last one did.
const warmUp = 3 * time.Second

// Name implements probes.Probe.
func (*Probe) Name() facts.ProbeName { return facts.VolumeHealthProbe }

// Observe fills in VolumeHealth. It needs the kubelet, the pods, the mounts and the kernel's log.
func (p *Probe) Observe(snapshot *facts.Snapshot, now time.Time) facts.Health {
	latest := p.observe(snapshot, snapshot.Kubelet.PID, now)
	snapshot.VolumeHealth, p.snapshot = latest.VolumeHealth, snapshot
	return latest.Health
}

// HasNews implements probes.Sampler. The probes before it have no news, so the last snapshot's pods and mounts still hold.
func (p *Probe) HasNews(now time.Time) bool {
	if len(p.remotes.byDevice) == 0 {
		return p.sampleDisks(now)
	}
	worked := p.last.Calls.Working
	latest := p.observe(p.snapshot, p.snapshot.Kubelet.PID, now)
	return len(latest.Remotes) > 0 || len(latest.Full) > 0 || slices.ContainsFunc(latest.Disks, isInDoubt) || latest.Calls.Working != worked
}

func (p *Probe) sampleDisks(now time.Time) (news bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if news = p.disks.resample(now) || p.spaces.hasFoundFull() || len(p.caller.calls) > 0; !news && !p.env.IsOff(facts.MountCallsProbe) {
		p.spaces.measure(p.snapshot.Mounts.Root, p.volumes, p.disks.byDevice, now)
	}
	return news
}

// CallsHealth is the health of facts.MountCallsProbe, as of the last Observe.
func (p *Probe) CallsHealth() facts.Health { return p.last.Calls }

// observe takes the answers that have come, and starts the calls that are due. It waits for none.
func (p *Probe) observe(snapshot *facts.Snapshot, kubeletPID int, now time.Time) result {
	p.mu.Lock()
	defer p.mu.Unlock()
	if !snapshot.Health[facts.MountsProbe].Working || snapshot.Health[facts.PodsProbe].WarmingUp() {
		p.caller.abandon() // Its pods may be leaving by now.
		return p.last
	}
	if p.began.IsZero() {
		p.began = now
	}
	volumes := p.follow(snapshot)
	answers := p.caller.collect(volumes, now)

	var next result
	var err, unseen error
	next.Disks, err = p.disks.observe(snapshot, volumes, answers, now)
	next.Health = p.last.Health.After(err, now)
	next.Damage = p.disks.kernel.Damage()
	watched, hostPaths := p.remotes.withHostPaths(snapshot, volumes, now)
	next.HostPaths = hostPaths
	next.Remotes, unseen = p.remotes.observe(snapshot.Mounts.Root, kubeletPID, watched, answers, &p.caller, now)
	next.Remnants = volumes.remnants()
	next.Missing = p.missing.observe(snapshot, kubeletPID != 0, now)
	next.Full = p.spaces.observe(volumes, answers, now)

	var due []*call
	if !p.env.IsOff(facts.MountCallsProbe) {
		p.spaces.measure(snapshot.Mounts.Root, volumes, p.disks.byDevice, now)
		due = append(p.remotes.due(volumes, now), p.disks.due(volumes)...)
	}
	err = p.caller.start(snapshot.Mounts, due, now)
	next.Calls = p.last.Calls.After(cmp.Or(err, unseen), now)
	if !volumes.anyCalled() {
		p.caller.stopIfIdle()
	}
	unsure := len(p.caller.calls) > 0 || p.spaces.isPending() || len(next.Full) > 0 || (now.Equal(p.began) && p.remotes.needsSecondPass())
	if err == nil && p.last.Calls.WarmingUp() && now.Sub(p.began) < warmUp && unsure {
		next.Health, next.Calls = facts.Health{}, facts.Health{}
	}
	if next.Health.Working && now.Equal(p.began) && p.disks.anyInFlight() {
		next.Health = facts.Health{} // It takes two samples to tell busy from stuck.
	}
	p.last = next
	return next
}
