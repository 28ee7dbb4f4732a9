package retry

import (
	"errors"
	"testing"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
)

func TestThePauseGrowsHeedsTheServerAndEnds(t *testing.T) {
	backoff, refused := NewBackoff(2*time.Second, 10*time.Second), apierrors.NewTooManyRequests("", 1)
	for i, step := range []struct {
		err   error
		least time.Duration
	}{
		{refused, 2 * time.Second},
		{refused, 4 * time.Second},
		{refused, 8 * time.Second},
		{refused, 10 * time.Second},
		{apierrors.NewTooManyRequests("", 60), time.Minute},
		{nil, 0},
		{refused, 2 * time.Second},
		{errors.New("no route"), 0},
	} {
		if got := backoff.IfThrottled(step.err); got < step.least || got > step.least*3/2 {
			t.Errorf("step %d: got %v, want %v and up to half as much again", i, got, step.least)
		}
	}
}
