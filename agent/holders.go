package agent

import (
	"context"
	"time"

	"github.com/nodesleuth/nodesleuth/agent/diagnose"
	"github.com/nodesleuth/nodesleuth/probes/blockdev"
	"github.com/nodesleuth/nodesleuth/probes/facts"
	"github.com/nodesleuth/nodesleuth/probes/holders"
)

// holderProbe lets the rules say which leftovers are stuck, and has only those scanned for.
type holderProbe struct {
	tracker holders.Tracker
	scanner *holders.Probe
	scans   map[facts.HoldTarget]facts.HolderScan
}

func newHolderProbe(hostRoot string, kernel blockdev.Reader) *holderProbe {
	return &holderProbe{scanner: holders.NewProbe(hostRoot, kernel)}
}

func (p *holderProbe) run(ctx context.Context) { p.scanner.Run(ctx) }

// observe needs the snapshot's pods, mounts, log, rbd devices and storage.
func (p *holderProbe) observe(snapshot *facts.Snapshot, now time.Time) facts.Holders {
	leftovers := p.tracker.Observe(snapshot, p.scans, now)
	p.scans = p.scanner.Observe(snapshot.Mounts, append(diagnose.StuckTargets(leftovers, snapshot.Log, now), diagnose.LeakTargets(snapshot, now)...))
	return facts.Holders{Leftovers: leftovers, Scans: p.scans}
}
