package diagnose

import (
	"time"

	"github.com/nodesleuth/nodesleuth/agent/diagnose/internal/rule"
)

const (
	// ordinaryTransit is as long as most pods stay at one stage.
	ordinaryTransit = 2 * time.Second
	// doubtSpan is longer than it takes to confirm any harm that can be confirmed promptly.
	doubtSpan = 35 * time.Second
)

// Attention says how closely a node must be watched, so that no Event is late.
type Attention struct {
	// Calm says that no pod is starting or stopping, and that no finding can become an Event by the passing of time.
	Calm bool
	// InDoubt says that harm may have just begun.
	InDoubt bool
	// Due is when the next Event's delay is over. It is zero if none waits for that.
	Due time.Time
}

// Attention takes the time of the diagnosis.
func (d Diagnosis) Attention(now time.Time) Attention {
	a := Attention{Calm: len(d.Positions) == 0}
	for _, position := range d.Positions {
		age := now.Sub(position.Since)
		a.InDoubt = a.InDoubt || (age >= ordinaryTransit && age < doubtSpan && position.Progress == "" && position.Stage != rule.StagePreStop)
	}
	for _, f := range d.Findings {
		if f.NoEvent {
			continue
		}
		a.Calm, a.InDoubt = false, a.InDoubt || (f.Tentative && now.Sub(f.Since) < doubtSpan)
		if due := f.Since.Add(f.Entry().EventAfter); due.After(now) {
			a.Due = rule.Earliest(a.Due, due)
		}
	}
	return a
}
