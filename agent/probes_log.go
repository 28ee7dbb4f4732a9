package agent

import (
	"context"
	"slices"
	"sync"
	"time"

	"github.com/nodesleuth/nodesleuth/probes/facts"
	"github.com/nodesleuth/nodesleuth/probes/journal"
	"github.com/nodesleuth/nodesleuth/probes/kernellog"
	"github.com/nodesleuth/nodesleuth/probes/kubelet"
	"github.com/nodesleuth/nodesleuth/probes/kubeletlog"
)

// lookBack spans two of the kubelet's longest silences in a live failure.
const lookBack = 10 * time.Minute

// logProbes follow the kubelet's log and the kernel's.
type logProbes struct {
	journal *journal.Tailer
	signals *kubeletlog.Store
	kernel  *kernellog.Follower
}

func newLogProbes(s surroundings) *logProbes {
	p := &logProbes{signals: kubeletlog.NewStore(), kernel: kernellog.NewFollower(s.node.Booted)}
	p.journal = journal.NewTailer(journal.Config{
		HostRoot: s.HostRoot,
		Dir:      s.JournalDir,
		Since:    slices.MaxFunc([]time.Time{s.node.Booted, time.Now().Add(-lookBack)}, time.Time.Compare),
		Unit: func() journal.Unit {
			found := s.kubelet.Find(time.Now())
			return journal.Unit{Name: found.Unit, Certain: found.LogsToUnit}
		},
	}, kubeletlog.NewJoiner(p.signals.Add), s.log.Named("journal"))
	return p
}

func (p *logProbes) start(ctx context.Context, running *sync.WaitGroup) {
	running.Go(func() { p.journal.Run(ctx) })
}

func (p *logProbes) observe(snapshot *facts.Snapshot, _ kubelet.Kubelet, now time.Time) {
	// The health is read first: if it says the log is caught up, the series are too.
	snapshot.Log = facts.Log{Health: p.journal.Health(), Series: p.signals.Series(now)}
	snapshot.Kernel = p.kernel.Observe(now)
}
