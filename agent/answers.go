package agent

import (
	"context"
	"errors"
	"sync"
	"time"

	"golang.org/x/time/rate"

	"github.com/nodesleuth/nodesleuth/agent/api"
	"github.com/nodesleuth/nodesleuth/agent/internal/history"
	"github.com/nodesleuth/nodesleuth/agent/signing"
	"github.com/nodesleuth/nodesleuth/probes"
)

// refreshTimeout is far longer than a pass takes, unless an apiserver holds it up.
const refreshTimeout = 2 * time.Second

var errStarting = errors.New("the agent is still starting; ask again")

// answers serves the requests to the state port. The loop never waits for one.
type answers struct {
	probes  *probes.Set
	options Options
	key     *signing.Key
	history *history.Store
	// searching is full while a search runs.
	searching chan struct{}
	searches  *rate.Limiter
	// bundling is full while a bundle is made.
	bundling           chan struct{}
	bundles, histories *rate.Limiter

	mu     sync.Mutex
	latest api.Pass
	// replaced is closed when latest is replaced.
	replaced chan struct{}
}

func newAnswers(set *probes.Set, options Options) *answers {
	return &answers{
		probes: set, options: options, key: signing.NewKey(set.Node().Name), replaced: make(chan struct{}),
		searching: make(chan struct{}, 1), searches: rate.NewLimiter(rate.Every(searchGap), searchBurst),
		bundling: make(chan struct{}, 1), bundles: rate.NewLimiter(rate.Every(bundleGap), bundleBurst), histories: rate.NewLimiter(rate.Every(historyGap), historyBurst),
	}
}

// Sign shows the plugin that an answer is this agent's.
func (a *answers) Sign(exchange signing.Exchange) string { return a.key.SignExchange(exchange) }

func (a *answers) publish(pass api.Pass) {
	a.mu.Lock()
	defer a.mu.Unlock()
	close(a.replaced)
	a.latest, a.replaced = pass, make(chan struct{})
}

// passAfter waits for a pass that began after a time. If ctx ends first, it returns the latest, which may be zero, and false.
func (a *answers) passAfter(ctx context.Context, after time.Time) (api.Pass, bool) {
	for {
		a.mu.Lock()
		latest, replaced := a.latest, a.replaced
		a.mu.Unlock()
		if latest.Time.After(after) {
			return latest, true
		}
		select {
		case <-replaced:
		case <-ctx.Done():
			return latest, false
		}
	}
}

// Node implements serve.Source.
func (a *answers) Node(ctx context.Context) (api.Node, error) {
	pass, err := a.recentPass(ctx)
	if err != nil {
		return api.Node{}, err
	}
	return pass.Node(), nil
}

// recentPass returns the latest if the loop is held up.
func (a *answers) recentPass(ctx context.Context) (api.Pass, error) {
	latest, ok := a.passAfter(ctx, time.Time{})
	if !ok {
		return latest, errStarting
	}
	if time.Since(latest.Time) > watchful.most {
		ctx, cancel := context.WithTimeout(ctx, refreshTimeout)
		defer cancel()
		a.probes.Wake()
		latest, _ = a.passAfter(ctx, latest.Time)
	}
	return latest, nil
}
