package agent

import (
	"context"
	"errors"
	"sync"
	"time"

	"golang.org/x/time/rate"

	"github.com/nodesleuth/nodesleuth/agent/api"
	"github.com/nodesleuth/nodesleuth/agent/signing"
)

var errStarting = errors.New("the agent is still starting; ask again")

// answers is what the agent tells those who ask. The loop never waits for them.
type answers struct {
	probes *probes
	key    *signing.Key
	// searching is full while a search runs.
	searching chan struct{}
	searches  *rate.Limiter

	mu     sync.Mutex
	latest look
	// news is closed when latest is replaced.
	news chan struct{}
}

func newAnswers(p *probes) *answers {
	return &answers{
		probes: p, key: signing.NewKey(p.node.Name), news: make(chan struct{}),
		searching: make(chan struct{}, 1), searches: rate.NewLimiter(rate.Every(searchGap), searchBurst),
	}
}

// Sign shows the plugin that an answer is this agent's.
func (a *answers) Sign(exchange signing.Exchange) string { return a.key.SignExchange(exchange) }

func (a *answers) publish(l look) {
	a.mu.Lock()
	defer a.mu.Unlock()
	close(a.news)
	a.latest, a.news = l, make(chan struct{})
}

// lookAfter waits for a look that began after a time. If ctx ends first, it returns the latest, which may be zero, and false.
func (a *answers) lookAfter(ctx context.Context, after time.Time) (look, bool) {
	for {
		a.mu.Lock()
		latest, news := a.latest, a.news
		a.mu.Unlock()
		if latest.at.After(after) {
			return latest, true
		}
		select {
		case <-news:
		case <-ctx.Done():
			return latest, false
		}
	}
}

// Node gives the loop's latest look.
func (a *answers) Node(ctx context.Context) (api.Node, error) {
	latest, ok := a.lookAfter(ctx, time.Time{})
	if !ok {
		return api.Node{}, errStarting
	}
	return latest.spelledOut(), nil
}
