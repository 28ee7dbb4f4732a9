package judge

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/nodesleuth/nodesleuth/agent/diagnose"
	"github.com/nodesleuth/nodesleuth/agent/state"
	"github.com/nodesleuth/nodesleuth/cmd/internal/gather"
)

// PodReport answers kubectl sleuth pod.
type PodReport struct {
	Report
	// Pod is NAMESPACE/NAME.
	Pod string `json:"pod"`
	// State is a word such as "ContainerCreating".
	State     string      `json:"state"`
	Node      string      `json:"node"`
	NodeState NodeState   `json:"nodeState,omitempty"`
	Volumes   []PodVolume `json:"volumes"`
	// Events are Kubernetes' own latest warnings about the pod.
	Events []string `json:"events"`
	// AlsoOnNode are the node's findings that are not known to bear on this pod.
	AlsoOnNode []state.Finding `json:"alsoOnNode"`
}

// Pod says why a pod is stuck.
func (j Judge) Pod(view gather.Pod) PodReport {
	pod := view.Pod
	report := PodReport{Pod: nameOf(pod), State: podState(pod), Node: pod.Spec.NodeName, Events: othersWarnings(view.Events)}
	if report.Node != "" {
		report.NodeState, _ = stateOf(view.Nodes[report.Node])
	}
	told, others := agentsWord(view)
	findings := merge(j.fromAPI(view), slices.DeleteFunc(told, func(f state.Finding) bool { return isOvertaken(f, view) }))
	for i := range findings {
		j.addPodSteps(&findings[i], view)
	}
	report.Report, report.AlsoOnNode, report.Volumes = newReport(view.Basis, findings), append([]state.Finding{}, others...), volumesOf(view, findings)
	if view.Agent != nil {
		for _, gap := range view.Agent.Unchecked {
			var reasons []string
			for _, reason := range gap.Reasons {
				reasons = append(reasons, string(reason))
			}
			report.Unseen = append(report.Unseen, fmt.Sprintf("The agent cannot check %s: %s.", Some(reasons, 3), strings.TrimSuffix(gap.Because, ".")))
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
	last := func(event corev1.Event) time.Time {
		return latest(latest(event.LastTimestamp.Time, event.EventTime.Time), orZero(event.Series).LastObservedTime.Time)
	}
	lines, seen := []string{}, map[string]bool{}
	for _, event := range slices.SortedStableFunc(slices.Values(events), func(a, b corev1.Event) int { return last(b).Compare(last(a)) }) {
		if event.Type == corev1.EventTypeWarning && event.Source.Component != gather.EventSource && !seen[event.Reason] {
			lines, seen[event.Reason] = append(lines, fmt.Sprintf("%s %s: %s", stamp(last(event)), event.Reason, event.Message)), true
		}
	}
	return lines
}

// merge keeps one finding of each reason, and one about attaching, and drops the symptoms of the others.
// What the API shows comes first, as it is the newer, and is worded for this pod alone.
func merge(fromAPI, told []state.Finding) (merged []state.Finding) {
	all := slices.Concat(fromAPI, told)
	sortFindings(all)
	for i, f := range all {
		entry, _ := diagnose.Lookup(f.Reason)
		if !slices.ContainsFunc(all[:i], func(root state.Finding) bool {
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
func sortedChains(view gather.Pod) (chains []gather.Chain) {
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
func (j Judge) addPodSteps(f *state.Finding, view gather.Pod) {
	entry, _ := diagnose.Lookup(f.Reason)
	for _, chain := range sortedChains(view) {
		if !names(f.Message, chain.VolumeName) {
			continue
		}
		if image := chain.Query().RBDImage; image != "" {
			fillIn(f, "POOL/IMAGE", shell(image))
		}
		if entry.Condition == diagnose.VolumeAttachProblem {
			j.addAttachments(f, view, chain)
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

func fillIn(f *state.Finding, placeholder, value string) {
	for i, step := range f.SafeSteps {
		f.SafeSteps[i] = strings.ReplaceAll(step, placeholder, value)
	}
}

func (j Judge) addAttachments(f *state.Finding, view gather.Pod, chain gather.Chain) {
	for i, object := range chain.Attachments.Items {
		attachment := attachmentOf(&chain.Attachments.Items[i], view.Nodes[object.Spec.NodeName])
		f.Evidence = append(slices.DeleteFunc(f.Evidence, func(quote string) bool { return quote == attachment.Error }), attachment.sentence())
		if f.Reason == diagnose.VolumeAttachedElsewhere && attachment.Node != view.Pod.Spec.NodeName {
			f.Message = strings.Replace(f.Message, "another node", "node "+attachment.Node+attachment.NodeState.which(), 1)
			// The agent's first step is to find that node.
			f.SafeSteps = slices.DeleteFunc(f.SafeSteps, func(step string) bool { return strings.HasPrefix(step, "find that node") })
		}
	}
	if i := slices.IndexFunc(view.Attachers, func(a gather.Attacher) bool { return a.Driver == chain.Driver() }); i >= 0 {
		j.blameAttacher(f, view.Attachers[i])
	}
	if !slices.Contains(f.SafeSteps, diagnose.StepFindHolder) {
		f.SafeSteps = append(f.SafeSteps, diagnose.StepFindHolder)
	}
	f.SafeSteps = spellOut(f.SafeSteps, diagnose.StepFindHolder, j.askWhoHolds(chain.VolumeName))
}
