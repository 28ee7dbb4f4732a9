package report

import (
	"maps"
	"time"

	"golang.org/x/time/rate"

	"github.com/nodesleuth/nodesleuth/agent/diagnose"
	"github.com/nodesleuth/nodesleuth/agent/internal/episode"
)

var (
	// strainedLimits allow 47 requests in 10 minutes. Watches and lookups take the rest of 6 a minute.
	strainedLimits = limits{burst: 24, refill: 26 * time.Second, floor: 7, headroom: 3, quietPods: 2, quietRefill: 3 * time.Minute}
	// causeLimits have room for a Warning on every pod of a full node.
	causeLimits    = limits{burst: 120, refill: 6 * time.Second, headroom: 40, quietPods: 10, quietRefill: time.Minute}
	workloadLimits = limits{burst: 32, refill: 20 * time.Second, headroom: 5, quietPods: 10, quietRefill: time.Minute}
)

const (
	// podGap is how many tokens the Events on pods leave for the Node's Events and for reviews.
	podGap = 2
	// reserveShares is how many namespaces can take their whole share of a pool's reserve.
	reserveShares = 3
	// strainMemory is how long the tight limit still applies after the last evidence of trouble at the apiserver.
	strainMemory = 30 * time.Second

	lookupBurst, lookupRefill = 20, 25 * time.Second
)

// limits size a pool.
type limits struct {
	burst  int
	refill time.Duration
	// floor is how many tokens are kept for the requests that never wait, so that they too stay within the limit.
	floor int
	// headroom is how many tokens a busy namespace's renewals and Resolved Events leave for first Warnings.
	headroom int
	// A namespace is quiet while at most quietPods of its pods wait for an Event.
	// Its share of the reserve is as many Warnings, and one more every quietRefill.
	quietPods   int
	quietRefill time.Duration
}

// pool is a token bucket, with a reserve for quiet namespaces that lasts when the bucket is empty.
type pool struct {
	limits
	bucket, reserve *rate.Limiter
	// shares holds only the namespaces that have lately drawn on the reserve.
	shares map[string]*rate.Limiter
}

func newPool(l limits) *pool {
	return &pool{
		limits:  l,
		bucket:  rate.NewLimiter(rate.Every(l.refill), l.burst),
		reserve: rate.NewLimiter(rate.Every(l.quietRefill/reserveShares), l.quietPods*reserveShares),
		shares:  map[string]*rate.Limiter{},
	}
}

// has reports whether a request would leave spare tokens above the floor.
func (p *pool) has(spare int, now time.Time) bool {
	return p.bucket.TokensAt(now) >= float64(1+p.floor+spare)
}

// charge takes a token if there is one. The bucket never goes below zero, as that would delay later Warnings.
func (p *pool) charge(now time.Time) { p.bucket.AllowN(now, 1) }

func (p *pool) hasReserveFor(namespace string, now time.Time) bool {
	share, drawn := p.shares[namespace]
	return p.reserve.TokensAt(now) >= 1 && (!drawn || share.TokensAt(now) >= 1)
}

func (p *pool) drawReserve(namespace string, now time.Time) {
	maps.DeleteFunc(p.shares, func(_ string, share *rate.Limiter) bool { return share.TokensAt(now) >= float64(p.quietPods) })
	if p.shares[namespace] == nil {
		p.shares[namespace] = rate.NewLimiter(rate.Every(p.quietRefill), p.quietPods)
	}
	p.shares[namespace].AllowN(now, 1)
	p.reserve.AllowN(now, 1)
}

// Budget bounds the requests for Events and reviews. It is tight while something points at the apiserver,
// so that an incident on every node adds little load. Only its exported methods are safe for concurrent use.
type Budget struct {
	// While the apiserver is in trouble, everything draws on strained. Otherwise the findings that give Events
	// on pods only draw on workloads, so that they take nothing from the other causes.
	strained, causes, workloads *pool
	strainedUntil               *time.Time
	lookups                     *rate.Limiter
}

// NewBudget returns a full Budget.
func NewBudget() Budget {
	return Budget{newPool(strainedLimits), newPool(causeLimits), newPool(workloadLimits), new(time.Time), rate.NewLimiter(rate.Every(lookupRefill), lookupBurst)}
}

// AllowReview takes one request from the budget, if it has one. Reviews go before the Events on pods.
func (b Budget) AllowReview(now time.Time) bool {
	return b.strained.has(0, now) && b.strained.bucket.AllowN(now, 1)
}

// AllowLookup is like AllowReview, for a read of the Node's readiness. Events take nothing from these.
func (b Budget) AllowLookup(now time.Time) bool { return b.lookups.AllowN(now, 1) }

// strain records trouble at the apiserver that lasts until the given time.
func (b Budget) strain(until time.Time) {
	if until = until.Add(strainMemory); until.After(*b.strainedUntil) {
		*b.strainedUntil = until
	}
}

// poolFor keeps the Events about the apiserver's own trouble within the tight limit, even after that trouble has ended.
func (b Budget) poolFor(event episode.Event, now time.Time) *pool {
	switch finding := event.Episode.Finding(); {
	case now.Before(*b.strainedUntil) || pointsAtAPIServer(finding):
		return b.strained
	case finding.PodsOnly():
		return b.workloads
	default:
		return b.causes
	}
}

// count records a request that did not wait for the budget. Only the tight limit counts it.
func (b Budget) count(now time.Time) {
	if now.Before(*b.strainedUntil) {
		b.strained.charge(now)
	}
}

func pointsAtAPIServer(f diagnose.Finding) bool {
	return f.Owner == diagnose.OwnerControlPlane || (!f.PodsOnly() && !f.EventsOnly && f.Entry().CutsOffKubelet)
}
