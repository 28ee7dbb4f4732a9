package network

import (
	"regexp"

	"github.com/nodesleuth/nodesleuth/agent/diagnose/internal/rule"
	"github.com/nodesleuth/nodesleuth/probes/facts"
)

const setUp = "set up networks"

var cniAddFailed = rule.Entry{
	Reason:         "CNIAddFailed",
	Condition:      rule.PodNetworkProblem,
	Owner:          rule.OwnerNetwork,
	EventAfter:     rule.EventDelay,
	ConditionAfter: rule.ConditionDelay,
	AfterBoot:      rule.BootDelay,
	Stages:         []rule.Stage{rule.StageNetwork},
	Hides:          rule.Symptoms{At: []rule.Stage{rule.StageNetwork}, Reasons: []rule.Reason{"CNIDeleteFailed"}},
	Meaning: "A pod cannot start because a CNI plugin fails to set up its network, or has hung for 30 s. The message names the plugin, and its error or its pid. " +
		"The node is held at fault only if the pod has no network annotation, network resource or hostPort, and no other pod has got a network meanwhile. " +
		"An error of an unknown kind must also happen to two workloads, and any error of pods with other annotations to two namespaces. Otherwise only the pod gets an Event. " +
		"Without the probe `ptrace`, a hang is reported as PodStuck.",
	ClearedBy: "The pod gets its network, or is deleted.",
	Steps: []rule.Step{
		{ID: "check-network-plugin", Text: "Check that the network plugin's pod is ready on this node, and read its log."},
		{ID: "check-annotations", Text: "If only some pods fail, check their network annotations and the NetworkAttachmentDefinitions that those name."},
		restartPlugin,
		deleteBridge,
		killPlugin,
	},
	Patterns: []facts.ErrorPattern{
		{Marker: "failed to setup network for sandbox"},  // containerd
		{Marker: "failed to create pod network sandbox"}, // CRI-O
		{Marker: "failed to set up pod", Regexp: rule.NetworkError},
		{Marker: "rror adding", Regexp: addingToNetwork},
	},
	Needs:       []rule.Need{rule.NeedLog, rule.NeedPods},
	Rule:        findCNIAddFailed,
	ClusterRule: fromEvents(setUp, "FailedCreatePodSandBox"),
	Saved: fromSavedLog(setUp,
		rule.Markers(facts.ErrorPattern{}, " failed (add): ", "failed to set up sandbox container", "rror while adding to cni ", "rror adding pod to network", "rror adding container to network",
			"Failed to setup network for pod", "with SetupNetworkError", "failed to find network info for sandbox", "failed to get network status for pod sandbox"),
		rule.Markers(facts.ErrorPattern{Unless: notOfAdd}, pluginWordings...)),
}

// pluginWordings show an error to be libcni's or a plugin's, though it has lost the runtime's words before it.
var pluginWordings = []string{
	"netplugin failed", "failed to find plugin ", "incompatible CNI versions", // libcni
	"failed to delegate add", "failed to set bridge addr", "failed to allocate for range", "container veth name", "/run/flannel/subnet.env: no such file", // The standard plugins and flannel
	"/var/lib/calico/nodename: no such file", "error getting ClusterInformation", "error adding host side routes", // Calico
	"ilium API client timeout", "nable to connect to Cilium", "IP via local cilium agent", "nable to create endpoint: ", // Cilium
	"error in invoke ", "CmdAdd", "CNI request failed", "failed to send CNI request", "error at storage engine", // Multus, OVN-Kubernetes and Whereabouts
	"add cmd: ", "IPAM Invoker Add failed", "unable to allocate IP address: ", "request ip return ", // AWS, Azure, Weave and Kube-OVN
}

// notOfAdd matches the other calls that can end in a plugin's error, and a pod's own look for a plugin of another kind.
var notOfAdd = regexp.MustCompile(`(?i)destroy|tear ?down|\bdel(?:ete|eting| cmd|Network)\b|(?:Cmd|Delegate ?|Conflist )Del|removing|(?:Kill|Stop) ?(?:Pod)?Sandbox|status hook|volume`)

// addingToNetwork matches the lines in which dockershim and CRI-O log a plugin's error themselves.
var addingToNetwork = regexp.MustCompile(`[Ee]rror adding (?:network: |\S+ to network |pod \S+ to CNI network )`)

// findCNIAddFailed also takes the errors of DEL for a pod that is starting: a plugin that cannot undo its failed ADD is never asked for another.
func findCNIAddFailed(v *rule.View) []rule.Finding {
	successes := added(v)
	return v.SandboxFindings(findFailures(v, setUp, successes), successes)
}
