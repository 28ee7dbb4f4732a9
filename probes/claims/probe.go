// Package claims looks up the volumes of pods that are in trouble.
//
// It reads claims, PersistentVolumes and VolumeAttachments by name, one request
// at a time, within a budget, and never on behalf of a pod that starts promptly.
package claims

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/client-go/rest"

	"github.com/nodesleuth/nodesleuth/probes/facts"
)

const (
	// troubleAfter is longer than most pods take to get their volumes.
	troubleAfter = 10 * time.Second
	// lookupRetry is the longest that the kubelet takes to read a claim again.
	lookupRetry = 16 * time.Second
	// urgentAfter leaves time to find a pod's cause before its wait is reported without one.
	urgentAfter = 45 * time.Second
)

// A Budget is asked before each request.
type Budget interface {
	AllowLookup(now time.Time) bool
	AllowUrgentLookup(now time.Time) bool
}

type unlimited struct{}

func (unlimited) AllowLookup(time.Time) bool       { return true }
func (unlimited) AllowUrgentLookup(time.Time) bool { return true }

// Probe is safe for concurrent use.
type Probe struct {
	wake chan struct{}
	// cache belongs to the goroutine in Run.
	cache *cache

	mu      sync.Mutex
	waiting []facts.Pod
	state   facts.Storage
}

// NewProbe returns a Probe that does nothing until Run.
func NewProbe(client rest.Interface, node string, budget Budget) *Probe {
	return &Probe{wake: make(chan struct{}, 1), cache: newCache(client, node, budget)}
}

// Observe notes which pods are in trouble, and returns what is known so far. It does not block.
// It is warming up until it has looked at the pods that were in trouble at the start.
func (p *Probe) Observe(snapshot *facts.Snapshot, now time.Time) facts.Storage {
	var waiting []facts.Pod
	for _, pod := range snapshot.Pods.Items {
		if inTrouble(pod, snapshot, now) {
			waiting = append(waiting, pod)
		}
	}
	slices.SortStableFunc(waiting, func(a, b facts.Pod) int { return a.Admitted.Compare(b.Admitted) })

	p.mu.Lock()
	defer p.mu.Unlock()
	if !snapshot.Pods.Health.WarmingUp() {
		p.waiting = waiting
		select {
		case p.wake <- struct{}{}:
		default: // One is already due.
		}
	}
	return p.state
}

func inTrouble(pod facts.Pod, snapshot *facts.Snapshot, now time.Time) bool {
	if pod.Stage != facts.PodCreating || pod.Mirror || snapshot.Mounts.Progress[pod.DirUID].Sandbox ||
		now.Sub(pod.Admitted) < troubleAfter || now.Sub(snapshot.Node.Booted) < troubleAfter {
		return false
	}
	// A kubelet that cannot read the claim is no matter for storage, and its apiserver needs no more requests.
	// But any pod can lose a race for it just after it is bound, so that lasts only until the next try is due.
	return !slices.ContainsFunc(snapshot.Log.Series, func(s facts.Series) bool {
		quiet := s.Kind.MaxQuiet()
		if s.Time.Sub(s.First) < time.Second {
			quiet = lookupRetry
		}
		return s.Kind == facts.VolumeLookupFailed && s.Pod.Matches(pod.PodRef) && now.Sub(s.Time) < quiet
	})
}

// Run makes the requests, until ctx ends.
func (p *Probe) Run(ctx context.Context) {
	for {
		select {
		case <-ctx.Done():
			return
		case <-p.wake:
			p.pass(ctx, time.Now())
		}
	}
}

// pass serves the pod that has waited longest first, so that one is kept current however many wait.
func (p *Probe) pass(ctx context.Context, now time.Time) {
	p.mu.Lock()
	waiting := p.waiting
	p.mu.Unlock()

	look := p.cache.begin(ctx, now)
	var volumes []facts.BoundVolume
	first := slices.IndexFunc(waiting, func(pod facts.Pod) bool {
		return slices.ContainsFunc(pod.Volumes, func(volume facts.Volume) bool { return volume.Claim != "" })
	})
	for i, pod := range waiting {
		look.urgent = i == first && now.Sub(pod.Admitted) >= urgentAfter
		volumes = append(volumes, look.followAll(pod)...)
	}
	err := look.end()

	// An outage is not the probe's failure: what it knows goes stale instead.
	if apierrors.IsForbidden(err) || apierrors.IsUnauthorized(err) {
		err = fmt.Errorf("the agent may not look up volumes; apply the RBAC in deploy/nodesleuth.yaml: %w", err)
	} else {
		err = nil
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	p.state = facts.Storage{Health: p.state.Health.After(err, now), Volumes: volumes}
}

// LookUp follows the claims of one pod on a node, at once and with no budget.
// With an error, it still gives what it had learned by then.
func LookUp(ctx context.Context, client rest.Interface, node string, pod facts.Pod, now time.Time) ([]facts.BoundVolume, error) {
	look := newCache(client, node, unlimited{}).begin(ctx, now)
	volumes := look.followAll(pod)
	return volumes, look.end()
}

func (l *look) followAll(pod facts.Pod) (volumes []facts.BoundVolume) {
	for _, volume := range pod.Volumes {
		if volume.Claim == "" {
			continue
		}
		if bound, ok := l.follow(pod, volume.Claim); ok {
			volumes = append(volumes, bound)
		}
	}
	return volumes
}
