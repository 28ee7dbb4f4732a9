// Package throttle keeps a probe away from an apiserver that has answered 429.
//
// Each probe backs off by itself, since an apiserver may refuse one resource
// and serve the rest. Its requests need MaxRetries(0): client-go would repeat
// each ten times, as often as once a second.
package throttle

import (
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/util/wait"
)

// Backoff doubles from Min to Max while the refusals last. It is not safe for concurrent use.
type Backoff struct {
	Min, Max time.Duration
	delay    time.Duration
}

// After takes the outcome of each request, and returns how long to stay away. That is 0 unless it was a 429,
// and otherwise no less than its Retry-After. Up to half is added, so that a fleet does not return all at once.
func (b *Backoff) After(err error) time.Duration {
	if !apierrors.IsTooManyRequests(err) {
		b.delay = 0
		return 0
	}
	b.delay = min(max(2*b.delay, b.Min), b.Max)
	asked, _ := apierrors.SuggestsClientDelay(err)
	return wait.Jitter(max(b.delay, time.Duration(asked)*time.Second), 0.5)
}
