package cluster

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/utils/ptr"

	"github.com/nodesleuth/nodesleuth/agent/api"
	"github.com/nodesleuth/nodesleuth/agent/diagnose"
	"github.com/nodesleuth/nodesleuth/agent/internal/words"
	"github.com/nodesleuth/nodesleuth/probes/facts"
)

// Report says where the pod is, and why it is stuck.
func (view Pod) Report() api.PodReport {
	c := view.facts()
	pod, node := c.Pods[0], view.Nodes[view.Pod.Spec.NodeName].Value
	report := api.PodReport{Pod: pod.String(), State: pod.State, Node: pod.Node, Events: kubernetesWarnings(view.Events), AlsoOnNode: []api.Finding{}}
	if pod.Node != "" {
		report.NodeState = c.Node(pod.Node).State
	}
	warnings, unverified := agentEvents(view.Events, node, c.Time)
	report.Unverified = append([]string{}, unverified...)

	fromAPI, _, positions := diagnoseCluster(&facts.Snapshot{Cluster: c, Storage: facts.Storage{Volumes: append(boundVolumes(c), view.Bound...)}})
	at := view.position(positions)
	var own, onNode, fromStatuses []api.Finding
	for _, f := range fromAPI {
		if entryOf(f).Condition == diagnose.PodRuntimeProblem {
			fromStatuses = append(fromStatuses, f)
		} else if slices.Contains(f.Pods, report.Pod) {
			own = append(own, f)
		}
	}
	var reported []api.Finding
	if view.Agent != nil {
		onNode = view.Agent.Findings
	} else if reported = fromPodEvents(c, warnings, at); node != nil {
		onNode = withUnreported(withoutReasonsOf(reported, fromConditions(c, node)), fromStatuses)
	}
	for _, f := range onNode {
		if slices.Contains(f.Pods, report.Pod) || view.holdsUpUnlisted(f, at) {
			reported = append(reported, f)
		} else {
			report.AlsoOnNode = append(report.AlsoOnNode, f)
		}
	}
	// What the API shows comes first, as it is the newer, and is worded for this pod alone.
	findings := rootCauses(append(own, slices.DeleteFunc(reported, func(f api.Finding) bool { return isOvertaken(c, f) })...))

	var unchecked []string
	for _, gap := range ptr.Deref(view.Agent, api.Node{}).Unchecked {
		unchecked = append(unchecked, fmt.Sprintf("The agent cannot check %s: %s.", words.Some(gap.Reasons, 3), strings.TrimSuffix(gap.Because, ".")))
	}
	report.Report, report.Volumes, report.Stages = newReport(c, findings, view.Unseen, unchecked), podVolumes(c, view.Agent, findings), view.stages(at, findings)
	return report
}

func (view Pod) facts() *facts.Cluster {
	c, own := newFacts(facts.OnePod, view.Basis, view.AllNodes), view.Pod.Spec.NodeName
	nodes := slices.Clone(view.AllNodes.Items)
	for name, node := range view.Nodes {
		if addNode(c, name, node, name == own && view.Agent != nil); node.Value != nil && own != "" {
			nodes = append(nodes, *node.Value)
		}
	}
	addStatuses(c, own, view.Neighbours)
	for _, claim := range slices.Sorted(maps.Keys(view.Chains)) {
		addVolume(c, view.Chains[claim], nodes)
	}
	for _, attacher := range view.Attachers {
		addAttacher(c, attacher)
	}
	addPod(c, view.Pod, c.Volumes, nodes)
	return c
}

// fromPodEvents stands in for an agent that has not answered.
func fromPodEvents(c *facts.Cluster, warnings []corev1.Event, at diagnose.Position) (findings []api.Finding) {
	pod := c.Pods[0]
	for _, event := range warnings {
		f := fromEvent(c, event, pod.Node)
		// The agent may have died before it could say that the wait was over.
		if waits := pod.Stage == facts.PodCreating || pod.Stage == facts.PodConfiguring; !waits && slices.Contains(diagnose.Starting, f.Stage) && !slices.Contains(at.Possible, f.Stage) {
			continue
		}
		if len(f.Volumes) == 0 && len(c.Volumes) == 1 && f.Condition != "" && entryOf(f).Breaks == diagnose.PartDevice {
			f.Volumes = []string{c.Volumes[0].Name}
		}
		f.Pods = []string{pod.String()}
		f.Evidence = append(f.Evidence, "This is from the agent's Event of "+stamp(event.LastTimestamp.Time)+". The agent could not be asked whether it still holds.")
		findings = append(findings, f)
	}
	return findings
}

// holdsUpUnlisted reports whether a finding that lists no pod, as a condition never does, holds up every pod at this one's stage.
func (view Pod) holdsUpUnlisted(f api.Finding, at diagnose.Position) bool {
	entry := entryOf(f)
	isNodeWide := entry.NodeWide || (view.Agent == nil && entry.Breaks == "")
	return len(f.Pods) == 0 && isNodeWide && at.Stage != diagnose.StageRunning &&
		slices.ContainsFunc(at.Possible, func(stage diagnose.Stage) bool { return slices.Contains(entry.Stages, stage) })
}

// isOvertaken reports whether the API shows every volume past the part that an agent's finding is about.
// The agent reads the API only every so often, and a kubelet logs no recovery.
func isOvertaken(c *facts.Cluster, f api.Finding) bool {
	return len(c.Volumes) > 0 && !slices.ContainsFunc(c.Volumes, func(volume *facts.ClusterVolume) bool {
		switch state := attachmentPart(c, c.Pods[0].Node, volume).State; entryOf(f).Breaks {
		case diagnose.PartClaim:
			return !volume.PVC.IsUsable()
		case diagnose.PartAttachment:
			return state != api.Done && state != api.NotNeeded
		default:
			return true
		}
	})
}

// rootCauses keeps the first of one pod's findings of each reason, and the first about an attachment. It drops the symptoms of the others.
func rootCauses(all []api.Finding) (kept []api.Finding) {
	for i, f := range sortFindings(all) {
		if !slices.ContainsFunc(all[:i], func(root api.Finding) bool {
			return root.Reason == f.Reason || hides(root, f) || (entryOf(f).Breaks == diagnose.PartAttachment && entryOf(root).Breaks == diagnose.PartAttachment)
		}) {
			kept = append(kept, f)
		}
	}
	return kept
}

// position prefers the agent's, since the agent sees the mounts and the sandbox.
func (view Pod) position(fromAPI map[string]diagnose.Position) diagnose.Position {
	at, ok := fromAPI[string(view.Pod.UID)]
	if !ok {
		return diagnose.Position{Stage: diagnose.StageRunning, Possible: []diagnose.Stage{diagnose.StageRunning}}
	}
	for _, pod := range ptr.Deref(view.Agent, api.Node{}).Pods {
		// Its answer may be from before the pod was deleted.
		if pod.UID == string(view.Pod.UID) && slices.Contains(diagnose.Stopping, pod.Stage) == slices.Contains(diagnose.Stopping, at.Stage) {
			return diagnose.Position{Stage: pod.Stage, Possible: pod.Possible, Since: pod.Since}
		}
	}
	return at
}

// stages lists those of a pod that starts, or of one that stops. The root cause says which is broken, where the position leaves that open.
func (view Pod) stages(at diagnose.Position, findings []api.Finding) (stages []api.StageProgress) {
	current := api.StageProgress{Name: at.Stage, State: api.InProgress, Since: at.Since}
	if len(findings) > 0 {
		root := findings[0]
		if current.State, current.Reason = api.Broken, root.Reason; root.Stage != at.Stage && slices.Contains(at.Possible, root.Stage) {
			current.Name, current.Since = root.Stage, root.Since
		}
		current.Since = cmp.Or(current.Since, root.Since)
	} else if at.Stage == diagnose.StageRunning {
		current.State = api.Done
	}
	current.Since = utc(current.Since)

	order := slices.Concat(diagnose.BeforeNode, diagnose.Starting, []diagnose.Stage{diagnose.StageRunning})
	if slices.Contains(diagnose.Stopping, current.Name) {
		order = diagnose.Stopping
	}
	state := api.Done
	for _, name := range order {
		switch {
		case name == current.Name:
			stages, state = append(stages, current), api.NotYet
		case !view.needs(name):
			stages = append(stages, api.StageProgress{Name: name, State: api.NotNeeded})
		case slices.Contains(at.Possible, name) && (current.Reason == "" || entryOf(findings[0]).Breaks == ""):
			stages = append(stages, api.StageProgress{Name: name, State: api.Unseen})
		default:
			stages = append(stages, api.StageProgress{Name: name, State: state})
		}
	}
	return stages
}

func (view Pod) needs(stage diagnose.Stage) bool {
	switch stage {
	case diagnose.StageProvisioning:
		return len(view.Chains) > 0
	case diagnose.StageAttach:
		return slices.ContainsFunc(slices.Collect(maps.Values(view.Chains)), func(chain Chain) bool { return !chain.NoAttach })
	case diagnose.StageNetwork, diagnose.StageNetworkTeardown:
		return !view.Pod.Spec.HostNetwork
	case diagnose.StageInit:
		return len(view.Pod.Spec.InitContainers) > 0
	default:
		return true
	}
}
