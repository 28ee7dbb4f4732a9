// Package holders follows the volumes that no pod needs, and finds who keeps one busy.
//
// It reads links and tables in /proc and /sys, and follows none into a volume,
// so a hung mount cannot block it, and it keeps none busy.
//
// It finds open and mapped files, working directories, other mounts and mount namespaces, loop and device-mapper devices,
// and an umount that hangs. It misses a device that is opened through a container's own device file.
//
// A new agent does not know the pods that went before it started. It follows their staged, raw and local volumes once the
// kubelet logs an error, and of what is already unmounted it knows only rbd devices.
package holders

import (
	"context"
	"maps"
	"path/filepath"
	"slices"
	"sync"
	"time"

	"github.com/nodesleuth/nodesleuth/probes/facts"
	"github.com/nodesleuth/nodesleuth/probes/internal/probe"
	"github.com/nodesleuth/nodesleuth/probes/internal/storage/blockdev"
)

// A scan reads every open file of every process. The pause after it is the
// longer of minPause, and pauseFactor times what it took.
const (
	minPause    = 10 * time.Second
	pauseFactor = 10
)

// Probe scans in the background, and only while it is asked about something.
type Probe struct {
	scan func(kubelet kubeletView, targets []facts.HoldTarget) map[facts.HoldTarget]facts.HolderScan
	wake chan struct{}

	env     *probe.Env
	tracker tracker
	// observed has the scans of the last snapshot.
	observed map[facts.HoldTarget]facts.HolderScan

	mu      sync.Mutex
	kubelet kubeletView
	targets []facts.HoldTarget
	scans   map[facts.HoldTarget]facts.HolderScan
}

// NewProbe returns a Probe that does nothing until Run.
func NewProbe(env *probe.Env, kernel blockdev.Reader) *Probe {
	return &Probe{env: env, scan: (&scanner{hostRoot: env.HostRoot, kernel: kernel}).scan, wake: make(chan struct{}, 1)}
}

// Name implements probes.Probe.
func (*Probe) Name() facts.ProbeName { return facts.HoldersProbe }

// Observe fills in Holders. It needs the pods, the mounts, the kubelet's log, the rbd devices and the storage lookups.
// A scan that fails says so itself.
func (p *Probe) Observe(snapshot *facts.Snapshot, now time.Time) facts.Health {
	leftovers := p.tracker.Observe(snapshot, p.observed, now)
	p.observed = p.scanFor(snapshot.Mounts, p.env.Targets.Holders(snapshot, leftovers, now))
	snapshot.Holders = facts.Holders{Leftovers: leftovers, Scans: p.observed}
	return facts.Idle()
}

// scanFor replaces the targets to scan for, and returns at once with the scans of them that have finished.
func (p *Probe) scanFor(mounts facts.Mounts, targets []facts.HoldTarget) map[facts.HoldTarget]facts.HolderScan {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.kubelet, p.targets = kubeletView{filepath.Dir(mounts.Root), mounts.Dir}, targets
	maps.DeleteFunc(p.scans, func(target facts.HoldTarget, _ facts.HolderScan) bool { return !slices.Contains(targets, target) })
	if len(targets) > 0 {
		probe.Signal(p.wake)
	}
	return maps.Clone(p.scans)
}

// Run blocks until ctx ends. It does not wait for a scan that is under way.
func (p *Probe) Run(ctx context.Context) {
	go p.keepScanning(ctx)
	<-ctx.Done()
}

func (p *Probe) keepScanning(ctx context.Context) {
	for {
		select {
		case <-ctx.Done():
			return
		case <-p.wake:
		}
		p.mu.Lock()
		kubelet, targets := p.kubelet, p.targets
		p.mu.Unlock()
		if len(targets) == 0 {
			continue
		}
		began := time.Now()
		scans := p.scan(kubelet, targets)
		p.mu.Lock()
		isNew := len(scans) > len(p.scans)
		p.scans = scans
		p.mu.Unlock()
		if isNew {
			p.env.Wake()
		}
		select {
		case <-ctx.Done():
			return
		case <-time.After(max(minPause, pauseFactor*time.Since(began))):
		}
	}
}
