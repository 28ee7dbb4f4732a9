package e2e

import (
	"fmt"
	"slices"
	"testing"
)

// soakSample is what all of an agent's processes hold at one time. Goroutines are those of the main process.
type soakSample struct{ memoryKiB, descriptors, goroutines, threads, processes int }

// soakGauges say how far the baseline of each figure may rise.
var soakGauges = []struct {
	name      string
	tolerance int
	of        func(soakSample) int
}{
	{"memory (KiB)", 2048, func(s soakSample) int { return s.memoryKiB }},
	{"descriptors", 2, func(s soakSample) int { return s.descriptors }},
	{"goroutines", 2, func(s soakSample) int { return s.goroutines }},
	// Go keeps every thread that it has once needed.
	{"threads", 6, func(s soakSample) int { return s.threads }},
	{"processes", 0, func(s soakSample) int { return s.processes }},
}

// soakTrend has a figure's baseline in each fifth of a run.
type soakTrend struct {
	name      string
	floors    [5]int
	peak      int
	tolerance int
}

// growth leaves out the first fifth, in which the agent warms up.
func (t soakTrend) growth() int { return t.floors[4] - t.floors[1] }

func (t soakTrend) isFlat() bool { return t.growth() <= t.tolerance }

// soakTrends uses the lower quartile as the baseline. A leak raises it, while an incident or uncollected garbage does not.
func soakTrends(samples []soakSample) ([]soakTrend, error) {
	const fewest = 20
	if len(samples) < fewest {
		return nil, fmt.Errorf("a trend takes %d samples, and there are only %d", fewest, len(samples))
	}
	var trends []soakTrend
	for _, gauge := range soakGauges {
		var values []int
		for _, sample := range samples {
			values = append(values, gauge.of(sample))
		}
		trend := soakTrend{name: gauge.name, peak: slices.Max(values), tolerance: gauge.tolerance}
		for i := range trend.floors {
			fifth := slices.Sorted(slices.Values(values[i*len(values)/5 : (i+1)*len(values)/5]))
			trend.floors[i] = fifth[len(fifth)/4]
		}
		trends = append(trends, trend)
	}
	return trends, nil
}

func TestTheSoakTellsALeakFromABurst(t *testing.T) {
	const samples, perMinute = 180, 6
	for _, c := range []struct {
		name   string
		change func(i int, s *soakSample)
		want   []string
	}{
		{name: "warming up", change: func(i int, s *soakSample) { s.memoryKiB += 200 * min(i, 5*perMinute) }},
		{name: "garbage", change: func(i int, s *soakSample) { s.memoryKiB += i % 12 * 1000 }},
		{name: "an incident in the last three minutes", change: func(i int, s *soakSample) {
			if i >= samples-3*perMinute {
				*s = soakSample{50000, 90, 90, 90, 3}
			}
		}},
		{"150 KiB a minute, under garbage", func(i int, s *soakSample) { s.memoryKiB += i*150/perMinute + i%12*1000 }, []string{"memory (KiB)"}},
		{"a descriptor every five minutes", func(i int, s *soakSample) { s.descriptors += i / (5 * perMinute) }, []string{"descriptors"}},
		{"a goroutine every five minutes", func(i int, s *soakSample) { s.goroutines += i / (5 * perMinute) }, []string{"goroutines"}},
		{"a child that stays", func(i int, s *soakSample) { s.processes += i / (20 * perMinute) }, []string{"processes"}},
	} {
		run := slices.Repeat([]soakSample{{15000, 30, 40, 15, 2}}, samples)
		for i := range run {
			c.change(i, &run[i])
		}
		trends, err := soakTrends(run)
		var got []string
		for _, trend := range trends {
			if !trend.isFlat() {
				got = append(got, trend.name)
			}
		}
		if err != nil || !slices.Equal(got, c.want) {
			t.Errorf("%s: %q grew, want %q; error: %v", c.name, got, c.want, err)
		}
	}
	if _, err := soakTrends(make([]soakSample, 3)); err == nil {
		t.Error("three samples made a trend")
	}
}
