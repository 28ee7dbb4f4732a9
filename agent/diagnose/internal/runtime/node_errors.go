package runtime

import (
	"slices"
	"time"

	"github.com/nodesleuth/nodesleuth/agent/diagnose/internal/rule"
	"github.com/nodesleuth/nodesleuth/probes/facts"
)

const (
	// restartSpan is longer than the kubelet logs errors during a restart of the runtime.
	restartSpan = 8 * time.Second
	// errorQuiet spans three of the kubelet's checks of its runtime.
	errorQuiet = 15 * time.Second
	// firstRelistLimit is how long a kubelet that has just started may take to list the containers.
	firstRelistLimit = 90 * time.Second
)

// WantedChecks says what the probes should check for the rules: the Node's Ready condition, and a socket if its path is not empty.
func WantedChecks(log facts.Log, now time.Time) (node bool, socket string) {
	for _, s := range log.Series {
		switch s.Kind {
		case facts.RuntimeRefused:
			socket = s.Socket
		case facts.RuntimeDown, facts.PLEGStalled, facts.NetworkNotReady, facts.CgroupDriverRefused:
			node = node || (now.Sub(s.Time) <= s.Kind.MaxQuiet() && lasts(s))
		}
	}
	return node, socket
}

// lasts reports whether the series is too long to come from a start or a restart.
func lasts(s facts.Series) bool {
	if s.Kind == facts.PLEGStalled && s.Stalled == 0 {
		return s.Time.Sub(s.First) >= firstRelistLimit
	}
	return s.Time.Sub(s.First) >= restartSpan
}

// nodeError returns the latest series of a kind that names no pod. It is zero if there is none.
func nodeError(v *rule.View, kind facts.SignalKind) facts.Series {
	for _, s := range slices.Backward(v.Log.Series) {
		if s.Kind == kind && s.Pod == (facts.PodRef{}) {
			return s
		}
	}
	return facts.Series{}
}

func isRepeating(v *rule.View, s facts.Series) bool { return v.Now.Sub(s.Time) <= errorQuiet }

// runtimeLastFailed returns when the runtime itself last failed. Such a failure explains the kubelet's other errors.
func runtimeLastFailed(v *rule.View) time.Time {
	return rule.Latest(nodeError(v, facts.RuntimeRefused).Time, nodeError(v, facts.RuntimeDown).Time)
}
