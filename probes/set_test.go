package probes

import (
	"context"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"go.uber.org/zap"
	"go.uber.org/zap/zaptest/observer"

	"github.com/nodesleuth/nodesleuth/probes/facts"
)

// newSet returns the real table, for an empty host.
func newSet(t *testing.T, config Config) *Set {
	t.Helper()
	config.HostRoot = t.TempDir()
	if err := os.Mkdir(filepath.Join(config.HostRoot, "proc"), 0o755); err != nil {
		t.Fatal(err)
	}
	if err := os.WriteFile(filepath.Join(config.HostRoot, "proc/stat"), []byte("btime 1000\n"), 0o644); err != nil {
		t.Fatal(err)
	}
	set, err := NewSet(config)
	if err != nil {
		t.Fatal(err)
	}
	return set
}

func TestTheTableHasEachNameOnce(t *testing.T) {
	var names []facts.ProbeName
	for _, p := range newSet(t, Config{Log: zap.NewNop()}).all {
		if slices.Contains(names, p.Name()) {
			t.Errorf("%s is there twice", p.Name())
		}
		names = append(names, p.Name())
	}
	for _, name := range facts.OptionalProbes {
		if name != facts.PtraceProbe && !slices.Contains(names, name) {
			t.Errorf("the config can switch off %s, which is not in the table", name)
		}
	}
}

type fakeProbe struct {
	name           facts.ProbeName
	health         facts.Health
	runs, observed int
}

func (p *fakeProbe) Name() facts.ProbeName { return p.name }
func (p *fakeProbe) Run(context.Context)   { p.runs++ }

func (p *fakeProbe) Observe(*facts.Snapshot, time.Time) facts.Health {
	p.observed++
	return p.health
}

func TestAProbeRunsOnceUnlessItIsOff(t *testing.T) {
	set := newSet(t, Config{Off: map[facts.ProbeName]string{"off": "by choice"}, Log: zap.NewNop()})
	first, second, off := &fakeProbe{name: "first"}, &fakeProbe{name: "second"}, &fakeProbe{name: "off"}
	set.all = []Probe{first, second, off}
	var running sync.WaitGroup
	set.Start(t.Context(), &running, "first")
	if running.Wait(); first.runs != 1 || second.runs != 0 {
		t.Errorf("with only the first named, they ran %d and %d times", first.runs, second.runs)
	}
	set.Start(t.Context(), &running)
	running.Wait()
	health := set.Observe(facts.Reported{}, time.Now()).Health["off"]
	if first.runs != 1 || second.runs != 1 || off.runs+off.observed != 0 || health != facts.SwitchedOff("by choice") {
		t.Errorf("got %+v, %+v, and %+v with the health %+v", first, second, off, health)
	}
}

func TestHealthIsKeptAndEachChangeIsLogged(t *testing.T) {
	core, logs := observer.New(zap.InfoLevel)
	set, p := newSet(t, Config{Log: zap.New(core)}), &fakeProbe{name: "p"}
	set.all = []Probe{p}
	const works, failed = "probe works", "probe failed; the agent goes on without it"
	for i, step := range []struct {
		health          facts.Health
		listed, warming bool
		logged          []string
	}{
		{health: facts.Idle()},
		{listed: true, warming: true},
		{health: facts.Healthy(), listed: true, logged: []string{works}},
		{health: facts.Healthy(), listed: true},
		{health: facts.Health{Failure: "a"}, listed: true, logged: []string{failed}},
		{health: facts.Health{Failure: "a"}, listed: true},
		{health: facts.Health{Failure: "b"}, listed: true, logged: []string{failed}},
		{health: facts.Healthy(), listed: true, logged: []string{works}},
	} {
		p.health = step.health
		snapshot := set.Observe(facts.Reported{}, time.Now())
		if health, listed := snapshot.Health["p"]; listed != step.listed || (listed && health != step.health) || snapshot.WarmingUp() != step.warming {
			t.Errorf("step %d: got %+v", i, snapshot.Health)
		}
		var logged []string
		for _, entry := range logs.TakeAll() {
			logged = append(logged, entry.Message)
		}
		if diff := cmp.Diff(step.logged, logged); diff != "" {
			t.Errorf("step %d: the log (-want +got):\n%s", i, diff)
		}
	}
}
