// Package reviews finds the apiserver that refuses the kubelet an object.
// It sends a SubjectAccessReview for that object to each apiserver.
package reviews

import (
	"context"
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"sync"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/util/wait"

	"github.com/nodesleuth/nodesleuth/probes/facts"
	"github.com/nodesleuth/nodesleuth/probes/internal/probe"
)

const (
	// requestTimeout is also the longest that a finding waits for the first answers.
	requestTimeout = 10 * time.Second
	// With N apiservers, each is asked again after N times pace, so one review goes out a minute.
	pace = time.Minute
	// refusedPause keeps an agent without the permission from asking often.
	refusedPause = 10 * time.Minute
)

// Probe is safe for concurrent use.
type Probe struct {
	env    *probe.Env
	rounds chan round

	mu        sync.Mutex
	health    facts.Health
	endpoints map[netip.AddrPort]endpoint
	asking    bool
	// answered says that a round has ended since the refusals began.
	answered bool
	// object is what the last round asked about, and early says that the round began before it was due.
	object facts.Object
	early  bool
}

type endpoint struct {
	answer facts.Review
	// due is when it may be asked again.
	due time.Time
}

type round struct {
	object    facts.Object
	began     time.Time
	endpoints []netip.AddrPort
}

// NewProbe returns a Probe that does nothing until Run.
func NewProbe(env *probe.Env) *Probe {
	return &Probe{env: env, rounds: make(chan round, 1), health: facts.Healthy(), endpoints: map[netip.AddrPort]endpoint{}}
}

// Name implements probes.Probe.
func (*Probe) Name() facts.ProbeName { return facts.AccessReviewsProbe }

// Observe fills in Reviews. It needs the kubelet's log, the pods, the mounts and the apiservers' addresses.
func (p *Probe) Observe(snapshot *facts.Snapshot, now time.Time) facts.Health {
	snapshot.Reviews = p.observe(p.env.Targets.Review(snapshot, now), snapshot.APIServers.Endpoints, now)
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.health
}

// observe asks about refused, unless it is zero, and returns what is known so far. It does not block.
func (p *Probe) observe(refused facts.Object, endpoints []netip.AddrPort, now time.Time) facts.Reviews {
	p.mu.Lock()
	defer p.mu.Unlock()
	// An answer is kept until its apiserver is due again, even if the refusals pause.
	idle := refused == facts.Object{}
	maps.DeleteFunc(p.endpoints, func(address netip.AddrPort, e endpoint) bool {
		return !slices.Contains(endpoints, address) || (idle && !now.Before(e.due))
	})
	p.answered = p.answered && len(p.endpoints) > 0
	if !idle && !p.asking {
		p.begin(refused, endpoints, now)
	}
	reviews := facts.Reviews{Pending: p.asking && !p.answered}
	if len(p.endpoints) > 0 {
		for _, address := range endpoints {
			answer := p.endpoints[address].answer
			answer.Endpoint = address
			reviews.Answers = append(reviews.Answers, answer)
		}
	}
	return reviews
}

// begin starts a round. The endpoint that has been due longest goes first, as the budget may not cover all.
func (p *Probe) begin(object facts.Object, endpoints []netip.AddrPort, now time.Time) {
	// If no apiserver lagged for the last object, its refusal may have been a race. Another object then gets a round early.
	early := object != p.object && p.hasVerdict(facts.Linked) && !p.hasVerdict(facts.Unlinked)
	if early {
		for address, e := range p.endpoints {
			p.endpoints[address] = endpoint{due: e.due}
		}
		early = !p.early // Never twice in a row, which keeps to two reviews a minute.
	}
	next := round{object: object, began: now}
	due := now.Add(wait.Jitter(pace*time.Duration(len(endpoints)), 0.2))
	for _, address := range slices.SortedStableFunc(slices.Values(endpoints), func(a, b netip.AddrPort) int {
		return p.endpoints[a].due.Compare(p.endpoints[b].due)
	}) {
		if e := p.endpoints[address]; (early || !now.Before(e.due)) && p.env.API.AllowReview(now) {
			p.endpoints[address] = endpoint{answer: e.answer, due: due}
			next.endpoints = append(next.endpoints, address)
		}
	}
	if p.asking = len(next.endpoints) > 0; p.asking {
		p.object, p.early, p.answered = object, early, p.answered && !early
		p.rounds <- next
	}
}

func (p *Probe) hasVerdict(verdict facts.Verdict) bool {
	return slices.ContainsFunc(slices.Collect(maps.Values(p.endpoints)), func(e endpoint) bool { return e.answer.Verdict == verdict })
}

// Run makes the requests, until ctx ends.
func (p *Probe) Run(ctx context.Context) {
	for {
		select {
		case <-ctx.Done():
			return
		case next := <-p.rounds:
			p.ask(ctx, next)
			p.env.Wake()
		}
	}
}

func (p *Probe) ask(ctx context.Context, r round) {
	verdicts, errs := make([]facts.Verdict, len(r.endpoints)), make([]error, len(r.endpoints))
	var asking sync.WaitGroup
	for i, address := range r.endpoints {
		asking.Go(func() {
			verdicts[i], errs[i] = review(p.env.API.ToEndpoint(ctx, address), p.env.API.Client, p.env.Node.Name, r.object)
		})
	}
	asking.Wait()

	p.mu.Lock()
	defer p.mu.Unlock()
	// Many workers can reach no endpoint, so only a refusal is the probe's failure.
	var refusal error
	for i, address := range r.endpoints {
		e := endpoint{answer: facts.Review{Verdict: verdicts[i], Object: r.object, Asked: r.began}, due: p.endpoints[address].due}
		if apierrors.IsForbidden(errs[i]) {
			refusal = fmt.Errorf("to name a lagging apiserver, the agent needs create on subjectaccessreviews; apply the RBAC in deploy/nodesleuth.yaml: %w", errs[i])
			e.due = time.Now().Add(refusedPause)
		}
		p.endpoints[address] = e
	}
	p.health, p.asking, p.answered = p.health.After(refusal, time.Now()), false, true
}
