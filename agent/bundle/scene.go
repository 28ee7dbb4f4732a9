package bundle

import (
	"slices"
	"time"

	"github.com/nodesleuth/nodesleuth/agent/api"
	"github.com/nodesleuth/nodesleuth/agent/diagnose"
	"github.com/nodesleuth/nodesleuth/probes/facts"
	"github.com/nodesleuth/nodesleuth/probes/quote"
)

// scene is all that a replay needs beside the rules. deploy/golden holds the Snapshot's JSON to what stored bundles have.
type scene struct {
	Time time.Time `json:"time"`
	// Unprivileged says that the look was taken without root.
	Unprivileged bool `json:"unprivileged,omitempty"`
	// Remembered has what the program knew of a finding from its earlier snapshots.
	Remembered []memory        `json:"remembered,omitempty"`
	Snapshot   *facts.Snapshot `json:"snapshot"`
}

type memory struct {
	Reason  diagnose.Reason `json:"reason"`
	Subject string          `json:"subject"`
	// Since is the start that its Events report. Unsure says that a check had watched it too briefly to show it.
	Since  time.Time `json:"since,omitzero"`
	Unsure bool      `json:"unsure,omitempty"`
}

func sceneOf(pass api.Pass, isRoot bool) scene {
	s := scene{Time: pass.Time, Unprivileged: !isRoot, Snapshot: pass.Snapshot}
	for _, f := range pass.Diagnosis.Evident() {
		i := slices.IndexFunc(pass.Evident, func(shown diagnose.Finding) bool { return shown.Reason == f.Reason && shown.Subject == f.Subject })
		if i < 0 {
			s.Remembered = append(s.Remembered, memory{Reason: f.Reason, Subject: f.Subject, Unsure: true})
		} else if since := pass.Evident[i].Since; !since.Equal(f.Since) {
			s.Remembered = append(s.Remembered, memory{Reason: f.Reason, Subject: f.Subject, Since: since})
		}
	}
	return redacted(s)
}

func (s scene) check(book diagnose.Rulebook) api.Check {
	pass := api.NewPass(book, s.Snapshot, s.Time)
	for _, m := range s.Remembered {
		switch i := slices.IndexFunc(pass.Evident, func(f diagnose.Finding) bool { return f.Reason == m.Reason && quote.Redact(f.Subject) == m.Subject }); {
		case i < 0:
		case m.Unsure:
			pass.Evident = slices.Delete(pass.Evident, i, i+1)
		default:
			pass.Evident[i].Since = m.Since
		}
	}
	return pass.Check(!s.Unprivileged)
}
