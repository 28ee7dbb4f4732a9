package report

import (
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/nodesleuth/nodesleuth/probes/retry"
)

const (
	minBackoff = 2 * time.Second
	maxBackoff = 15 * time.Second
	// maxThrottled replaces maxBackoff after a 429, which asks for less load.
	maxThrottled = 30 * time.Second
)

// pause holds back one kind of request after an error. The zero value holds back nothing.
type pause struct {
	until time.Time
	// failing says that the last request failed. The backoffs are valid only then.
	failing           bool
	failed, throttled retry.Backoff
}

// noteOutcome ends the pause if err is nil, and otherwise starts a longer one.
func (p *pause) noteOutcome(err error, now time.Time) {
	if err == nil {
		*p = pause{}
		return
	}
	if !p.failing {
		*p = pause{failing: true, failed: retry.NewBackoff(minBackoff, maxBackoff), throttled: retry.NewBackoff(minBackoff, maxThrottled)}
	}
	backoff := &p.failed
	if apierrors.IsTooManyRequests(err) {
		backoff = &p.throttled
	}
	p.until = now.Add(backoff.Next(err))
}
