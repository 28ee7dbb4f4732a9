package probes

import (
	"context"
	"time"

	"github.com/nodesleuth/nodesleuth/probes/internal/probe"
)

// SamplePeriod is the longest that trouble can go unnoticed if nothing announces it.
const SamplePeriod = 5 * time.Second

// Wake ends the Wait that is under way, or else the next. It does not block.
func (s *Set) Wake() { probe.Signal(s.changed) }

// Wait blocks until a probe has news, the deadline comes or ctx ends. It reports whether there is news.
// It calls unchanged after each sample that finds none.
func (s *Set) Wait(ctx context.Context, deadline time.Time, unchanged func(now time.Time)) bool {
	for {
		left := time.Until(deadline)
		select {
		case <-ctx.Done():
			return false
		case <-s.changed:
			return true
		case now := <-time.After(min(left, SamplePeriod)):
			if left <= SamplePeriod {
				return s.isAwake()
			} else if s.hasNews(now) {
				return true
			}
			unchanged(now)
		}
	}
}

// isAwake takes a pending Wake, since the snapshot that follows serves it too.
func (s *Set) isAwake() bool {
	select {
	case <-s.changed:
		return true
	default:
		return false
	}
}

func (s *Set) hasNews(now time.Time) bool {
	for _, p := range s.all {
		if sampler, ok := p.(Sampler); ok && !s.env.IsOff(p.Name()) && sampler.HasNews(now) {
			return true
		}
	}
	return false
}
