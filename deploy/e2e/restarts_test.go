//go:build root

package e2e

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"regexp"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/nodesleuth/nodesleuth/agent/api"
	"github.com/nodesleuth/nodesleuth/agent/diagnose"
)

// deleteAgent deletes the agent's pod, and waits until it has gone, which takes every process in it.
func (n *node) deleteAgent() {
	n.t.Helper()
	pod, err := n.AwaitAgent(n.t.Context())
	must(n.t, err)
	_, err = n.cluster.Kubectl(n.t.Context(), "delete", "pod", "--wait=false", "--namespace", pod.Namespace, pod.Name)
	must(n.t, err)
	began := time.Now()
	must(n.t, n.cluster.AwaitGone(n.t.Context(), pod.Namespace, pod.Name))
	n.t.Logf("the agent's pod was gone %.0f s after it was deleted", time.Since(began).Seconds())
}

// awaitNextAgent waits until the next agent has read the mounts.
func (n *node) awaitNextAgent() {
	n.t.Helper()
	pod, err := n.AwaitAgent(n.t.Context())
	must(n.t, err)
	await(n.t, func(ctx context.Context) error {
		_, err := n.Run(ctx, "grep", "-rq", `"probe works".*"volumeHealth"`, fmt.Sprintf("/var/log/pods/%s_%s_%s", pod.Namespace, pod.Name, pod.UID))
		return err
	})
}

func (n *node) killAgentsContainer() {
	n.t.Helper()
	_, err := n.Run(n.t.Context(), "sh", "-ec", `kill -KILL $(ctr -n k8s.io task ls | while read -r _ pid _; do
		if [ "$(cat /proc/$pid/comm 2>/dev/null)" = nodesleuth ]; then echo $pid; fi; done)`)
	must(n.t, err)
}

// replaceAgent sends SIGKILL, and waits for the next agent's first heartbeat. It gives the condition as it was before.
func (n *node) replaceAgent(name diagnose.Condition) (before corev1.NodeCondition) {
	n.t.Helper()
	// A heartbeat is in whole seconds, and the next agent can report in less than one.
	await(n.t, func(ctx context.Context) (err error) {
		if before, err = n.Condition(ctx, corev1.NodeConditionType(name)); err == nil && time.Since(before.LastHeartbeatTime.Time) < time.Second {
			return errors.New("the last heartbeat is of this second")
		}
		return err
	})
	n.killAgentsContainer()
	await(n.t, func(ctx context.Context) error {
		after, err := n.Condition(ctx, before.Type)
		if err == nil && !after.LastHeartbeatTime.After(before.LastHeartbeatTime.Time) {
			return errors.New("no heartbeat from the new agent")
		}
		return err
	})
	return before
}

// killAgent sends SIGKILL during an incident, waits until the next agent has reported, and requires an unchanged condition.
func (n *node) killAgent(reason diagnose.Reason) {
	n.t.Helper()
	before := n.replaceAgent(conditionOf(reason))
	// The agent logs a finding once it is confirmed.
	await(n.t, func(ctx context.Context) error {
		_, err := n.Run(ctx, "sh", "-c", `grep -q '"found".*`+string(reason)+`' /var/log/pods/nodesleuth_*/*/1.log`)
		return err
	})
	after, err := n.Condition(n.t.Context(), before.Type)
	must(n.t, err)

	if after.Status != before.Status || after.Reason != before.Reason || !after.LastTransitionTime.Equal(&before.LastTransitionTime) || sinceIn(after) != sinceIn(before) {
		n.t.Errorf("a restart changed\n%+v\nto\n%+v", before, after)
	}
}

var sinceClause = regexp.MustCompile(`[Ss]ince \d\d:\d\d:\d\dZ`)

func sinceIn(c corev1.NodeCondition) string {
	return strings.ToLower(sinceClause.FindString(c.Message))
}

// agentSays gives the whole of the findings that the node's agent has now for the reason.
func (n *node) agentSays(reason diagnose.Reason) (text string) {
	n.t.Helper()
	state, err := viewIn(n.Run(n.t.Context(), strings.Fields(askAgent)...))
	must(n.t, err)
	for _, f := range state.Findings {
		if f.Reason == reason {
			text += fmt.Sprintln(f.Message, f.SafeSteps, f.Evidence)
		}
	}
	return text
}

// askAgent is the command, on a node, that asks its agent directly. It works while the apiserver is out of reach.
var askAgent = fmt.Sprintf("/bin/busybox wget -Y off -qO- http://127.0.0.1:%d%s", api.DefaultPort, api.NodePath)

// viewIn decodes the result of askAgent.
func viewIn(answer string, err error) (view api.Node, _ error) {
	if err != nil {
		return view, err
	}
	return view, json.Unmarshal([]byte(answer), &view)
}
