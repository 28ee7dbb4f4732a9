package cluster

import (
	"fmt"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"github.com/nodesleuth/nodesleuth/agent/api"
	"github.com/nodesleuth/nodesleuth/agent/diagnose"
)

// usedOnA is a volume that is attached to node a for a pod that has yet to start, and whose agent has the findings.
func usedOnA(findings ...api.Finding) Volume {
	view := released()
	view.Pods, view.Nodes[0].Agent = all(newPod("db-0", "a")), &api.Node{Node: "a", Findings: findings}
	return view
}

func raise(node *corev1.Node, reason diagnose.Reason, summary string) {
	node.Status.Conditions = append(node.Status.Conditions, corev1.NodeCondition{
		Type: corev1.NodeConditionType(diagnose.VolumeHealthProblem), Status: corev1.ConditionTrue, Reason: string(reason), LastHeartbeatTime: ago(0),
		Message: diagnose.Finding{Summary: summary, Next: "look."}.Message(now, ""),
	})
}

// announce gives the signed Event of a finding on the node.
func announce(node *corev1.Node, f diagnose.Finding) map[string][]corev1.Event {
	return map[string][]corev1.Event{node.Name: {signedOn(node, warning(node.Name, f, 0))}}
}

func TestBothFormsGiveEveryReasonAboutAVolume(t *testing.T) {
	for _, entry := range diagnose.Catalogue() {
		f := api.Finding{Reason: entry.Reason, Owner: entry.Owner, Stage: "mount", Node: "a", Pods: []string{"shop/db-0"}}
		wantText(t, "why its pod lacks it", textOf(usedOnA(f).Report().Findings), string(entry.Reason))

		want := []string{string(entry.Reason)}
		isStorage := strings.HasPrefix(string(entry.Condition), "Volume") || entry.Condition == diagnose.RBDProblem
		if !isStorage && entry.Breaks == "" && entry.Owner != diagnose.OwnerUnknown {
			want = nil
		}
		view := usedOnA()
		view.Nodes[0].Agent = nil
		view.NodeEvents = announce(view.Nodes[0].Node.Value, diagnose.Finding{Reason: entry.Reason})
		wantText(t, "by an Event", textOf(view.Report().Findings), want...)
		view.NodeEvents = nil
		raise(view.Nodes[0].Node.Value, entry.Reason, "volume pv-1 is in trouble.")
		wantText(t, "a condition names no volume", textOf(view.Report().Findings))
		wantText(t, "but is not passed over", view.Report().Unseen, want...)
		wantText(t, "no name, by a condition", survey(func(s *Storage) { raise(&s.Nodes.Items[0], entry.Reason, "trouble.") }), want...)
		wantText(t, "no name, by an answer", survey(func(s *Storage) { s.Agents = map[string]*api.Node{"up": {Findings: []api.Finding{f}}} }), want...)
	}
}

func TestOnlyAVolumesOwnFindingsAreGiven(t *testing.T) {
	of := func(view Volume) []string { return textOf(view.Report().Findings) }
	ours := []string{"shop/db-0"}
	wantText(t, "its pod has gone", of(usedOnA(api.Finding{Reason: "VolumeUnmountStuck", Volumes: []string{"pv-1"}})), "VolumeUnmountStuck")
	wantText(t, "its pod's other volume", of(usedOnA(api.Finding{Reason: "MountHung", Volumes: []string{"pv-2"}, Pods: ours})))
	wantText(t, "another pod", of(usedOnA(api.Finding{Reason: "VolumeMountTimeout", Pods: []string{"shop/web"}})))
	wantText(t, "an inline volume of that name", of(usedOnA(api.Finding{Reason: "MountHung", Owner: diagnose.OwnerWorkload, Volumes: []string{"pv-1"}, Pods: []string{"lab/x"}})))

	view := usedOnA(api.Finding{Reason: "VolumeMountFailed", Pods: ours})
	view.Nodes[0].Agent.Volumes = []api.Volume{{Name: "pv-1", PodUID: "uid"}}
	wantText(t, "it is mounted", of(view))
	pod := &view.Pods.Items[0]
	pod.Spec.Volumes = append(pod.Spec.Volumes, corev1.Volume{Name: "again", VolumeSource: pod.Spec.Volumes[0].VolumeSource})
	wantText(t, "under one of two names", of(view), "VolumeMountFailed")

	view = usedOnA(api.Finding{Reason: "VolumeMountTimeout", Pods: ours}, api.Finding{Reason: "VolumeAttachedElsewhere", Pods: ours})
	view.Attachments.Items[0].Status.Attached = false
	wantText(t, "the API knows better", of(view), "VolumeNotAttached", "!VolumeMountTimeout", "!VolumeAttachedElsewhere")
}

func TestAReasonOnManyNodesIsFolded(t *testing.T) {
	got := survey(func(s *Storage) {
		for i := range 8 {
			node := newNode(fmt.Sprint("n", i), "", corev1.ConditionTrue)
			raise(&node, "MountHung", "the mount on "+node.Name+" hangs.")
			s.Nodes.Items = append(s.Nodes.Items, node)
		}
	})
	wantText(t, "", got, "The mount on n4 hangs. Since 03:00:00Z. Next: look. This reason has 3 more findings, on n5, n6, n7.", "!mount on n5")
}

func TestWhatNoAgentWatchesIsUnseen(t *testing.T) {
	view := usedOnA()
	view.Nodes[0].Agent.Unchecked = []api.Unchecked{{Reasons: []diagnose.Reason{"APIServerSlow", "MountHung"}, Because: "a probe fails"}}
	wantText(t, "a blind agent", view.Report().Unseen, "such as MountHung: a probe fails.")

	storage := Storage{Basis: view.Basis, Nodes: all(newNode("bare", "", corev1.ConditionTrue), newNode("idle", "", corev1.ConditionTrue))}
	storage.Nodes.Items[0].Status.VolumesInUse = []corev1.UniqueVolumeName{uniqueName}
	wantText(t, "no agent", storage.Report().Unseen, "No agent reports on the volumes of bare.")
}
