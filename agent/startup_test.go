package agent

import (
	"context"
	"testing"
	"testing/synctest"
	"time"
)

func TestLastAtLeast(t *testing.T) {
	for stopAfter, want := range map[time.Duration]time.Duration{time.Second: minPodRun, time.Minute: time.Minute} {
		synctest.Test(t, func(t *testing.T) {
			began := time.Now()
			parent, cancel := context.WithTimeout(t.Context(), stopAfter)
			defer cancel()
			ctx, stop := lastAtLeast(parent, minPodRun)
			defer stop()
			if <-ctx.Done(); time.Since(began) != want {
				t.Errorf("a stop after %s took effect after %s", stopAfter, time.Since(began))
			}
		})
	}
}
