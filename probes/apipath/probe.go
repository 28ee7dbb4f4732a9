// Package apipath watches the kubelet's route to the apiserver.
//
// The eBPF tracer says when traffic on that route goes unanswered, and a fresh
// dial then says whether the route is down. A healthy route is dialled once.
package apipath

import (
	"context"
	"slices"
	"sync"
	"time"

	"go.uber.org/zap"

	"github.com/nodesleuth/nodesleuth/probes/facts"
)

const (
	// checkPeriod is how often the kubelet's address is looked at, and a broken route is dialled.
	checkPeriod = 5 * time.Second
	// minDialGap bounds the dials that a lossy route can set off.
	minDialGap = 2 * time.Second
)

// Config connects the probe to its surroundings.
type Config struct {
	// ProcDir is the host's /proc.
	ProcDir string
	// Server returns the kubelet's HOST:PORT, or why it is not known.
	Server func() (string, error)
	// Changed is called, and must not block, when a dial's outcome differs from the last.
	Changed func()
}

// Probe is safe for concurrent use.
type Probe struct {
	config  Config
	log     *zap.Logger
	suspect chan struct{}

	mu      sync.Mutex
	state   facts.APIPath
	sockets sockets
}

// NewProbe returns a Probe that does nothing until Run.
func NewProbe(config Config, log *zap.Logger) *Probe {
	return &Probe{config: config, log: log, suspect: make(chan struct{}, 1)}
}

// Suspect asks for a fresh dial, on evidence from elsewhere. It does not block.
func (p *Probe) Suspect() {
	select {
	case p.suspect <- struct{}{}:
	default: // One is already due.
	}
}

// Observe returns the state of the route. It is warming up until the first dial ends.
func (p *Probe) Observe(now time.Time) facts.APIPath {
	p.mu.Lock()
	defer p.mu.Unlock()
	state := p.state
	state.Sockets = p.sockets.recent(now)
	return state
}

func (p *Probe) update(change func(*facts.APIPath)) {
	p.mu.Lock()
	defer p.mu.Unlock()
	change(&p.state)
}

// Run blocks until ctx ends. If the tracer cannot load, dials go on without it.
func (p *Probe) Run(ctx context.Context) {
	tracing := p.startTracing()
	defer tracing.stop()

	ticker := time.NewTicker(checkPeriod)
	defer ticker.Stop()
	var route route
	for due := true; ; {
		before := route.addresses
		err := route.refresh(ctx, p.config.Server)
		if !slices.Equal(before, route.addresses) {
			tracing.follow(route.addresses)
			due = true
		}
		if err != nil {
			p.update(func(s *facts.APIPath) { s.Health, s.Dials = s.Health.After(err, time.Now()), nil })
		} else if due {
			due = p.dial(ctx, route)
		}
		tracing.logDrops()

		select {
		case <-ctx.Done():
			return
		case <-time.After(minDialGap):
		}
		select {
		case <-ctx.Done():
			return
		case <-p.suspect:
			due = true
		case <-ticker.C:
		}
	}
}

// dial records a round of dials, and reports whether the route is down.
func (p *Probe) dial(ctx context.Context, route route) (down bool) {
	dials := dialAll(ctx, route.addresses)
	if ctx.Err() != nil {
		return false
	}
	var changed bool
	p.update(func(s *facts.APIPath) {
		for i, dial := range dials {
			for _, before := range s.Dials {
				if before.Address == dial.Address && before.Outcome == dial.Outcome {
					dials[i].Since = before.Since
				}
			}
		}
		if isDown(s.Dials) && !isDown(dials) {
			s.Recovered = time.Now()
		}
		changed = !slices.Equal(s.Dials, dials)
		s.Health, s.Server, s.Dials = facts.Healthy(), route.server, dials
	})
	if changed {
		p.config.Changed()
	}
	return isDown(dials)
}

func isDown(dials []facts.Dial) bool {
	return len(dials) > 0 && !slices.ContainsFunc(dials, func(d facts.Dial) bool { return d.Outcome == facts.DialConnected })
}
