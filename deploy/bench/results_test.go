//go:build linux

package main

import (
	"strings"
	"testing"
	"time"
)

func justMet() results {
	return results{
		ours:  footprint{idle{pss: 30e6, millicores: 1.5}, 6 * time.Microsecond},
		peer:  &footprint{idle{pss: 40e6, millicores: 1}, 20 * time.Microsecond},
		flood: flood{peak: 99, limit: 100, event: eventDue, condition: conditionDue},
	}
}

func TestEachGoalCanBeMissed(t *testing.T) {
	if r := justMet(); r.missed() {
		t.Fatalf("figures at the goals miss them:\n%s", r.table())
	}
	for name, worsen := range map[string]func(*results){
		"memory":         func(r *results) { r.ours.pss++ },
		"line":           func(r *results) { r.ours.perLine++ },
		"idle CPU":       func(r *results) { r.ours.millicores += 0.01 },
		"at the limit":   func(r *results) { r.flood.peak++ },
		"killed":         func(r *results) { r.flood.died = true },
		"late Event":     func(r *results) { r.flood.event++ },
		"no Event":       func(r *results) { r.flood.event = 0 },
		"late condition": func(r *results) { r.flood.condition++ },
	} {
		r := justMet()
		if worsen(&r); !r.missed() || strings.Count(r.table(), string(miss)) != 1 {
			t.Errorf("%s: want one miss in\n%s", name, r.table())
		}
	}
}

func TestWithoutAPeer(t *testing.T) {
	r := justMet()
	r.peer = nil
	if table := r.table(); r.missed() || strings.Count(table, string(met)+"\n") != 3 || !strings.Contains(table, "no peer") {
		t.Errorf("got\n%s", table)
	}
}

func TestEachTimeCanBeMissed(t *testing.T) {
	justInTime := func() latencies {
		timed := func(due, took time.Duration) latency {
			return latency{incident: incident{reason: "Right", due: due}, ours: took, got: "Right"}
		}
		return latencies{timed(plainDue, time.Second), timed(plainDue, medianDue), timed(eventDue, eventDue)}
	}
	if all := justInTime(); all.missed() {
		t.Fatalf("times at the goals miss them:\n%s", all.table())
	}
	for name, worsen := range map[string]func(latencies){
		"late":           func(all latencies) { all[2].ours++ },
		"never":          func(all latencies) { all[2].ours, all[2].got = 0, "" },
		"another reason": func(all latencies) { all[0].got = "Wrong" },
		"the median":     func(all latencies) { all[1].ours++ },
	} {
		all := justInTime()
		if worsen(all); !all.missed() || strings.Count(all.table(), string(miss)) != 1 {
			t.Errorf("%s: want one miss in\n%s", name, all.table())
		}
	}
}
