// Package retry spaces out the requests to an apiserver that fails or answers 429.
//
// Each kind of request has its own Backoff, since an apiserver may refuse one resource and serve
// the rest. The requests need MaxRetries(0), or client-go repeats each ten times, once a second.
package retry

import (
	"context"
	"math"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/util/wait"
)

// Doubling returns a wait.Backoff without jitter that doubles from first to longest, and stays there.
func Doubling(first, longest time.Duration) wait.Backoff {
	return wait.Backoff{Duration: first, Factor: 2, Cap: longest, Steps: math.MaxInt}
}

// Backoff is a wait.Backoff that also obeys Retry-After. It is not safe for concurrent use.
type Backoff struct{ initial, current wait.Backoff }

// NewBackoff returns a Backoff that doubles from first to longest.
func NewBackoff(first, longest time.Duration) Backoff {
	return Backoff{Doubling(first, longest), Doubling(first, longest)}
}

// Reset makes the next pause the first again.
func (b *Backoff) Reset() { b.current = b.initial }

// Next returns the next pause, or the error's Retry-After if that is longer.
// It adds up to half at random, so that a fleet does not return all at once.
func (b *Backoff) Next(err error) time.Duration {
	seconds, _ := apierrors.SuggestsClientDelay(err)
	return wait.Jitter(max(b.current.Step(), time.Duration(seconds)*time.Second), 0.5)
}

// IfThrottled is Next for a 429. For any other outcome, it resets the Backoff and returns 0.
func (b *Backoff) IfThrottled(err error) time.Duration {
	if !apierrors.IsTooManyRequests(err) {
		b.Reset()
		return 0
	}
	return b.Next(err)
}

// Sleep waits for the duration, and reports false if ctx ends first.
func Sleep(ctx context.Context, duration time.Duration) bool {
	select {
	case <-ctx.Done():
		return false
	case <-time.After(duration):
		return true
	}
}
