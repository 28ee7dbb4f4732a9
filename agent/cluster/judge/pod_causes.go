package judge

import (
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/nodesleuth/nodesleuth/agent/api"
	"github.com/nodesleuth/nodesleuth/agent/cluster"
	"github.com/nodesleuth/nodesleuth/agent/diagnose"
	"github.com/nodesleuth/nodesleuth/probes/facts"
	"github.com/nodesleuth/nodesleuth/probes/objects"
)

// agentsWord parts the findings of the pod's node into the pod's and the rest.
// If the agent has not answered, they are what it last told the API: its conditions, and its warnings on the pod.
func agentsWord(view cluster.Pod, warnings []corev1.Event) (own, others []api.Finding) {
	name, node := nameOf(view.Pod), view.Nodes[view.Pod.Spec.NodeName].Value
	stage := objects.Pod(view.Pod).Stage
	waits := stage == facts.PodCreating || stage == facts.PodConfiguring

	var onNode []api.Finding
	if view.Agent != nil {
		onNode = view.Agent.Findings
	} else {
		own = fromEvents(view, warnings, waits)
		if node != nil {
			onNode = withChurn(raisedOn(node, view.Now), node.Name, view.Neighbours, view.Now)
		}
	}
	for _, f := range onNode {
		// These stop every pod from starting or leaving, whether or not they name it.
		stopsAll := len(f.Pods) == 0 && slices.Contains([]diagnose.Condition{diagnose.APIServerProblem, diagnose.KubeletAuthProblem, diagnose.PodRuntimeProblem}, f.Condition)
		if slices.Contains(f.Pods, name) || names(f.Message, name) || (stopsAll && (waits || stage == facts.PodLeaving)) {
			f.SafeSteps, f.Evidence = slices.Clone(f.SafeSteps), slices.Clone(f.Evidence)
			own = append(own, f)
		} else if !slices.ContainsFunc(own, func(told api.Finding) bool { return view.Agent == nil && told.Reason == f.Reason }) {
			others = append(others, f)
		}
	}
	return own, others
}

func fromEvents(view cluster.Pod, warnings []corev1.Event, waits bool) (findings []api.Finding) {
	for _, event := range warnings {
		f := parseTold(event.Reason, event.Message, view.Pod.Spec.NodeName)
		// The agent may have died before it could say that the wait was over.
		if strings.HasPrefix(f.Message, "this pod waits") && !waits {
			continue
		}
		f.Pods = []string{nameOf(view.Pod)}
		f.Evidence = append(f.Evidence, "This is from the agent's Event of "+stamp(event.LastTimestamp.Time)+". The agent could not be asked whether it still holds.")
		findings = append(findings, f)
	}
	return findings
}

// fromAPI needs no agent.
func (j Judge) fromAPI(view cluster.Pod) (findings []api.Finding) {
	pod, node := view.Pod, view.Nodes[view.Pod.Spec.NodeName]
	stage := objects.Pod(pod).Stage
	if f, _, ok := j.strandedByAny(pod, sortedChains(view), view.AllNodes); ok {
		findings = append(findings, f)
	}
	for _, chain := range sortedChains(view) {
		if f, ok := j.unboundClaim(pod, chain); ok && stage == facts.PodCreating {
			findings = append(findings, f)
		} else if f, ok := j.misplaced(pod, chain, node.Value); ok {
			findings = append(findings, f)
		} else if f, ok := onDownNode(chain.VolumeName, pod.Spec.NodeName, node); ok && stage != facts.PodFinished && isAttachedTo(chain, pod.Spec.NodeName, node.Value) {
			f.Pods = []string{nameOf(pod)}
			findings = append(findings, f)
		}
	}
	return append(findings, runRules(pod, view.Bound, view.Now)...)
}

func isAttachedTo(chain cluster.Chain, name string, node *corev1.Node) bool {
	attachment := chain.AttachmentTo(name)
	return (attachment != nil && attachment.Status.Attached) || (attachment == nil && chain.AttachedTo(node))
}

// isOvertaken reports whether the API shows every volume past the stage that a finding of the agent's is about.
// The agent looks again only every so often, and a kubelet logs no recovery.
func isOvertaken(f api.Finding, view cluster.Pod) bool {
	stage, chains := stageOf(f.Reason), sortedChains(view)
	return len(chains) > 0 && !slices.ContainsFunc(chains, func(chain cluster.Chain) bool {
		switch claim := chain.Claim.Value; stage {
		case claimStage:
			return claim == nil || claim.Status.Phase != corev1.ClaimBound || claim.DeletionTimestamp != nil
		case attachmentStage:
			return !slices.Contains([]StageState{Done, NotNeeded}, attachmentStageOf(view, chain).State)
		default:
			return true
		}
	})
}
