package apiservers

import (
	"context"
	"encoding/json"
	"reflect"
	"strconv"
	"strings"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/apimachinery/pkg/version"
	"k8s.io/client-go/rest"

	"github.com/nodesleuth/nodesleuth/probes/facts"
	"github.com/nodesleuth/nodesleuth/probes/internal/probe"
)

// Probe puts the apiservers' addresses and version in the snapshot. It is safe for concurrent use.
type Probe struct {
	api probe.API
	// wake is optional.
	wake func()

	mu     sync.Mutex
	known  facts.APIServers
	health facts.Health
	minor  int
}

// NewProbe returns a Probe that does nothing until Run.
func NewProbe(env *probe.Env) *Probe { return &Probe{api: env.API, wake: env.Wake} }

// Name implements probes.Probe.
func (*Probe) Name() facts.ProbeName { return facts.APIServerAddressesProbe }

// Run blocks until ctx ends, unless there is no API.
func (p *Probe) Run(ctx context.Context) {
	if p.api.Missing.Cause != "" {
		return
	}
	var running sync.WaitGroup
	defer running.Wait()
	running.Go(func() { p.watchEndpoints(ctx) })
	wait.JitterUntilWithContext(ctx, p.readVersion, time.Hour, 0.5, true)
}

// Observe fills in APIServers and Node.ServerMinor. No rule waits for them.
func (p *Probe) Observe(snapshot *facts.Snapshot, _ time.Time) facts.Health {
	p.mu.Lock()
	defer p.mu.Unlock()
	snapshot.APIServers, snapshot.Node.ServerMinor = p.known, p.minor
	return p.health.OrIdle()
}

// Latest returns the addresses as last seen. They are kept when the watch fails.
func (p *Probe) Latest() facts.APIServers {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.known
}

func (p *Probe) update(change func()) {
	p.mu.Lock()
	defer p.mu.Unlock()
	before := p.known
	if change(); p.wake != nil && !reflect.DeepEqual(before, p.known) {
		p.wake()
	}
}

// readVersion tries until it has an answer. The version only sharpens advice, so a failure is not reported.
func (p *Probe) readVersion(ctx context.Context) {
	ctx, done := context.WithCancel(ctx)
	defer done()
	wait.JitterUntilWithContext(ctx, func(ctx context.Context) {
		if minor, err := serverMinor(ctx, p.api.Client); err == nil {
			p.update(func() { p.minor = minor })
			done()
		}
	}, time.Minute, 0.5, true)
}

// serverMinor returns 17 for an apiserver of Kubernetes 1.17.
func serverMinor(ctx context.Context, client rest.Interface) (int, error) {
	ctx, cancel := context.WithTimeout(ctx, time.Minute)
	defer cancel()
	body, err := client.Get().AbsPath("/version").SetHeader("Accept", runtime.ContentTypeJSON).MaxRetries(0).DoRaw(ctx)
	if err != nil {
		return 0, err
	}
	var info version.Info
	if err := json.Unmarshal(body, &info); err != nil {
		return 0, err
	}
	// Minor is empty in some builds, and ends in "+" in others.
	_, rest, _ := strings.Cut(info.GitVersion, ".")
	minor, _, _ := strings.Cut(rest, ".")
	return strconv.Atoi(minor)
}
