// Package resources measures the node's disks and the kernel's limits, while the rules ask for them.
//
// It reaches the host's directories through /proc, and makes no call on a filesystem that is not known to be local.
// It reads the limits' counters, and tests no limit by using it up.
//
// It misses a full mount namespace other than the kubelet's, the inotify limits of users other than root, and the
// memory cgroups that a kernel before 4.7 has leaked. It counts an inotify instance once for each process that has inherited it.
package resources

import (
	"context"
	"errors"
	"reflect"
	"runtime"
	"slices"
	"sync"
	"time"

	"github.com/nodesleuth/nodesleuth/probes/facts"
	"github.com/nodesleuth/nodesleuth/probes/internal/probe"
)

const (
	// The pause after a measurement is the longer of minPause, and pauseFactor times what it took.
	minPause    = 3 * time.Second
	pauseFactor = 10
	// calmPause is for disks that have had room for calmAfter. A pod can wait for weeks.
	calmPause, calmAfter = 15 * time.Second, time.Minute
	// A shortage that eases for less than briefRelief is still the same one.
	briefRelief = 30 * time.Second
	// maxScan bounds a search of descriptors, which takes about 3 s of CPU for 30,000 processes. maxWalk bounds a search of cgroups.
	// A search that is cut short counts too little, and never too much.
	maxScan, maxWalk = 10 * time.Second, 3 * time.Second
	// maxMeasurement is longer than all the scans of one measurement.
	maxMeasurement = time.Minute
	// spareThreads is more than the agent has in blocking calls at once.
	spareThreads = 8
)

// request is what one measurement is for.
type request struct {
	checks  facts.ResourceChecks
	kubelet facts.Kubelet
}

// reading is the outcome of one measurement.
type reading struct {
	facts.Resources
	checks facts.ResourceChecks
	at     time.Time
	err    error
	// calmSince is when the checks last changed, or something was last short.
	calmSince, nextDue time.Time
}

// Probe measures in the background.
type Probe struct {
	env      *probe.Env
	requests chan request
	health   facts.Health

	mu   sync.Mutex
	last reading
	// began is zero unless a measurement is under way.
	began time.Time
}

// NewProbe returns a Probe that does nothing until Run.
func NewProbe(env *probe.Env) *Probe { return &Probe{env: env, requests: make(chan request, 1)} }

// Name implements probes.Probe.
func (*Probe) Name() facts.ProbeName { return facts.ResourcesProbe }

// Observe fills in Resources. It needs the kubelet, its log and the pods.
func (p *Probe) Observe(snapshot *facts.Snapshot, now time.Time) facts.Health {
	if p.env.IsOff(facts.PtraceProbe) {
		return facts.SwitchedOff("without the probe ptrace, the host's disks and the use of its limits cannot be measured")
	}
	checks := p.env.Targets.Resources(snapshot, now)
	p.mu.Lock()
	defer p.mu.Unlock()
	if !checks.Disks && len(checks.Limits) == 0 {
		p.last, p.health = reading{}, facts.Health{}
		return facts.Idle()
	}
	measured := (p.last.checks.Disks || !checks.Disks) &&
		!slices.ContainsFunc(checks.Limits, func(kind facts.LimitKind) bool { return !slices.Contains(p.last.checks.Limits, kind) })
	if p.began.IsZero() && (!measured || !now.Before(p.last.nextDue)) {
		p.began = now
		p.requests <- request{checks, snapshot.Kubelet} // It is empty while began is zero.
	}
	snapshot.Resources = p.last.Resources
	switch {
	case !p.began.IsZero() && now.Sub(p.began) > maxMeasurement:
		p.health = p.health.After(errors.New("a measurement of the node's disks has not returned; check that they answer"), now)
	case measured || p.last.isShort():
		p.health = p.health.After(p.last.err, now)
	case p.health.Failure == "":
		p.health = facts.Health{}
	}
	return p.health
}

// Run blocks until ctx ends. It does not wait for a measurement that is under way.
func (p *Probe) Run(ctx context.Context) {
	reserveThreads()
	go func() {
		for {
			select {
			case <-ctx.Done():
				return
			case r := <-p.requests:
				p.serve(r)
			}
		}
	}()
	<-ctx.Done()
}

func (p *Probe) serve(r request) {
	began := time.Now()
	next := reading{checks: r.checks, at: began}
	next.Resources, next.err = newHost(p.env, r.kubelet).measure(r.checks)
	now := time.Now()

	p.mu.Lock()
	defer p.mu.Unlock()
	isNew := !reflect.DeepEqual(r.checks, p.last.checks)
	next.Resources = p.last.withHistory(next.Resources, began)
	if next.calmSince = p.last.calmSince; isNew || next.isShort() {
		next.calmSince = now
	}
	pause := minPause
	if now.Sub(next.calmSince) >= calmAfter {
		pause = calmPause
	}
	next.nextDue = now.Add(max(pause, pauseFactor*now.Sub(began)))
	if p.last, p.began = next, (time.Time{}); isNew {
		p.env.Wake()
	}
}

func (r reading) isShort() bool { return len(r.Limits) > 0 || slices.ContainsFunc(r.Disks, isShort) }

func isShort(disk facts.NodeDisk) bool { return disk.LacksBytes() || disk.LacksInodes() }

// withHistory fills in each Shortage of a new measurement, and keeps those that have ended for facts.MaxRetryPause.
func (r reading) withHistory(current facts.Resources, now time.Time) facts.Resources {
	for i := range current.Disks {
		disk := &current.Disks[i]
		var before facts.NodeDisk
		if j := slices.IndexFunc(r.Disks, func(d facts.NodeDisk) bool { return d.MountPoint == disk.MountPoint }); j >= 0 {
			before = r.Disks[j]
		}
		if isShort(*disk) {
			disk.Shortage = r.shortage(before.Shortage, r.checks.Disks, now)
		} else if ease(&before.Shortage, now) {
			*disk = before
		}
	}
	for i, limit := range current.Limits {
		current.Limits[i].Shortage = r.shortage(facts.Shortage{}, slices.Contains(r.checks.Limits, limit.Kind), now)
	}
	for _, before := range r.Limits {
		i := slices.IndexFunc(current.Limits, func(l facts.Limit) bool {
			return l.Kind == before.Kind && l.Sysctl == before.Sysctl && l.File == before.File && l.Process.Name == before.Process.Name
		})
		if i >= 0 {
			current.Limits[i].Shortage = r.shortage(before.Shortage, true, now)
		} else if ease(&before.Shortage, now) {
			current.Limits = append(current.Limits, before)
		}
	}
	return current
}

// shortage returns the Shortage of something that is short now. measured says that this reading covered it.
func (r reading) shortage(before facts.Shortage, measured bool, now time.Time) facts.Shortage {
	switch {
	case !before.Since.IsZero() && (before.Eased.IsZero() || now.Sub(before.Eased) < briefRelief):
		return facts.Shortage{Since: before.Since, After: before.After}
	case measured:
		return facts.Shortage{Since: now, After: r.at}
	default:
		return facts.Shortage{Since: now}
	}
}

// ease ends a shortage, and reports whether there is one to remember.
func ease(s *facts.Shortage, now time.Time) bool {
	if s.Eased.IsZero() {
		s.Eased = now
	}
	return !s.Since.IsZero() && now.Sub(s.Eased) < facts.MaxRetryPause
}

// reserveThreads makes Go's runtime start some threads, which it then keeps idle. A Go program
// exits if it cannot start one that it needs, as on a node that has run out of pids.
func reserveThreads() {
	var locked sync.WaitGroup
	locked.Add(spareThreads)
	for range spareThreads {
		go func() {
			runtime.LockOSThread()
			defer runtime.UnlockOSThread()
			locked.Done()
			locked.Wait()
		}()
	}
}
