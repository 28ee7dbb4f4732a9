// Package holders follows the volumes that no pod needs, and finds who keeps one busy.
//
// It reads links and tables in /proc and /sys, and follows none into a volume,
// so a hung mount cannot block it, and it keeps none busy.
package holders

import (
	"context"
	"maps"
	"path/filepath"
	"slices"
	"sync"
	"time"

	"github.com/nodesleuth/nodesleuth/probes/blockdev"
	"github.com/nodesleuth/nodesleuth/probes/facts"
)

// A scan reads every open file of every process. The pause after it is the
// longer of minPause, and pauseFactor times what it took.
const (
	minPause    = 10 * time.Second
	pauseFactor = 10
)

// Probe scans in the background, and only while it is asked about something. It is safe for concurrent use.
type Probe struct {
	scan func(kubelet kubeletView, targets []facts.HoldTarget) map[facts.HoldTarget]facts.HolderScan
	wake chan struct{}

	mu      sync.Mutex
	kubelet kubeletView
	targets []facts.HoldTarget
	scans   map[facts.HoldTarget]facts.HolderScan
}

// NewProbe returns a Probe for the host whose /proc and /sys are under hostRoot.
func NewProbe(hostRoot string, kernel blockdev.Reader) *Probe {
	return &Probe{scan: (&scanner{hostRoot: hostRoot, kernel: kernel}).scan, wake: make(chan struct{}, 1)}
}

// Observe replaces the targets to scan for, and returns at once with what is known of them.
func (p *Probe) Observe(mounts facts.Mounts, targets []facts.HoldTarget) map[facts.HoldTarget]facts.HolderScan {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.kubelet, p.targets = kubeletView{filepath.Dir(mounts.Root), mounts.Dir}, targets
	maps.DeleteFunc(p.scans, func(target facts.HoldTarget, _ facts.HolderScan) bool { return !slices.Contains(targets, target) })
	if len(targets) > 0 {
		select {
		case p.wake <- struct{}{}:
		default: // One is already due.
		}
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
		p.scans = scans
		p.mu.Unlock()
		select {
		case <-ctx.Done():
			return
		case <-time.After(max(minPause, pauseFactor*time.Since(began))):
		}
	}
}
