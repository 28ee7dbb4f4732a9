package report

import (
	"fmt"
	"slices"
	"time"

	"github.com/nodesleuth/nodesleuth/agent/api"
	"github.com/nodesleuth/nodesleuth/agent/diagnose"
)

const (
	// windDown outlasts the kubelet's longest backoff, for which a finding can outlive its cause.
	// Its evidence fades in that time: a holder has exited, or an apiserver has caught up.
	windDown    = 3 * time.Minute
	sampleEvery = time.Minute
)

// words are what an Event says.
type words struct {
	// message is empty for an Event that was found in the cluster, and may not be an agent's.
	message string
	// data is what a Resolved repeats of its Warning.
	data  api.EventFinding
	vague bool
}

// wording follows a finding at a distance of windDown, so that no Warning takes on the words of its last minutes.
type wording struct {
	// finding is as it was announced, until settled says that it has been outlasted by windDown.
	finding diagnose.Finding
	settled bool
	recent  []sample
}

type sample struct {
	finding diagnose.Finding
	at      time.Time
}

func (w *wording) follow(latest diagnose.Finding, now time.Time) {
	if w.finding.Reason == "" || (w.finding.Vague && !latest.Vague) {
		w.finding = latest
	}
	if !latest.Vague && (len(w.recent) == 0 || now.Sub(w.recent[len(w.recent)-1].at) >= sampleEvery) {
		w.recent = append(w.recent, sample{latest, now})
	}
	for len(w.recent) > 0 && now.Sub(w.recent[0].at) >= windDown {
		w.finding, w.settled = w.recent[0].finding, true
		w.recent = slices.Delete(w.recent, 0, 1)
	}
}

// wordsFor gives the next Warning on the Node, or on one of the finding's pods.
func (e *episode) wordsFor(target target) words {
	last, told := e.warned[target]
	told = told && last.since.Equal(e.since) && last.message != ""
	f := e.wording.finding
	switch {
	case told && !e.wording.settled && (!last.vague || f.Vague):
		return last.words
	case target == nodeTarget:
		return words{message: f.Message(e.since) + e.earlier.String(), data: api.NodeEventFinding(f, e.since), vague: f.Vague}
	case !told:
		f = e.finding
	}
	i := indexOfPod(f, target.UID)
	if i < 0 {
		return last.words
	}
	return words{message: f.PodMessage(f.Pods[i], e.since), data: api.PodEventFinding(f, f.Pods[i], e.since)}
}

// resolution repeats the Warning on the same object, and so tells a pod of no other.
func (e *episode) resolution(warning written) words {
	stamp := func(t time.Time) string { return t.UTC().Format(time.RFC3339) }
	if e.seen.IsZero() {
		return words{message: fmt.Sprintf("%s had ended by %s. The condition said: %s", e.finding.Reason, stamp(e.absent), warning.data.Summary), data: warning.data}
	}
	warning.data.Since = warning.since
	return words{message: fmt.Sprintf("%s ended at %s. It began at %s. The Warning said: %s", e.finding.Reason, stamp(e.absent), stamp(warning.since), warning.data.Summary), data: warning.data}
}

func indexOfPod(f diagnose.Finding, uid string) int {
	return slices.IndexFunc(f.Pods, func(pod diagnose.AffectedPod) bool { return pod.UID == uid })
}
