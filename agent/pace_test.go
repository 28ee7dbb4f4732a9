package agent

import (
	"testing"
	"time"

	"github.com/nodesleuth/nodesleuth/agent/diagnose"
)

func TestWhenTheNextPassIsDue(t *testing.T) {
	const ms = time.Millisecond
	pass := time.Unix(1000, 0)
	longAgo, soon, later := pass.Add(-time.Hour), pass.Add(700*ms), pass.Add(5*time.Minute)
	for name, test := range map[string]struct {
		attention          diagnose.Attention
		stirred, heartbeat time.Time
		took               time.Duration
		earliest, latest   time.Duration
	}{
		"at rest":                   {stirred: longAgo, heartbeat: later, earliest: 2000 * ms, latest: time.Minute},
		"a heartbeat falls due":     {stirred: longAgo, heartbeat: pass.Add(9000 * ms), earliest: 2000 * ms, latest: 9000 * ms},
		"one is overdue, in outage": {stirred: pass, heartbeat: longAgo, earliest: 2000 * ms, latest: 4000 * ms},
		"soon after news":           {stirred: pass.Add(-linger + ms), heartbeat: later, earliest: 2000 * ms, latest: 4000 * ms},
		"in doubt":                  {attention: diagnose.Attention{InDoubt: true}, stirred: pass, earliest: 500 * ms, latest: 1000 * ms},
		"an Event falls due":        {attention: diagnose.Attention{InDoubt: true, Due: soon}, stirred: pass, earliest: 500 * ms, latest: 700 * ms},
		"passes are slow":           {attention: diagnose.Attention{InDoubt: true, Due: soon}, took: 100 * ms, earliest: 2000 * ms, latest: 2000 * ms},
		"one was very slow":         {attention: diagnose.Attention{InDoubt: true}, took: time.Minute, earliest: 4000 * ms, latest: 4000 * ms},
	} {
		got := nextPass(test.attention, pass, test.stirred, test.heartbeat, test.took)
		if earliest, latest := got.earliest.Sub(pass), got.latest.Sub(pass); earliest != test.earliest || latest != test.latest {
			t.Errorf("%s: from %v to %v, want %v to %v", name, earliest, latest, test.earliest, test.latest)
		}
	}
}
