// Package lease watches a node's Lease, but only while the kubelet's heartbeat may be failing.
//
// The kubelet logs a heartbeat that fails, and never one that succeeds. The
// Lease shows both that the failure is real and that it has ended, for one request.
package lease

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"

	"github.com/nodesleuth/nodesleuth/probes/facts"
	"github.com/nodesleuth/nodesleuth/probes/internal/node/kubelet"
	"github.com/nodesleuth/nodesleuth/probes/internal/objectwatch"
	"github.com/nodesleuth/nodesleuth/probes/internal/probe"
	"github.com/nodesleuth/nodesleuth/probes/retry"
)

const (
	maxRenewals = 16
	// firstEventWait is how long a watch may take to give the Lease as it stands.
	firstEventWait               = 10 * time.Second
	minRetryDelay, maxRetryDelay = 5 * time.Second, time.Minute
)

type state struct {
	facts.Lease
	Health facts.Health
}

// Probe reads the Lease and the kubelet's certificate while the kubelet logs failed heartbeats, and the Lease alone while it is absent or idle.
type Probe struct {
	env     *probe.Env
	kubelet *kubelet.Finder
	begin   chan struct{}

	mu sync.Mutex
	// end stops the latest watch. It is nil before the first.
	end    context.CancelFunc
	wanted bool
	lease  state
}

// NewProbe returns a Probe that does nothing until Run.
func NewProbe(env *probe.Env, finder *kubelet.Finder) *Probe {
	return &Probe{env: env, kubelet: finder, begin: make(chan struct{}, 1)}
}

// Name implements probes.Probe.
func (*Probe) Name() facts.ProbeName { return facts.NodeLeaseProbe }

// Observe fills in Access. It needs the kubelet's log.
func (p *Probe) Observe(snapshot *facts.Snapshot, now time.Time) facts.Health {
	failing := len(snapshot.HeartbeatFailures(now)) > 0
	current := p.observe(failing || (snapshot.NoAPI.Cause == "" && snapshot.Kubelet.MayMissHeartbeats(now)))
	if snapshot.Access.Lease = current.Lease; failing {
		snapshot.Access.Certificate = p.kubelet.Credentials(p.kubelet.Last()).Client
	}
	return current.Health.OrIdle()
}

// observe starts or ends the watch. The state is zero until the apiserver answers, and while the Lease is not wanted.
func (p *Probe) observe(wanted bool) state {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.wanted = wanted; wanted {
		probe.Signal(p.begin)
	} else if p.lease = (state{}); p.end != nil {
		p.end()
	}
	return p.lease
}

// Run blocks until ctx ends.
func (p *Probe) Run(ctx context.Context) {
	for {
		select {
		case <-ctx.Done():
			return
		case <-p.begin:
		}
		watching, end := context.WithCancel(ctx)
		p.mu.Lock()
		if p.end = end; !p.wanted {
			end()
		}
		p.mu.Unlock()
		p.watch(watching)
	}
}

// leaseObject is the part of a Lease that the probe reads.
type leaseObject struct {
	Spec struct {
		LeaseDurationSeconds int
		RenewTime            metav1.MicroTime
	}
}

// watch blocks until ctx ends.
func (p *Probe) watch(ctx context.Context) {
	update := func(change func(*state)) {
		p.mu.Lock()
		defer p.mu.Unlock()
		if ctx.Err() == nil {
			change(&p.lease)
		}
	}
	backoff := retry.NewBackoff(minRetryDelay, maxRetryDelay)
	objectwatch.Watch[leaseObject]{
		Request: func(context.Context) (*rest.Request, error) {
			return p.env.API.Client.Get().AbsPath("/apis/coordination.k8s.io/v1/namespaces", corev1.NamespaceNodeLease, "leases"), nil
		},
		Name: p.env.Node.Name, FirstEventTimeout: firstEventWait, Backoff: backoff, Throttled: backoff,
		Changed: func(object *leaseObject) { update(func(l *state) { recordRenewal(l, object) }) },
		Ended:   func(err error) { update(func(l *state) { recordEnd(l, err) }) },
	}.Run(ctx)
}

func recordRenewal(l *state, object *leaseObject) {
	if object == nil {
		l.Health = l.Health.After(errors.New("the node's Lease has been deleted"), time.Now())
		return
	}
	l.Health, l.Duration = facts.Healthy(), time.Duration(object.Spec.LeaseDurationSeconds)*time.Second
	if renewed := object.Spec.RenewTime.Time; !slices.ContainsFunc(l.Renewals, renewed.Equal) {
		l.Renewals = slices.Concat(l.Renewals[max(0, len(l.Renewals)+1-maxRenewals):], []time.Time{renewed})
	}
}

func recordEnd(l *state, err error) {
	if apierrors.IsForbidden(err) {
		err = fmt.Errorf("the agent needs watch on leases in %s; apply the RBAC in deploy/nodesleuth.yaml: %w", corev1.NamespaceNodeLease, err)
	}
	if l.Health = l.Health.After(err, time.Now()); err == nil {
		l.Health = facts.Health{} // Renewals go unseen until the next watch.
	}
}
