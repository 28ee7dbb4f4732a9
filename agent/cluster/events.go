package cluster

import (
	"errors"
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/utils/ptr"

	"github.com/nodesleuth/nodesleuth/agent/api"
	"github.com/nodesleuth/nodesleuth/agent/internal/words"
	"github.com/nodesleuth/nodesleuth/agent/signing"
	"github.com/nodesleuth/nodesleuth/probes/facts"
	"github.com/nodesleuth/nodesleuth/probes/objects"
	"github.com/nodesleuth/nodesleuth/probes/quote"
)

// staleEvent is longer than the 20 minutes after which an agent renews the Event of a lasting finding.
const staleEvent = 30 * time.Minute

var errNoNode = errors.New("cannot be checked without its Node")

// agentEvents takes the Events of one object, and the Node whose agent would have written them, or nil.
//
// A tenant can write an Event in anyone's name. So open has only the recent, unresolved warnings that the
// agent has signed. The other recent ones in its name are quoted, the newest first, and must give no finding and no step.
func agentEvents(events []corev1.Event, node *corev1.Node, now time.Time) (open []corev1.Event, unverified []string) {
	verify := func(*corev1.Event) error { return errNoNode }
	if node != nil {
		verify = signing.TrustedBy(node).VerifyEvent
	}
	var signed, others []corev1.Event
	for _, event := range newestFirst(events) {
		if !isInAgentsName(event) || now.Sub(lastSeen(event)) > staleEvent {
			continue
		}
		if verify(&event) != nil {
			others = append(others, event)
		} else if now.Sub(event.LastTimestamp.Time) <= staleEvent { // The other times are not signed.
			signed = append(signed, event)
		}
	}
	isOpen := func(event corev1.Event) bool {
		return event.Type == corev1.EventTypeWarning && !slices.ContainsFunc(signed, func(end corev1.Event) bool { return resolves(end, event) })
	}
	open = slices.DeleteFunc(slices.Clone(signed), func(event corev1.Event) bool { return !isOpen(event) })
	// A Resolved is worth quoting only beside a warning.
	if len(open) == 0 && !slices.ContainsFunc(others, isOpen) {
		return nil, nil
	}
	for _, event := range others {
		if event.Type != corev1.EventTypeWarning || isOpen(event) {
			unverified = append(unverified, fmt.Sprintf("An Event of %s %v. It says: %q", words.Stamp(lastSeen(event)), verify(&event), quote.Clean(event.Reason+": "+event.Message)))
		}
	}
	return open, unverified
}

// resolves goes by the start of the episode if either Event has no finding that this plugin can read.
func resolves(end, warning corev1.Event) bool {
	if end.Reason != "Resolved" || end.LastTimestamp.Before(&warning.LastTimestamp) {
		return false
	}
	ended, endHasData := api.ReadEventFinding(end.Annotations)
	if began, ok := api.ReadEventFinding(warning.Annotations); ok && endHasData {
		return ended.Ends(began)
	}
	return end.Annotations[api.SinceAnnotation] == warning.Annotations[api.SinceAnnotation] && (!endHasData || string(ended.Reason) == warning.Reason)
}

// kubernetesEvents gives those that are not in the agent's name.
func kubernetesEvents(events []corev1.Event) (converted []facts.PodEvent) {
	for i, event := range events {
		if !isInAgentsName(event) {
			converted = append(converted, objects.Event(&events[i]))
		}
	}
	return converted
}

// kubernetesWarnings gives the latest warning of each reason that is not in the agent's name, the newest first.
func kubernetesWarnings(events []corev1.Event) []string {
	lines, seen := []string{}, map[string]bool{}
	for _, event := range newestFirst(events) {
		if event.Type == corev1.EventTypeWarning && !isInAgentsName(event) && !seen[event.Reason] {
			lines, seen[event.Reason] = append(lines, fmt.Sprintf("%s %s: %s", words.Stamp(lastSeen(event)), event.Reason, event.Message)), true
		}
	}
	return lines
}

// isInAgentsName goes by either API's field, as kubectl does.
func isInAgentsName(event corev1.Event) bool {
	return event.Source.Component == eventSource || event.ReportingController == eventSource
}

func lastSeen(event corev1.Event) time.Time {
	observed := ptr.Deref(event.Series, corev1.EventSeries{}).LastObservedTime
	return slices.MaxFunc([]time.Time{event.LastTimestamp.Time, event.EventTime.Time, observed.Time}, time.Time.Compare)
}

func newestFirst(events []corev1.Event) []corev1.Event {
	return slices.SortedStableFunc(slices.Values(events), func(a, b corev1.Event) int { return lastSeen(b).Compare(lastSeen(a)) })
}
