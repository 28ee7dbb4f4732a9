package agent

import (
	"time"

	"github.com/nodesleuth/nodesleuth/agent/diagnose"
	"github.com/nodesleuth/nodesleuth/probes/facts"
)

// A pace is the time from one pass to the next: least if a probe has news, and most if none has.
type pace struct{ least, most time.Duration }

var (
	warmingUp = pace{warmUpPeriod, warmUpPeriod}
	// eager is for harm that has just begun, and watchful for anything else that is amiss.
	eager    = pace{500 * time.Millisecond, time.Second}
	watchful = pace{2 * time.Second, 4 * time.Second}
	// resting leaves the node to the probes' own signals and samples.
	resting = pace{2 * time.Second, time.Minute}
)

const (
	// linger is how long the loop stays watchful after the last news. Some trouble takes a few passes to show.
	linger = 20 * time.Second
	// restFactor keeps eager passes to a twentieth of a core on a node where they are slow.
	restFactor = 20
	// settleFailure is longer than a condition takes to go Unknown.
	settleFailure = time.Minute
)

// A window is when a pass may begin.
type window struct{ earliest, latest time.Time }

func (p pace) after(pass time.Time) window { return window{pass.Add(p.least), pass.Add(p.most)} }

// nextPass takes the start of the last pass, and how long it took to observe and diagnose.
func nextPass(attention diagnose.Attention, pass, stirred, heartbeat time.Time, took time.Duration) window {
	p := resting
	switch floor := min(restFactor*took, watchful.most); {
	case attention.InDoubt:
		p = pace{max(eager.least, floor), max(eager.most, floor)}
	case pass.Sub(stirred) < linger:
		p = pace{max(watchful.least, floor), watchful.most}
	}
	next := p.after(pass)
	for _, due := range []time.Time{attention.Due, heartbeat} {
		if due.After(pass) && due.Before(next.latest) {
			next.latest = due
		}
	}
	if next.latest.Before(next.earliest) {
		next.latest = next.earliest
	}
	return next
}

// isUnsettled reports whether a probe has yet to answer, is behind, or has only just failed.
func isUnsettled(snapshot *facts.Snapshot, now time.Time) bool {
	for _, health := range snapshot.Health {
		if health.WarmingUp() || health.Stale != "" || health.Lag > 0 || now.Sub(health.FailingSince) < settleFailure {
			return true
		}
	}
	return false
}
