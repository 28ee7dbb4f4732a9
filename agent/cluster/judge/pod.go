package judge

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/nodesleuth/nodesleuth/agent/api"
	"github.com/nodesleuth/nodesleuth/agent/cluster"
	"github.com/nodesleuth/nodesleuth/agent/diagnose"
	"github.com/nodesleuth/nodesleuth/agent/internal/words"
)

// Pod says why a pod is stuck.
func (j Judge) Pod(view cluster.Pod) PodReport {
	pod := view.Pod
	report := PodReport{Pod: nameOf(pod), State: podState(pod), Node: pod.Spec.NodeName, Events: othersWarnings(view.Events)}
	if report.Node != "" {
		report.NodeState, _ = stateOf(view.Nodes[report.Node])
	}
	warnings, unverified := agentEvents(view.Events, view.Nodes[report.Node].Value, view.Now)
	report.Unverified = append([]string{}, unverified...)
	told, others := agentsWord(view, warnings)
	findings := merge(j.fromAPI(view), slices.DeleteFunc(told, func(f api.Finding) bool { return isOvertaken(f, view) }))
	for i := range findings {
		j.addPodSteps(&findings[i], view)
	}
	report.Report, report.AlsoOnNode, report.Volumes = newReport(view.Basis, findings), append([]api.Finding{}, others...), volumesOf(view, findings)
	if view.Agent != nil {
		for _, gap := range view.Agent.Unchecked {
			var reasons []string
			for _, reason := range gap.Reasons {
				reasons = append(reasons, string(reason))
			}
			report.Unseen = append(report.Unseen, fmt.Sprintf("The agent cannot check %s: %s.", words.Some(reasons, 3), strings.TrimSuffix(gap.Because, ".")))
		}
	}
	return report
}

// podState is much like kubectl's STATUS.
func podState(pod *corev1.Pod) string {
	switch {
	case pod.DeletionTimestamp != nil:
		return "Terminating"
	case refusal(pod) != nil:
		return "Unschedulable"
	case pod.Status.Reason != "":
		return pod.Status.Reason
	}
	for _, container := range slices.Concat(pod.Status.InitContainerStatuses, pod.Status.ContainerStatuses) {
		if waiting := container.State.Waiting; waiting != nil && waiting.Reason != "" {
			return waiting.Reason
		}
	}
	return string(pod.Status.Phase)
}

// othersWarnings gives the latest of each reason, the newest first.
func othersWarnings(events []corev1.Event) []string {
	lines, seen := []string{}, map[string]bool{}
	for _, event := range newestFirst(events) {
		if event.Type == corev1.EventTypeWarning && !isInAgentsName(event) && !seen[event.Reason] {
			lines, seen[event.Reason] = append(lines, fmt.Sprintf("%s %s: %s", stamp(lastSeen(event)), event.Reason, event.Message)), true
		}
	}
	return lines
}

// merge keeps one finding of each reason, and one about attaching, and drops the symptoms of the others.
// What the API shows comes first, as it is the newer, and is worded for this pod alone.
func merge(fromAPI, told []api.Finding) (merged []api.Finding) {
	all := slices.Concat(fromAPI, told)
	sortFindings(all)
	for i, f := range all {
		entry, _ := diagnose.Lookup(f.Reason)
		if !slices.ContainsFunc(all[:i], func(root api.Finding) bool {
			rootEntry, _ := diagnose.Lookup(root.Reason)
			hides := slices.Contains(entry.HiddenBy, root.Reason) && (root.Condition == rootEntry.Condition || root.Owner == diagnose.OwnerWorkload)
			return root.Reason == f.Reason || hides || (entry.Condition == diagnose.VolumeAttachProblem && rootEntry.Condition == entry.Condition)
		}) {
			merged = append(merged, f)
		}
	}
	return merged
}

// sortedChains gives the same order at each run.
func sortedChains(view cluster.Pod) (chains []cluster.Chain) {
	for _, claim := range slices.Sorted(maps.Keys(view.Chains)) {
		chains = append(chains, view.Chains[claim])
	}
	return chains
}

// names reports whether a message has the name as a word of its own.
func names(message, name string) bool {
	return name != "" && slices.ContainsFunc(strings.Fields(message), func(word string) bool { return strings.Trim(word, `.,:;()"`) == name })
}

// addPodSteps fills in the real names, and adds what the API shows of the volume that the finding is about.
func (j Judge) addPodSteps(f *api.Finding, view cluster.Pod) {
	entry, _ := diagnose.Lookup(f.Reason)
	for _, chain := range sortedChains(view) {
		if !names(f.Message, chain.VolumeName) {
			continue
		}
		if image := chain.Query().RBDImage; image != "" {
			fillIn(f, "POOL/IMAGE", shell(image))
		}
		if entry.Condition == diagnose.VolumeAttachProblem {
			j.explainAttachment(f, view, chain)
			return
		}
		if entry.Condition == diagnose.RBDProblem || f.Reason == diagnose.VolumeUnmountStuck {
			f.SafeSteps = append(f.SafeSteps, j.askWhoHolds(chain.VolumeName))
		}
	}
	fillIn(f, "grep UID", "grep "+string(view.Pod.UID))
	fillIn(f, "pods/UID/", "pods/"+string(view.Pod.UID)+"/")
	switch {
	case f.Node == "" || f.Owner == diagnose.OwnerWorkload || entry.Condition == "":
	case entry.Condition == diagnose.APIServerProblem || entry.Condition == diagnose.KubeletAuthProblem:
		f.SafeSteps = append(f.SafeSteps, step("See how many nodes have the same", j.kubectl("sleuth", "nodes")))
	case entry.Condition == diagnose.VolumeMountProblem:
		f.SafeSteps = append(f.SafeSteps, step("Find the driver's pod on the node", j.kubectl("get", "pods", "--all-namespaces", "--field-selector", "spec.nodeName="+f.Node)))
	default:
		f.SafeSteps = append(f.SafeSteps, j.describeNode(f.Node))
	}
}

func fillIn(f *api.Finding, placeholder, value string) {
	for i, step := range f.SafeSteps {
		f.SafeSteps[i] = strings.ReplaceAll(step, placeholder, value)
	}
}
