// Package probes observes a node and the API, and returns what is true now as a facts.Snapshot.
//
// To add a probe, write its package under internal/GROUP, give its facts and its name a place in
// package facts, and add a line to the table in this file.
package probes

import (
	"context"
	"time"

	"github.com/nodesleuth/nodesleuth/probes/facts"
	"github.com/nodesleuth/nodesleuth/probes/internal/api/apipath"
	"github.com/nodesleuth/nodesleuth/probes/internal/api/claims"
	"github.com/nodesleuth/nodesleuth/probes/internal/api/lease"
	"github.com/nodesleuth/nodesleuth/probes/internal/api/readiness"
	"github.com/nodesleuth/nodesleuth/probes/internal/api/reviews"
	"github.com/nodesleuth/nodesleuth/probes/internal/logs/kernellog"
	"github.com/nodesleuth/nodesleuth/probes/internal/logs/kubelettail"
	"github.com/nodesleuth/nodesleuth/probes/internal/node/cni"
	"github.com/nodesleuth/nodesleuth/probes/internal/node/kubelet"
	"github.com/nodesleuth/nodesleuth/probes/internal/node/pulls"
	"github.com/nodesleuth/nodesleuth/probes/internal/node/resources"
	"github.com/nodesleuth/nodesleuth/probes/internal/node/sandboxes"
	"github.com/nodesleuth/nodesleuth/probes/internal/probe"
	"github.com/nodesleuth/nodesleuth/probes/internal/storage/holders"
	"github.com/nodesleuth/nodesleuth/probes/internal/storage/mounts"
	"github.com/nodesleuth/nodesleuth/probes/internal/storage/rbd"
	"github.com/nodesleuth/nodesleuth/probes/internal/storage/setup"
	"github.com/nodesleuth/nodesleuth/probes/internal/storage/volumehealth"
)

// Probe is one source of facts. It observes and does not judge.
type Probe interface {
	Name() facts.ProbeName
	// Run does the probe's background work until ctx ends. A probe that has none embeds probe.Passive.
	Run(ctx context.Context)
	// Observe fills in the probe's facts and returns its health. It may read what the probes before it in
	// the table have filled in. It is called from one goroutine, possibly before Run, and must not block.
	Observe(snapshot *facts.Snapshot, now time.Time) facts.Health
}

// Sampler is a Probe whose source cannot announce a change. Any other probe calls Env.Wake when it has news.
type Sampler interface {
	// HasNews reads the least that can tell whether a new snapshot would show trouble that the last one did not.
	// It is called every SamplePeriod while no snapshot is taken, from the goroutine that calls Observe, and must not block.
	HasNews(now time.Time) bool
}

// table lists the probes in the order in which they observe. Making a probe starts and opens nothing.
func (s *Set) table(patterns []LogPattern) []Probe {
	env := s.env
	path, health := apipath.NewProbe(env, s.kubelet), volumehealth.NewProbe(env)
	process := kubelet.NewProbe(env, s.kubelet)
	return []Probe{
		process,
		part{name: facts.KubeletActivityProbe, health: process.ActivityHealth},
		kubelet.NewCertificateProbe(env, s.kubelet),
		kubelet.NewRuntimeProbe(env, s.kubelet),
		kubelettail.NewProbe(env, s.kubelet, s.pods.Latest, patterns),
		kernellog.NewProbe(env),

		s.pods,
		part{name: facts.PodWatchProbe, health: s.pods.WatchHealth},
		s.servers,
		path,
		part{name: facts.EBPFProbe, health: path.TracerHealth},
		lease.NewProbe(env, s.kubelet),

		resources.NewProbe(env),
		mounts.NewProbe(env),
		s.devices,
		rbd.NewProbe(env),
		health,
		part{name: facts.MountCallsProbe, health: health.CallsHealth},
		claims.NewProbe(env),
		setup.NewProbe(env),
		holders.NewProbe(env, s.blocks),

		sandboxes.NewProbe(env),
		sandboxes.NewProgressProbe(env),
		cni.NewProbe(env),
		pulls.NewProbe(env),
		sandboxes.NewBlockedProbe(env),
		readiness.NewProbe(env),
		reviews.NewProbe(env),
	}
}

// part gives a name to a part of the probe before it, which can fail or be switched off alone.
type part struct {
	probe.Passive
	name   facts.ProbeName
	health func() facts.Health
}

func (p part) Name() facts.ProbeName { return p.name }

func (p part) Observe(*facts.Snapshot, time.Time) facts.Health { return p.health() }
