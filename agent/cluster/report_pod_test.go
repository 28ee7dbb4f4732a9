package cluster

import (
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/nodesleuth/nodesleuth/agent/api"
	"github.com/nodesleuth/nodesleuth/agent/diagnose"
	"github.com/nodesleuth/nodesleuth/probes/facts"
)

func podView(node string) Pod {
	return Pod{
		Basis: Basis{Now: now}, Pod: new(newPod("db-0", node)), Chains: map[string]Chain{"db": newChain()},
		Nodes: map[string]Object[corev1.Node]{"a": known(new(newNode("a", "", corev1.ConditionUnknown))), "b": known(new(newNode("b", "", corev1.ConditionTrue)))},
	}
}

// answerTo gives the findings, and then "broken STAGE" for each that is.
func answerTo(view Pod) []string {
	report := view.Report()
	texts := textOf(report.Findings)
	for _, volume := range report.Volumes {
		for _, stage := range volume.Stages {
			if stage.State == api.Broken {
				texts = append(texts, "broken "+string(stage.Name))
			}
		}
	}
	return texts
}

// wantNoCause requires that the pod is called stuck, and that nothing is blamed for it.
func wantNoCause(t *testing.T, name string, view Pod) {
	t.Helper()
	if found := view.Report().Findings; len(found) != 1 || found[0].Reason != "PodStuck" {
		t.Errorf("%s: want only PodStuck, got %q", name, textOf(found))
	}
}

func unschedulable(message string, nodes ...corev1.Node) Pod {
	view := podView("")
	view.AllNodes, view.Pod.Status.Conditions = all(nodes...), []corev1.PodCondition{{Type: corev1.PodScheduled, Reason: corev1.PodReasonUnschedulable, Message: message}}
	volume := view.Chains["db"].Volume.Value
	volume.Labels = map[string]string{corev1.LabelFailureDomainBetaZone: "eu-1a"}
	volume.Spec.PersistentVolumeSource = corev1.PersistentVolumeSource{AWSElasticBlockStore: &corev1.AWSElasticBlockStoreVolumeSource{VolumeID: "aws://eu-1a/vol-1"}}
	return view
}

func TestStrandedByZone(t *testing.T) {
	near, far := newNode("near", "eu-1a", corev1.ConditionTrue), newNode("far", "eu-1b", corev1.ConditionTrue)
	wantText(t, "no node there", answerTo(unschedulable("1 Insufficient cpu", far)), "VolumeNodeAffinityConflict: ", "aws://eu-1a/vol-1", "is eu-1a, and no node has that",
		"eu-1b (1 node)", "gp2 has Immediate binding", "Retain", "create-snapshot --volume-id vol-1`", "restore it in eu-1b", "broken PV")
	wantNoCause(t, "the zone is not the trouble", unschedulable("2 Insufficient cpu", near, far))
	near.Spec.Unschedulable = true
	wantText(t, "cordoned", answerTo(unschedulable("1 node(s) had no available volume zone", near, far)), "near (cordoned)")

	view := unschedulable("1 node(s) had volume node affinity conflict")
	view.AllNodes.Known = false
	wantText(t, "the nodes are not seen", answerTo(view), "is eu-1a, and the scheduler finds none")
}

func TestVolumesInTwoZones(t *testing.T) {
	view := unschedulable("2 node(s) had volume node affinity conflict", newNode("a", "eu-1a", corev1.ConditionTrue), newNode("b", "eu-1b", corev1.ConditionTrue))
	wal := newChain()
	wal.ClaimName, wal.VolumeName, wal.Volume.Value.Name = "wal", "pv-2", "pv-2"
	view.Chains["wal"] = wal

	wal.Volume.Value.Labels = map[string]string{corev1.LabelTopologyZone: "eu-1c"}
	wantText(t, "no node in the second's", answerTo(view), "volume pv-2 (vol-1) needs", "pv-1 is in eu-1a", "Snapshot the volume, and restore it in eu-1a", "!add one there", "!Or snapshot")
	wal.Volume.Value.Labels[corev1.LabelTopologyZone] = "eu-1b"
	wantText(t, "nodes in both", answerTo(view), "volume pv-1 ", "pv-2 is in eu-1b, so adding a node cannot help", "restore it in eu-1b", "!add one there")
	wal.Volume.Value.Labels[corev1.LabelTopologyZone] = "eu-1a"
	wantText(t, "one zone", answerTo(view), "add one there", "!cannot help")
}

func TestUnboundClaims(t *testing.T) {
	view := unschedulable("2 Insufficient cpu")
	chain := newChain()
	chain.VolumeName, chain.Volume.Value, chain.Claim.Value.Status.Phase = "", nil, corev1.ClaimPending
	view.Chains["db"] = chain
	wantText(t, "Immediate", answerTo(view), "VolumeClaimNotReady: ", "describe pvc db --namespace shop", "broken claim")
	chain.Class.Value.VolumeBindingMode = new(storagev1.VolumeBindingWaitForFirstConsumer)
	wantNoCause(t, "it waits for the pod", view)
}

func TestTheAgentsCauseComesFirst(t *testing.T) {
	view := podView("b")
	view.Agent = &api.Node{Findings: []api.Finding{{Reason: "MountHung", Pods: []string{"shop/other"}}}}
	wantNoCause(t, "another pod's finding", view)
	if report := view.Report(); len(report.AlsoOnNode) != 1 {
		t.Errorf("another pod's finding gave %+v", report)
	}
	view.Agent.Findings = []api.Finding{{Reason: "CSIOperationStuck", Condition: diagnose.VolumeMountProblem, Node: "b", Volumes: []string{"pv-1"}, Pods: []string{"shop/db-0"}}}
	wantText(t, "the driver", answerTo(view), "CSIOperationStuck: ", "spec.nodeName=b", "broken mount")
	view.Agent.Findings = []api.Finding{{Reason: "VolumeClaimNotReady", Pods: []string{"shop/db-0"}}}
	wantNoCause(t, "the claim has been bound since", view)
	view.Agent.Time, view.Agent.Pods = now, []api.PodStage{{UID: "uid", Stage: "lookup", Possible: []diagnose.Stage{"lookup"}}}
	wantNoCause(t, "and the agent sees the pod", view)
	view.Agent.Pods = nil

	view.Bound = []facts.BoundVolume{{PodUID: "uid", Name: "pv-1", Attachment: facts.Attachment{State: facts.AttachUntouched}}}
	view.Agent.Findings = []api.Finding{{Reason: "NodeAuthorizerLag", Condition: diagnose.KubeletAuthProblem, Pods: []string{"shop/db-0"}}}
	wantText(t, "a root cause", answerTo(view), "NodeAuthorizerLag: ", "!VolumeNotAttached", "!broken")
}

func TestTheRulesRunWithoutAnAgent(t *testing.T) {
	view, chain := podView("b"), newChain()
	view.Bound = []facts.BoundVolume{{PodUID: "uid", Name: "pv-1", Driver: "disk.csi", SingleNode: true, Attachment: facts.Attachment{State: facts.AttachNotRequested}}}
	wantText(t, "no attachment", answerTo(view), "VolumeNotAttached: ", "broken attachment")

	view.Bound[0].Attachment = facts.Attachment{State: facts.HeldElsewhere, Holder: facts.VolumeHolder{Node: "a", NotReady: true}}
	chain.Attachments = all(newAttachment("a", time.Hour, true))
	view.Chains["db"], view.Attachers = chain, []Attacher{newAttacher(time.Hour, 1)}
	wantText(t, "another node's", answerTo(view), "VolumeAttachedElsewhere: ", "attached to node a, which is NotReady", "renewed 60m ago", "sleuth volume pv/pv-1",
		"!VolumeNotAttached", "!find that node")
}

func warning(object string, f diagnose.Finding, age time.Duration) corev1.Event {
	f.Pods = append(f.Pods, diagnose.AffectedPod{PodRef: facts.PodRef{Namespace: "shop", Name: "db-0"}})
	return corev1.Event{
		ObjectMeta:     metav1.ObjectMeta{Annotations: map[string]string{api.FindingAnnotation: api.NodeEventFinding(f, now.Add(-time.Hour)).Annotation()}},
		InvolvedObject: corev1.ObjectReference{Name: object}, Source: corev1.EventSource{Component: eventSource},
		Type: corev1.EventTypeWarning, Reason: string(f.Reason), Message: f.Message(now.Add(-time.Hour), ""), LastTimestamp: ago(age),
	}
}
