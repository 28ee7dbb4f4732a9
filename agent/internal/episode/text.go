package episode

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/nodesleuth/nodesleuth/agent/api"
	"github.com/nodesleuth/nodesleuth/agent/diagnose"
	"github.com/nodesleuth/nodesleuth/agent/internal/words"
)

const (
	// textDelay is longer than the kubelet's longest backoff, for which a finding can outlast its cause.
	// In that time the finding loses its evidence: a holder has exited, or an apiserver has caught up.
	textDelay   = 3 * time.Minute
	sampleEvery = time.Minute
)

// Text is what an Event says, as a message and as data.
type Text struct {
	// Message is empty for an Event that was read from the cluster and may not be an agent's.
	Message string
	Data    api.EventFinding
	// vague says that the message names no culprit.
	vague bool
}

// history keeps the finding as it was textDelay ago. Warnings are updated from that, so they never lose their evidence just before the end.
type history struct {
	// finding is as it was announced, until the episode has lasted for textDelay. settled is true from then on.
	finding diagnose.Finding
	settled bool
	recent  []sample
}

type sample struct {
	finding diagnose.Finding
	at      time.Time
}

func (h *history) add(latest diagnose.Finding, now time.Time) {
	if h.finding.Reason == "" || (h.finding.Vague && !latest.Vague) {
		h.finding = latest
	}
	if !latest.Vague && (len(h.recent) == 0 || now.Sub(h.recent[len(h.recent)-1].at) >= sampleEvery) {
		h.recent = append(h.recent, sample{latest, now})
	}
	for len(h.recent) > 0 && now.Sub(h.recent[0].at) >= textDelay {
		h.finding, h.settled = h.recent[0].finding, true
		h.recent = slices.Delete(h.recent, 0, 1)
	}
}

// warningText returns the text of the next Warning on the Node, or on one of the finding's pods.
func (e *Episode) warningText(target Target) Text {
	last, written := e.warnings[target]
	written = written && last.Since.Equal(e.since) && last.Message != ""
	f := e.history.finding
	switch {
	case written && !e.history.settled && (!last.vague || f.Vague):
		return last.Text
	case target.IsNode():
		return Text{Message: f.Message(e.since, e.earlier.String()), Data: api.NodeEventFinding(f, e.since), vague: f.Vague}
	case !written:
		f = e.finding
	}
	i := indexOfPod(f, target.UID)
	if i < 0 {
		return last.Text
	}
	return Text{Message: f.PodMessage(f.Pods[i], e.since), Data: api.PodEventFinding(f, f.Pods[i], e.since)}
}

// resolvedText repeats the cause in the Warning on the same object, and so says nothing to a pod about other pods.
// It gives no time for an end that no agent saw.
func (e *Episode) resolvedText(warning Record) Text {
	data, ended := warning.Data, "ended at"
	if e.endUnseen {
		ended = "had ended by"
	}
	message := fmt.Sprintf("%s had ended by %s. The condition said: %s", data.Reason, words.Stamp(e.absent), data.Summary)
	if !e.seen.IsZero() || e.endUnseen {
		data.Since = warning.Since.UTC()
		message = fmt.Sprintf("%s %s %s. It began at %s. The finding was: %s", data.Reason, ended, words.Stamp(e.absent), words.Stamp(data.Since), cmp.Or(data.Cause, data.Summary))
	}
	return Text{Message: diagnose.Cut(message, diagnose.MaxMessage), Data: data}
}
