//go:build root && scale

package scale

import (
	"context"
	"fmt"
	"math/rand/v2"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
)

const (
	// refusedPods wait on each node. They are more than the budget allows to be reported at once.
	refusedPods = 12
	// perRound of them arrive between two of the kubelet's tries.
	perRound = 3
	// After each turnover, the oldest of them starts and a new one is refused.
	turnover = time.Minute
	// refusalPace is how often a kubelet tries again for each.
	refusalPace = 12 * time.Second
	// At each turnover, one more pod is allowed its claim and waits attachWait for its volume, which sets off lookups.
	attachWait = 30 * time.Second
)

// incident simulates the kubelets of all nodes while an apiserver's Node authorizer lags.
type incident struct {
	cluster *fleet
	name    string
	ended   chan struct{}
	playing errgroup.Group

	mu sync.Mutex
	// onsets has the time of each node's first refusal.
	onsets map[string]time.Time
}

// beginIncident starts an incident whose pods are named after name.
func (c *fleet) beginIncident(t *testing.T, name string) *incident {
	in := &incident{cluster: c, name: name, ended: make(chan struct{}), onsets: map[string]time.Time{}}
	for _, n := range c.nodes {
		in.playing.Go(func() error { return in.refuseClaims(t.Context(), n) })
		in.playing.Go(func() error { return in.delayAttachments(t.Context(), n) })
	}
	return in
}

// end returns once every pod has started, and gives the onsets.
func (in *incident) end(t *testing.T) map[string]time.Time {
	t.Helper()
	close(in.ended)
	must(t, in.playing.Wait())
	return in.onsets
}

// lasts reports whether the incident goes on after a pause.
func (in *incident) lasts(ctx context.Context, pause time.Duration) bool {
	select {
	case <-ctx.Done():
	case <-in.ended:
	case <-time.After(pause):
		return true
	}
	return false
}

// refuseClaims logs at a kubelet's pace, however long the apiserver takes over the pods.
func (in *incident) refuseClaims(ctx context.Context, n *node) error {
	var refused atomic.Pointer[[]*corev1.Pod]
	refused.Store(new([]*corev1.Pod))
	in.playing.Go(func() error {
		for in.lasts(ctx, refusalPace) {
			for _, pod := range *refused.Load() {
				if err := n.refuse(pod); err != nil {
					return err
				}
			}
		}
		return nil
	})

	var waiting []*corev1.Pod
	// The first refused pod outlasts the condition's delay, and the nodes replace their pods at different times.
	due := time.Now().Add(3*turnover/2 + rand.N(turnover))
	for made, goesOn := 0, true; goesOn; goesOn = in.lasts(ctx, refusalPace) {
		if time.Now().After(due) {
			if err := in.cluster.markRunning(ctx, waiting[0]); err != nil {
				return err
			}
			waiting, due = waiting[1:], due.Add(turnover)
			refused.Store(new(slices.Clone(waiting)))
		}
		for last := made + perRound; len(waiting) < refusedPods && made < last; made++ {
			pod := newPod(fmt.Sprint(in.name, "-", n.name, "-", made), n.name, n.claim(made%refusedPods))
			if err := in.cluster.create(ctx, "pods", pod); err != nil {
				return err
			}
			if made == 0 {
				in.mu.Lock()
				in.onsets[n.name] = time.Now()
				in.mu.Unlock()
			}
			if err := n.refuse(pod); err != nil {
				return err
			}
			waiting = append(waiting, pod)
			refused.Store(new(slices.Clone(waiting)))
		}
	}
	for _, pod := range waiting {
		if err := in.cluster.markRunning(ctx, pod); err != nil {
			return err
		}
	}
	return nil
}

func (in *incident) delayAttachments(ctx context.Context, n *node) error {
	for made, goesOn := 0, true; goesOn; made++ {
		pod := newPod(fmt.Sprint(in.name, "-slow-", n.name, "-", made), n.name, n.claim(refusedPods))
		if err := in.cluster.create(ctx, "pods", pod); err != nil {
			return err
		}
		in.lasts(ctx, attachWait)
		if err := in.cluster.markRunning(ctx, pod); err != nil {
			return err
		}
		goesOn = in.lasts(ctx, turnover-attachWait)
	}
	return nil
}
