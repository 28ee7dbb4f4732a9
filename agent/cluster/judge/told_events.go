package judge

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/nodesleuth/nodesleuth/agent/api"
	"github.com/nodesleuth/nodesleuth/agent/cluster"
	"github.com/nodesleuth/nodesleuth/agent/signing"
	"github.com/nodesleuth/nodesleuth/probes/quote"
)

var errNoNode = errors.New("cannot be checked without its Node")

// agentEvents takes the Events of one object, and the Node whose agent would have written them, or nil.
//
// A tenant can write an Event in anyone's name. So live has only the recent, unresolved warnings that the
// agent has signed. The other recent ones in its name are quoted, the newest first, and must give no finding and no step.
func agentEvents(events []corev1.Event, node *corev1.Node, now time.Time) (live []corev1.Event, unverified []string) {
	verify := func(*corev1.Event) error { return errNoNode }
	if node != nil {
		verify = signing.TrustedBy(node).VerifyEvent
	}
	type doubted struct {
		corev1.Event
		why error
	}
	var signed []corev1.Event
	var others []doubted
	for _, event := range newestFirst(events) {
		if !isInAgentsName(event) || now.Sub(lastSeen(event)) > staleEvent {
			continue
		}
		if err := verify(&event); err != nil {
			others = append(others, doubted{event, err})
		} else if now.Sub(event.LastTimestamp.Time) <= staleEvent { // The other times are not signed.
			signed = append(signed, event)
		}
	}
	isOpen := func(event corev1.Event) bool {
		return event.Type == corev1.EventTypeWarning && !slices.ContainsFunc(signed, func(end corev1.Event) bool { return resolves(end, event) })
	}
	for _, event := range signed {
		if isOpen(event) {
			live = append(live, event)
		}
	}
	// A Resolved is worth quoting only beside a warning.
	if len(live) == 0 && !slices.ContainsFunc(others, func(other doubted) bool { return isOpen(other.Event) }) {
		return nil, nil
	}
	for _, other := range others {
		if other.Type != corev1.EventTypeWarning || isOpen(other.Event) {
			unverified = append(unverified, fmt.Sprintf("An Event of %s %v. It says: %q", stamp(lastSeen(other.Event)), other.why, quote.Clean(other.Reason+": "+other.Message)))
		}
	}
	return live, unverified
}

// resolves tells two findings of one reason apart by their start.
func resolves(end, warning corev1.Event) bool {
	return end.Reason == "Resolved" && strings.HasPrefix(end.Message, warning.Reason+" ") && !end.LastTimestamp.Before(&warning.LastTimestamp) &&
		(end.Annotations[api.SinceAnnotation] == warning.Annotations[api.SinceAnnotation] || !strings.Contains(end.Message, "It began at"))
}

// isInAgentsName goes by either API's field, as kubectl does.
func isInAgentsName(event corev1.Event) bool {
	return event.Source.Component == cluster.EventSource || event.ReportingController == cluster.EventSource
}

func lastSeen(event corev1.Event) time.Time {
	return latest(latest(event.LastTimestamp.Time, event.EventTime.Time), orZero(event.Series).LastObservedTime.Time)
}

func newestFirst(events []corev1.Event) []corev1.Event {
	return slices.SortedStableFunc(slices.Values(events), func(a, b corev1.Event) int { return lastSeen(b).Compare(lastSeen(a)) })
}
