package judge

import (
	"fmt"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"github.com/nodesleuth/nodesleuth/agent/api"
	"github.com/nodesleuth/nodesleuth/agent/cluster"
	"github.com/nodesleuth/nodesleuth/agent/diagnose"
)

// usedOnA is a volume that is attached to node a for a pod that has yet to start, and whose agent has the findings.
func usedOnA(findings ...api.Finding) cluster.Volume {
	view := released()
	view.Pods, view.Nodes[0].Agent = all(newPod("db-0", "a")), &api.Node{Node: "a", Findings: findings}
	return view
}

func raise(node *corev1.Node, reason diagnose.Reason, summary string) {
	node.Status.Conditions = append(node.Status.Conditions, corev1.NodeCondition{
		Type: corev1.NodeConditionType(diagnose.VolumeHealthProblem), Status: corev1.ConditionTrue, Reason: string(reason), LastHeartbeatTime: ago(0),
		Message: diagnose.Finding{Summary: summary, Next: "look."}.Message(now),
	})
}

func TestBothFormsGiveEveryReasonAboutAVolume(t *testing.T) {
	for _, entry := range diagnose.Catalogue() {
		f := api.Finding{Reason: entry.Reason, Owner: entry.Owner, Node: "a", Pods: []string{"shop/db-0"}}
		wantText(t, "why its pod lacks it", textOf(Judge{}.Volume(usedOnA(f)).Findings), string(entry.Reason))

		want := []string{string(entry.Reason)}
		switch entry.Condition {
		case diagnose.APIServerProblem, diagnose.KubeletAuthProblem, diagnose.PodRuntimeProblem:
			want = nil
		}
		view := usedOnA()
		view.Nodes[0].Agent = nil
		raise(view.Nodes[0].Node.Value, entry.Reason, "volume pv-1 is in trouble.")
		wantText(t, "by a condition", textOf(Judge{}.Volume(view).Findings), want...)
		wantText(t, "no name, by a condition", survey(func(s *cluster.Storage) { raise(&s.Nodes.Items[0], entry.Reason, "trouble.") }), want...)
		wantText(t, "no name, by an answer", survey(func(s *cluster.Storage) { s.Agents = map[string]*api.Node{"up": {Findings: []api.Finding{f}}} }), want...)
	}
}

func TestOnlyAVolumesOwnFindingsAreGiven(t *testing.T) {
	of := func(view cluster.Volume) []string { return textOf(Judge{}.Volume(view).Findings) }
	ours := []string{"shop/db-0"}
	wantText(t, "its pod has gone", of(usedOnA(api.Finding{Reason: diagnose.VolumeUnmountStuck, Volumes: []string{"pv-1"}})), "VolumeUnmountStuck")
	wantText(t, "its pod's other volume", of(usedOnA(api.Finding{Reason: diagnose.MountHung, Volumes: []string{"pv-2"}, Pods: ours})))
	wantText(t, "another pod", of(usedOnA(api.Finding{Reason: diagnose.VolumeMountTimeout, Pods: []string{"shop/web"}})))
	wantText(t, "an inline volume of that name", of(usedOnA(api.Finding{Reason: diagnose.MountHung, Owner: diagnose.OwnerWorkload, Volumes: []string{"pv-1"}, Pods: []string{"lab/x"}})))

	view := usedOnA(api.Finding{Reason: diagnose.VolumeMountFailed, Pods: ours})
	view.Nodes[0].Agent.Volumes = []api.Volume{{Name: "pv-1", PodUID: "uid"}}
	wantText(t, "it is mounted", of(view))
	pod := &view.Pods.Items[0]
	pod.Spec.Volumes = append(pod.Spec.Volumes, corev1.Volume{Name: "again", VolumeSource: pod.Spec.Volumes[0].VolumeSource})
	wantText(t, "under one of two names", of(view), "VolumeMountFailed")

	view = usedOnA(api.Finding{Reason: diagnose.VolumeMountTimeout, Pods: ours}, api.Finding{Reason: diagnose.VolumeAttachedElsewhere, Pods: ours})
	view.Attachments.Items[0].Status.Attached = false
	wantText(t, "the API knows better", of(view), "VolumeNotAttached", "!VolumeMountTimeout", "!VolumeAttachedElsewhere")
}

func TestAReasonOnManyNodesIsFolded(t *testing.T) {
	got := survey(func(s *cluster.Storage) {
		for i := range 8 {
			node := newNode(fmt.Sprint("n", i), "", corev1.ConditionTrue)
			raise(&node, diagnose.MountHung, "the mount on "+node.Name+" hangs.")
			s.Nodes.Items = append(s.Nodes.Items, node)
		}
	})
	wantText(t, "", got, "the mount on n4 hangs. This reason has 3 more findings, on n5, n6, n7.", "!the mount on n5")
}

func TestWhatNoAgentWatchesIsUnseen(t *testing.T) {
	view := usedOnA()
	view.Nodes[0].Agent.Unchecked = []api.Unchecked{{Reasons: []diagnose.Reason{diagnose.APIServerSlow, diagnose.MountHung}, Because: "a probe fails"}}
	wantText(t, "a blind agent", Judge{}.Volume(view).Unseen, "such as MountHung: a probe fails.")

	storage := cluster.Storage{Basis: view.Basis, Nodes: all(newNode("bare", "", corev1.ConditionTrue), newNode("idle", "", corev1.ConditionTrue))}
	storage.Nodes.Items[0].Status.VolumesInUse = []corev1.UniqueVolumeName{uniqueName}
	wantText(t, "no agent", Judge{}.Storage(storage).Unseen, "No agent reports on the volumes of bare.")
}
