package report

import (
	"sync/atomic"
	"time"

	"golang.org/x/time/rate"
)

const (
	// Together these allow 56 requests in 10 minutes. Renewed watches take the rest of 6 a minute.
	budgetBurst  = 32
	budgetRefill = 25 * time.Second
	// For lagMemory after a review, lookups leave lagReserve: an apiserver is in trouble.
	lagMemory  = 5 * time.Minute
	lagReserve = 21
	// urgentReserve is for the start of the Node's Event, and a patch of the conditions.
	urgentReserve = 2
)

// reserves are what each priority leaves to those before it. The first gap covers
// the rest of a pod's Event, a patch of the conditions, and the start of the Node's Event.
var reserves = [...]int{nodeNews: 0, podNews: 4, workloadNews: 7, upkeep: 10}

// Budget bounds the requests for Events, reviews and lookups together, so that an
// incident on every node adds little load to an apiserver. A patch of the conditions
// counts against it, but never waits for it. It is safe for concurrent use.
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

// AllowUrgentLookup goes before the Events on pods. Those of the last incident would otherwise keep the next one's cause from being found.
func (b Budget) AllowUrgentLookup(now time.Time) bool {
	return b.limiter.TokensAt(now) >= 1+urgentReserve && b.limiter.AllowN(now, 1)
}

// AllowReview is like AllowLookup, but ranks with the Events on pods: lookups cannot starve it.
func (b Budget) AllowReview(now time.Time) bool {
	b.reviewed.Store(now.Unix())
	return b.affords(podNews, now) && b.limiter.AllowN(now, 1)
}

func (b Budget) affords(p priority, now time.Time) bool {
	return b.limiter.TokensAt(now) >= float64(1+reserves[p])
}

// charge goes into debt if need be, so that a write that has begun can finish.
func (b Budget) charge(now time.Time) { b.limiter.ReserveN(now, 1) }

// count is for a patch of the conditions that has landed. It makes no debt: nothing bounds how many there are.
func (b Budget) count(now time.Time) { b.limiter.AllowN(now, 1) }
