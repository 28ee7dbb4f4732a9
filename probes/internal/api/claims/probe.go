// Package claims looks up the volumes of pods that are in trouble.
//
// It reads claims, PersistentVolumes, VolumeAttachments and the node that has a volume,
// one request at a time, within a budget, and never on behalf of a pod that starts promptly and has room.
//
// The kubelet says nothing of an attachment for two minutes, so a pod is looked up once it has waited 8 s, or keeps failing to mount.
// The node that has its volume is taken from the Multi-Attach Event or, after a minute or so, from one list of all VolumeAttachments.
package claims

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"sync"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/client-go/rest"

	"github.com/nodesleuth/nodesleuth/probes/facts"
	"github.com/nodesleuth/nodesleuth/probes/internal/probe"
)

const (
	// troubleAfter is longer than most pods take to get their volumes.
	troubleAfter = 8 * time.Second
	// failingAfter spans four of the kubelet's attempts, and leaves time for the lookups before the fifth.
	failingAfter = 3 * time.Second
	// lookupRetry is the longest that the kubelet takes to read a claim again.
	lookupRetry = 16 * time.Second
)

// Probe is safe for concurrent use.
type Probe struct {
	wake chan struct{}
	// cache belongs to the goroutine in Run.
	cache *cache

	mu       sync.Mutex
	waiting  []facts.Pod
	cramped  []crampedPod
	strained bool
	state    facts.Storage
	health   facts.Health
}

// NewProbe returns a Probe that does nothing until Run.
func NewProbe(env *probe.Env) *Probe {
	return &Probe{wake: make(chan struct{}, 1), cache: newCache(env.API.Client, env.Node.Name, newBudget())}
}

// Name implements probes.Probe.
func (*Probe) Name() facts.ProbeName { return facts.StorageLookupsProbe }

// Observe notes which pods are in trouble, and fills in Storage with what is known so far.
// It is warming up until it has looked up the pods that were in trouble at the start.
func (p *Probe) Observe(snapshot *facts.Snapshot, now time.Time) facts.Health {
	var waiting []facts.Pod
	claimsIn := map[string]int{}
	for _, pod := range snapshot.Pods.Items {
		if inTrouble(pod, snapshot, now) {
			waiting = append(waiting, pod)
			claimsIn[pod.Namespace] += len(pod.Claims())
		}
	}
	// The namespace with the fewest claims goes first, so that no other can keep it waiting.
	slices.SortStableFunc(waiting, func(a, b facts.Pod) int {
		return cmp.Or(cmp.Compare(claimsIn[a.Namespace], claimsIn[b.Namespace]), a.Admitted.Compare(b.Admitted))
	})
	cramped := crampedPods(snapshot, now)
	strained := len(waiting)+len(cramped) > 0 && isStrained(snapshot, now)

	p.mu.Lock()
	defer p.mu.Unlock()
	if !snapshot.Health[facts.PodsProbe].WarmingUp() {
		p.waiting, p.cramped, p.strained = waiting, cramped, strained
		probe.Signal(p.wake)
	}
	snapshot.Storage = p.state
	return p.health
}

func inTrouble(pod facts.Pod, snapshot *facts.Snapshot, now time.Time) bool {
	if pod.State != facts.PodCreating || pod.Mirror || snapshot.Mounts.Progress[pod.DirUID].Sandbox ||
		(now.Sub(pod.Admitted) < troubleAfter && !keepsFailing(pod, snapshot.Log)) || now.Sub(snapshot.Node.Booted) < troubleAfter {
		return false
	}
	// If the kubelet cannot read the claim, storage is not at fault, and lookups would only add load to the apiserver.
	// Any pod can be refused once just after it is bound, so a single refusal counts only until the kubelet's next try.
	return !slices.ContainsFunc(snapshot.Log.Series, func(s facts.Series) bool {
		quiet := s.Kind.MaxQuiet()
		if s.Time.Sub(s.First) < time.Second {
			quiet = lookupRetry
		}
		return s.Kind == facts.VolumeLookupFailed && s.Cause != facts.ClaimNotReady && s.Pod.Matches(pod.PodRef) && now.Sub(s.Time) < quiet
	})
}

// keepsFailing reports whether the kubelet has failed again and again to mount one of the pod's claims.
func keepsFailing(pod facts.Pod, log facts.Log) bool {
	return slices.ContainsFunc(log.Series, func(s facts.Series) bool {
		return s.Kind == facts.MountFailed && s.Time.Sub(s.First) >= failingAfter && s.Pod.Matches(pod.PodRef) && !pod.HasInlineVolume(s.Volume)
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

// pass makes every pod's first lookups before any refresh. Then it refreshes one pod of
// each kind of trouble, which is enough to keep its finding current, and then the rest.
func (p *Probe) pass(ctx context.Context, now time.Time) {
	p.mu.Lock()
	waiting, cramped, strained := p.waiting, p.cramped, p.strained
	p.mu.Unlock()

	lookups := p.cache.begin(ctx, now)
	lookups.strained, lookups.firstOnly = strained, true
	type trouble struct {
		driver string
		state  facts.AttachState
	}
	seen := map[trouble]bool{}
	var samples []facts.Pod
	for _, pod := range waiting {
		for _, volume := range lookups.followAll(pod) {
			if kind := (trouble{volume.Driver, volume.Attachment.State}); !seen[kind] {
				seen[kind], samples = true, append(samples, pod)
			}
		}
	}
	lookups.firstOnly = false
	for _, pod := range samples {
		lookups.followAll(pod)
	}
	var volumes []facts.BoundVolume
	lookups.absent = nil
	for _, pod := range waiting {
		volumes = append(volumes, lookups.followAll(pod)...)
	}
	// These pods run, so they get what is left of the budget.
	var sizes []facts.ClaimSize
	for _, pod := range cramped {
		sizes = append(sizes, lookups.sizes(pod)...)
	}
	err := lookups.end()

	// An outage is not the probe's failure: what it knows goes stale instead.
	if apierrors.IsForbidden(err) || apierrors.IsUnauthorized(err) {
		err = fmt.Errorf("the agent may not look up volumes; apply the RBAC in deploy/nodesleuth.yaml: %w", err)
	} else {
		err = nil
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	p.state, p.health = facts.Storage{Volumes: volumes, Absent: lookups.absent, Sizes: sizes}, p.health.After(err, now)
}

// LookUp follows the claims of one pod on a node, at once and with no budget.
// With an error, it still gives what it had learned by then.
func LookUp(ctx context.Context, client rest.Interface, node string, pod facts.Pod, now time.Time) ([]facts.BoundVolume, error) {
	lookups := newCache(client, node, nil).begin(ctx, now)
	volumes := lookups.followAll(pod)
	return volumes, lookups.end()
}

func (p *pass) followAll(pod facts.Pod) (volumes []facts.BoundVolume) {
	for _, claim := range pod.Claims() {
		if bound, ok := p.follow(pod, claim); ok {
			volumes = append(volumes, bound)
		}
	}
	return volumes
}
