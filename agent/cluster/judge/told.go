package judge

import (
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/nodesleuth/nodesleuth/agent/api"
	"github.com/nodesleuth/nodesleuth/agent/diagnose"
)

const (
	// An agent renews its conditions every 5 minutes or so, and a lasting finding's Event every 20.
	staleHeartbeat = 11 * time.Minute
	staleEvent     = 30 * time.Minute
)

// parseTold reads back what diagnose.Finding.Message wrote, but for its step: a message quotes tenants' text,
// which can imitate one. The steps are the catalogue's, so a reason that a newer agent has added gets none.
func parseTold(reason, message, node string) api.Finding {
	f := diagnose.Finding{Reason: diagnose.Reason(reason), Summary: message}
	if entry, ok := diagnose.Lookup(f.Reason); ok {
		f.Owner = entry.Owner
	}
	start, rest, _ := strings.Cut(strings.TrimPrefix(message, "Since "), ", ")
	if since, err := time.Parse(time.RFC3339, start); err == nil {
		f.Since = since
		f.Summary, rest, _ = strings.Cut(rest, " Next: ")
		_, f.Evidence, _ = strings.Cut(rest, " Evidence: ")
	}
	return api.NewFinding(f, node)
}

// agentConditions gives the agent's conditions on a Node, and its latest heartbeat, which is zero if there are none.
func agentConditions(node *corev1.Node) (conditions []corev1.NodeCondition, heartbeat time.Time) {
	own := diagnose.Conditions()
	for _, condition := range node.Status.Conditions {
		if slices.Contains(own, diagnose.Condition(condition.Type)) {
			conditions, heartbeat = append(conditions, condition), latest(heartbeat, condition.LastHeartbeatTime.Time)
		}
	}
	return conditions, heartbeat
}

// raisedOn gives a finding for each condition that is True. They stay as last written after an agent dies, so those of a stale one are left out.
func raisedOn(node *corev1.Node, now time.Time) (findings []api.Finding) {
	conditions, heartbeat := agentConditions(node)
	for _, condition := range conditions {
		if condition.Status == corev1.ConditionTrue && now.Sub(heartbeat) <= staleHeartbeat {
			f := parseTold(condition.Reason, condition.Message, node.Name)
			f.Condition = diagnose.Condition(condition.Type)
			findings = append(findings, f)
		}
	}
	return findings
}

// toldOn gives what a node's agent has told the API, in its conditions and in events, which are the Node's.
// It also quotes the Events that cannot be shown to be the agent's.
func toldOn(node *corev1.Node, events []corev1.Event, now time.Time) (findings []api.Finding, unverified []string) {
	findings = raisedOn(node, now)
	// An Event comes minutes before its condition, and some reasons have none.
	live, unverified := agentEvents(events, node, now)
	for _, event := range live {
		if !slices.ContainsFunc(findings, func(f api.Finding) bool { return string(f.Reason) == event.Reason }) {
			findings = append(findings, parseTold(event.Reason, event.Message, node.Name))
		}
	}
	return findings, unverified
}
