package runtime

import (
	"cmp"
	"slices"

	"github.com/nodesleuth/nodesleuth/agent/diagnose/internal/rule"
	"github.com/nodesleuth/nodesleuth/probes/facts"
)

var networkPluginNotReady = rule.Entry{
	Reason:         "NetworkPluginNotReady",
	Condition:      rule.PodRuntimeProblem,
	Owner:          rule.OwnerNetwork,
	EventAfter:     rule.EventDelay,
	ConditionAfter: rule.ConditionDelay,
	AfterBoot:      rule.BootDelay,
	Stages:         rule.Starting, Independent: true,
	Hides: rule.Symptoms{At: []rule.Stage{rule.StageSandbox, rule.StageNetwork}, Reasons: []rule.Reason{"CSIDriverUnavailable"}},
	Meaning: "The runtime has no working CNI configuration, and the Node is NotReady for that. Only pods on the host's network can start. " +
		"In a node's first 5 minutes, it is reported only if a pod waits.",
	ClearedBy: "The runtime reports its network ready.",
	Steps: []rule.Step{
		{ID: "check-network-plugin", Text: "Check that the network plugin's pod runs on this node, and read its log."},
		{ID: "check-cni-config", Text: "On the node, look for a valid file in `/etc/cni/net.d`. Most plugins write it when their pod starts."},
		{ID: "copy-cni-config", Risk: rule.RiskDisruption, Text: "Copying another node's CNI configuration can hand out that node's pod addresses twice."},
		{ID: "reboot", Risk: rule.RiskDisruption, Text: "A reboot stops the pods that still have a network, and they cannot start again."},
	},
	Needs: []rule.Need{rule.NeedLog, rule.NeedPods, rule.NeedAPI},
	Rule:  findNetworkPluginNotReady,
	Saved: rule.Saved{
		Kinds:    []facts.SignalKind{facts.NetworkNotReady},
		Summary:  "the container runtime has no working network plugin (CNI), so only pods on the host's network can start",
		Read:     readNetworkError,
		Explains: rule.FollowsNodeFault,
	},
}

func findNetworkPluginNotReady(v *rule.View) []rule.Finding {
	down, failed := nodeError(v, facts.NetworkNotReady), runtimeLastFailed(v)
	if !isRepeating(v, down) || !down.Time.After(failed) {
		return nil
	}
	finding := rule.Finding{
		Since:    down.First,
		Summary:  "the container runtime has no working network plugin (CNI), so only pods on the host's network can start.",
		Evidence: down.Error,
		Next:     "check the network plugin's pod on this node, and that it has written its file in /etc/cni/net.d.",
	}
	agreed := v.Runtime.Readiness.NetworkNotReady
	if agreed && !v.Runtime.Readiness.PLEGStalled {
		finding.Evidence = cmp.Or(v.Runtime.Readiness.Message, down.Error)
	}
	waiting := slices.DeleteFunc(v.AwaitingKubelet(finding.Since), func(pod *facts.Pod) bool { return pod.HostNetwork || pod.State != facts.PodCreating })
	// Every new node is without a network until the plugin's pod has started.
	finding.Tentative = !agreed || !lasts(down) || (len(waiting) == 0 && v.Now.Sub(v.Node.Booted) < rule.BootDelay)
	rule.HoldUp(&finding, "its node's network plugin (CNI) is not ready", waiting)
	return []rule.Finding{finding}
}

func readNetworkError(e *rule.LoggedError) {
	e.FollowsNode, e.HiddenBy = true, []rule.Reason{"ContainerRuntimeUnavailable", "KubeletDown"}
	if e.AtStart { // The plugin's pod has yet to start.
		e.Routine, e.Tolerance = true, rule.ConditionDelay
	}
}
