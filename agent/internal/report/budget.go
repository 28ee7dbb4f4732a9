package report

import (
	"sync/atomic"
	"time"

	"golang.org/x/time/rate"
)

const (
	budgetBurst  = 36
	budgetRefill = 20 * time.Second
	// budgetReserve is what each priority leaves to the one before it.
	budgetReserve = 4
	// For lagMemory after a review, lookups leave lagReserve: an apiserver is in trouble.
	lagMemory  = 5 * time.Minute
	lagReserve = 24
)

// Budget bounds the requests for Events, reviews and lookups together, so that an
// incident on every node adds little load to an apiserver. Conditions are
// outside it. It is safe for concurrent use.
type Budget struct {
	limiter *rate.Limiter
	// reviewed is the Unix time of the last review.
	reviewed *atomic.Int64
}

// NewBudget returns a full Budget.
func NewBudget() Budget {
	return Budget{rate.NewLimiter(rate.Every(budgetRefill), budgetBurst), new(atomic.Int64)}
}

// AllowLookup takes one request from the budget, if that leaves enough for Events.
func (b Budget) AllowLookup(now time.Time) bool {
	if now.Sub(time.Unix(b.reviewed.Load(), 0)) < lagMemory && b.limiter.TokensAt(now) < 1+lagReserve {
		return false
	}
	return b.affords(upkeep, now) && b.limiter.AllowN(now, 1)
}

// AllowReview is like AllowLookup, but ranks with the Events on pods: lookups cannot starve it.
func (b Budget) AllowReview(now time.Time) bool {
	b.reviewed.Store(now.Unix())
	return b.affords(podNews, now) && b.limiter.AllowN(now, 1)
}

func (b Budget) affords(p priority, now time.Time) bool {
	return b.limiter.TokensAt(now) >= float64(1+budgetReserve*p)
}

// charge goes into debt if need be, so that a write that has begun can finish.
func (b Budget) charge(now time.Time) { b.limiter.ReserveN(now, 1) }
