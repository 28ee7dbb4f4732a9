package network

import (
	"regexp"

	"github.com/nodesleuth/nodesleuth/agent/diagnose/internal/rule"
	"github.com/nodesleuth/nodesleuth/probes/facts"
)

const tearDown = "tear down networks"

var cniDeleteFailed = rule.Entry{
	Reason:         "CNIDeleteFailed",
	Condition:      rule.PodNetworkProblem,
	Owner:          rule.OwnerNetwork,
	EventAfter:     rule.EventDelay,
	ConditionAfter: rule.ConditionDelay,
	AfterBoot:      rule.BootDelay,
	Stages:         []rule.Stage{rule.StageNetworkTeardown},
	Hides:          rule.Symptoms{At: []rule.Stage{rule.StageNetworkTeardown}, Reasons: []rule.Reason{"VolumeUnmountStuck"}},
	Meaning: "A pod stays Terminating, or a Job's pod does not complete, because a CNI plugin fails to tear down its network or has hung for 30 s. " +
		"Its containers have stopped, and its volumes stay mounted. The node is held at fault on the same terms as for CNIAddFailed. " +
		"A kubelet before 1.22 removes the pod in spite of an error, and leaks its address.",
	ClearedBy: "The pod's network is torn down, or the pod is gone.",
	Steps: []rule.Step{
		{ID: "check-network-plugin", Text: "Check that the network plugin's pod is ready on this node, and read its log. The kubelet retries by itself."},
		{ID: "restore-network-plugin", Text: "If the plugin was uninstalled before its pods, install it again until they have gone."},
		{
			ID: "force-delete", Risk: rule.RiskDisruption,
			Text: "Deleting the pod by force only removes it from the API. Its address stays reserved and its volumes stay mounted, so its successor may not get them.",
		},
		killPlugin,
	},
	Patterns: []facts.ErrorPattern{
		{Marker: "failed to destroy network for"},           // containerd and CRI-O
		{Marker: "network teardown failed for pod sandbox"}, // Newer releases of CRI-O
		{Marker: "failed to teardown pod", Regexp: rule.NetworkError},
		{Marker: "rror deleting", Regexp: regexp.MustCompile(`[Ee]rror deleting (?:network: |\S+ from network )`)},
	},
	Needs:       []rule.Need{rule.NeedLog, rule.NeedPods},
	Rule:        findCNIDeleteFailed,
	ClusterRule: fromEvents(tearDown, "FailedKillPod"),
	Saved: fromSavedLog(tearDown, rule.Markers(facts.ErrorPattern{},
		" failed (delete): ", "Error while removing network from", "error removing pod ", "rror deleting pod from network", "Failed to teardown network for pod", "with TeardownNetworkError",
		// The plugins' own words.
		"CmdDel", "del cmd: ", "invoking DelegateDel", "result from DelNetwork", "unable to release IP address")),
}

func findCNIDeleteFailed(v *rule.View) []rule.Finding {
	return v.SandboxFindings(findFailures(v, tearDown, v.CNI.Deleted), v.CNI.Deleted)
}
