package probes

import (
	"testing"
	"testing/synctest"
	"time"

	"go.uber.org/zap"
)

type fakeSampler struct {
	fakeProbe
	newsFrom time.Time
}

func (p *fakeSampler) HasNews(now time.Time) bool { return !now.Before(p.newsFrom) }

func TestWaitEndsWithNewsOrAtTheDeadline(t *testing.T) {
	const never, deadline = time.Hour, 30 * time.Second
	for name, test := range map[string]struct {
		sampled, woken, want time.Duration
		samples              int
	}{
		"nothing happens":     {never, never, deadline, 5},
		"a sample finds news": {11 * time.Second, never, 3 * SamplePeriod, 2},
		"a probe wakes it":    {never, 6 * time.Second, 6 * time.Second, 1},
	} {
		synctest.Test(t, func(t *testing.T) {
			set, began, samples := newSet(t, Config{Log: zap.NewNop()}), time.Now(), 0
			set.all = []Probe{&fakeSampler{newsFrom: began.Add(test.sampled)}}
			defer time.AfterFunc(test.woken, set.Wake).Stop()
			news := set.Wait(t.Context(), began.Add(deadline), func(time.Time) { samples++ })
			if took := time.Since(began); took != test.want || news != (test.want != deadline) || samples != test.samples {
				t.Errorf("%s: news %t after %v and %d quiet samples", name, news, took, samples)
			}
		})
	}
}
