package analyze

import (
	"cmp"
	"maps"
	"slices"
	"strconv"
	"strings"
	"unicode"

	"github.com/nodesleuth/nodesleuth/agent/api"
	"github.com/nodesleuth/nodesleuth/agent/diagnose"
	"github.com/nodesleuth/nodesleuth/probes/facts"
	"github.com/nodesleuth/nodesleuth/probes/quote"
)

// maxQuotedEvents bounds Report.Unverified.
const maxQuotedEvents = 20

// agentEvent is an Event in nodesleuth's name, with its annotation if it has one.
type agentEvent struct {
	facts.AgentEvent
	data api.EventFinding
}

// cause is what the Events of one finding have in common.
type cause struct {
	reason, node string
	isOver       bool
}

// addAgentEvents makes a finding of each cause that the agents' Events report. Anyone may have written a saved Event, so it
// hides no other finding, its steps are the catalogue's, and its own words are only quoted.
func (a *Report) addAgentEvents(saved []facts.AgentEvent) {
	warnings, ends := readAgentEvents(saved)
	var causes []cause
	groups := map[cause][]agentEvent{}
	for _, e := range warnings {
		c := cause{e.Reason, e.Node, slices.ContainsFunc(ends[e.Reason], func(end agentEvent) bool { return end.resolves(e) })}
		if groups[c] = append(groups[c], e); len(groups[c]) == 1 {
			causes = append(causes, c)
		}
	}
	for _, c := range causes {
		group := groups[c]
		// The Event on the Node tells the most.
		quoted := group[max(0, slices.IndexFunc(group, func(e agentEvent) bool { return e.OnNode }))]
		if len(a.Unverified) < maxQuotedEvents {
			a.Unverified = append(a.Unverified, strconv.Quote(quote.Clean(c.reason)+": "+quoted.Message))
		}
		a.addReported(reportOf(c, group, quoted), c.node)
	}
	slices.SortStableFunc(a.Findings, func(a, b savedFinding) int { return diagnose.CompareLogged(a.found, b.found) })
}

// readAgentEvents returns the Warnings, and the Resolved Events by the reason that they end.
func readAgentEvents(saved []facts.AgentEvent) (warnings []agentEvent, ends map[string][]agentEvent) {
	ends = map[string][]agentEvent{}
	nodes, reasons := map[string]map[string]bool{}, map[string]bool{}
	for _, e := range saved {
		if reasons[e.Reason] = true; e.OnNode && !e.Resolved {
			if nodes[e.Reason] == nil {
				nodes[e.Reason] = map[string]bool{}
			}
			nodes[e.Reason][e.Node] = true
		}
	}
	for _, event := range saved {
		e := agentEvent{AgentEvent: event}
		e.data, _ = api.ReadEventFinding(map[string]string{api.FindingAnnotation: e.Finding})
		if e.Resolved {
			// A table has no annotation, and so only the reason's name among the message's words can tell.
			words := strings.FieldsFunc(e.Message, func(r rune) bool { return !unicode.IsLetter(r) && !unicode.IsDigit(r) })
			reason := string(e.data.Reason)
			if i := slices.IndexFunc(words, func(word string) bool { return word != e.Reason && reasons[word] }); i >= 0 {
				reason = cmp.Or(reason, words[i])
			}
			ends[reason] = append(ends[reason], e)
			continue
		}
		// kubectl get events names no node for a pod. If only one Node has the reason, it is that.
		if e.Node == "" && len(nodes[e.Reason]) == 1 {
			e.Node = slices.Collect(maps.Keys(nodes[e.Reason]))[0]
		}
		warnings = append(warnings, e)
	}
	return warnings, ends
}

// resolves reports whether e, a Resolved Event of the warning's reason, ends it.
func (e agentEvent) resolves(warning agentEvent) bool {
	switch {
	case e.Last.IsZero(), e.Last.Before(warning.Last):
		return false
	case e.OnNode != warning.OnNode, e.Pod != warning.Pod, e.OnNode && e.Node != warning.Node:
		return false
	case e.data.Reason != "" && warning.data.Reason != "":
		return e.data.Ends(warning.data)
	default: // Ages are rounded, so the counts must tell which came last.
		return e.Last.After(warning.Last) || e.Count >= warning.Count
	}
}

func reportOf(c cause, group []agentEvent, quoted agentEvent) diagnose.Report {
	report := diagnose.Report{Reason: diagnose.Reason(c.reason), IsOver: c.isOver, Evidence: quote.Clean(quoted.data.Evidence)}
	for _, e := range group {
		// An Event is used again for each episode, so its first time may be that of an earlier one.
		if since := e.data.Since; facts.IsDated(since) && !since.After(e.Last) {
			e.First = since
		}
		report.Add(e.Span)
		if e.Pod.Name != "" {
			report.Pods = append(report.Pods, e.Pod)
		}
		for _, pod := range e.data.Pods {
			if namespace, name, ok := strings.Cut(quote.Clean(pod), "/"); ok && e.OnNode && !strings.Contains(pod, " ") {
				report.Pods = append(report.Pods, facts.PodRef{Namespace: namespace, Name: name})
			}
		}
		for _, volume := range e.data.Volumes {
			report.Volumes = append(report.Volumes, quote.Clean(volume))
		}
	}
	return report
}

// addReported leaves out the pods for which the logs or Kubernetes' own Events give the same reason, and the whole finding if it adds nothing.
func (a *Report) addReported(report diagnose.Report, node string) {
	listed, isKnown := map[string]bool{}, false
	for _, f := range a.Findings {
		if f.Reason == report.Reason && (!f.Over || report.IsOver) && (f.Node == node || f.Node == "" || node == "") {
			isKnown = isKnown || f.Node == node || len(report.Pods) > 0
			for _, pod := range f.Pods {
				listed[pod] = true
			}
		}
	}
	report.Pods = slices.DeleteFunc(report.Pods, func(pod facts.PodRef) bool { return listed[pod.String()] || listed[pod.Name] })
	if found, ok := diagnose.Reported(report); ok && (!isKnown || len(report.Pods) > 0) {
		a.Findings = append(a.Findings, savedFinding{Finding: api.NewFinding(found, node), Over: report.IsOver, found: found})
	}
}
