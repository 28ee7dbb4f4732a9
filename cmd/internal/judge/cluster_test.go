package judge

import (
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/nodesleuth/nodesleuth/agent/diagnose"
	"github.com/nodesleuth/nodesleuth/cmd/internal/gather"
)

func survey(change func(*gather.Storage)) []string {
	view := gather.Storage{Basis: gather.Basis{Now: now}, Nodes: all(newNode("up", "eu-1b", corev1.ConditionTrue), newNode("down", "eu-1b", corev1.ConditionFalse))}
	change(&view)
	return textOf(Judge{}.Storage(view).Findings)
}

func TestStuckAttachments(t *testing.T) {
	of := func(attachments ...storagev1.VolumeAttachment) []string {
		return survey(func(s *gather.Storage) { s.Attachments = all(attachments...) })
	}
	wantText(t, "a normal day", of(newAttachment("up", 14*time.Minute, false), newAttachment("up", time.Hour, true)))
	wantText(t, "unmoved", of(newAttachment("up", 15*time.Minute, false), newAttachment("up", time.Hour, false)), "VolumeNotAttached: ", "1 more attachment of disk.csi")
	wantText(t, "NotReady", of(newAttachment("down", time.Minute, true)), "VolumeAttachedElsewhere: ", "which is NotReady", "sleuth volume pv/pv-1")
	wantText(t, "no Node", of(newAttachment("gone", time.Minute, true)), "whose Node has been deleted")
	leaving := newAttachment("up", time.Hour, true)
	leaving.DeletionTimestamp = new(ago(time.Minute))
	wantText(t, "a fresh detach", of(leaving))
	leaving.DeletionTimestamp = new(ago(20 * time.Minute))
	wantText(t, "a stuck detach", of(leaving), "VolumeDetachStuck: ")

	wantText(t, "in-tree", survey(func(s *gather.Storage) {
		s.Volumes = all(*unschedulable("").Chains["db"].Volume.Value)
		s.Nodes.Items[1].Status.VolumesAttached = []corev1.AttachedVolume{{Name: "kubernetes.io/aws-ebs/aws://eu-1a/vol-1"}}
	}), "volume pv-1 is attached to node down")
	migrated := survey(func(s *gather.Storage) {
		s.Volumes, s.Attachments = all(*unschedulable("").Chains["db"].Volume.Value), all(newAttachment("down", time.Hour, true))
		s.Nodes.Items[1].Status.VolumesAttached = []corev1.AttachedVolume{{Name: "kubernetes.io/csi/ebs.csi.aws.com^vol-1"}, {Name: "kubernetes.io/iscsi/other"}}
	})
	if told := strings.Count(strings.Join(migrated, " "), "VolumeAttachedElsewhere: "); told != 1 {
		t.Errorf("a migrated volume is told of %d times: %q", told, migrated)
	}
}

func TestZonalRisks(t *testing.T) {
	stranded := unschedulable("")
	class := *stranded.Chains["db"].Class.Value
	wantText(t, "nothing shows it to be zonal", survey(func(s *gather.Storage) { s.Classes = all(class) }))
	wantText(t, "by its volumes", survey(func(s *gather.Storage) {
		s.Classes, s.Volumes, s.Pending = all(class), all(*stranded.Chains["db"].Volume.Value), all(*stranded.Pod, *stranded.Pod)
	}), "cannot be scheduled", "holds up 1 more pod.", "At risk: StorageClass gp2")
	class.Provisioner = "disk.csi.azure.com"
	wantText(t, "Azure, in no zone", survey(func(s *gather.Storage) {
		s.Classes, s.Nodes = all(class), all(newNode("up", "0", corev1.ConditionTrue))
	}))
	class.Parameters = map[string]string{"skuName": "Premium_ZRS"}
	wantText(t, "Azure, zone-redundant", survey(func(s *gather.Storage) { s.Classes = all(class) }))
	class.Parameters = nil
	for _, class.Provisioner = range []string{"ebs.csi.aws.com", "ebs.csi.eks.amazonaws.com", "pd.csi.storage.gke.io", "disk.csi.azure.com", "csi.scaleway.com"} {
		wantText(t, class.Provisioner, survey(func(s *gather.Storage) { s.Classes = all(class) }), "At risk: StorageClass gp2")
	}
	class.VolumeBindingMode = new(storagev1.VolumeBindingWaitForFirstConsumer)
	wantText(t, "it waits", survey(func(s *gather.Storage) { s.Classes = all(class) }))
}

func TestAttacherRisks(t *testing.T) {
	of := func(a gather.Attacher, budgets ...policyv1.PodDisruptionBudget) []string {
		a.Budgets = all(budgets...)
		for i := range a.Pods.Items {
			a.Pods.Items[i].Labels = map[string]string{"app": "ctl"}
		}
		return survey(func(s *gather.Storage) { s.Attachers = []gather.Attacher{a} })
	}
	budget := func(app string) policyv1.PodDisruptionBudget {
		return policyv1.PodDisruptionBudget{Spec: policyv1.PodDisruptionBudgetSpec{Selector: &metav1.LabelSelector{MatchLabels: map[string]string{"app": app}}}}
	}
	wantText(t, "well run", of(newAttacher(20*time.Second, 2), budget("ctl")))
	wantText(t, "run by the cloud", of(newAttacher(time.Second, 0)))
	wantText(t, "one replica", of(newAttacher(time.Second, 1), budget("ctl")), "a single replica", "!no disruption budget")
	wantText(t, "another's budget", of(newAttacher(time.Second, 2), budget("web")), "no disruption budget", "!a single replica")
	wantText(t, "scaled to nothing", of(newAttacher(time.Hour, 0)), "is not working", "no pod of it runs", "get deployments")
	wantText(t, "a second replica would let a detach through", of(newAttacher(time.Hour, 1)), "a single replica", "!two replicas")
}

func TestFleet(t *testing.T) {
	lag := diagnose.Finding{Reason: diagnose.NodeAuthorizerLag, Summary: "pods wait.", Next: "look."}
	node := func(name string, status corev1.ConditionStatus, heartbeat time.Duration) corev1.Node {
		n := newNode(name, "", corev1.ConditionTrue)
		n.Status.Conditions = append(n.Status.Conditions, corev1.NodeCondition{
			Type: corev1.NodeConditionType(diagnose.KubeletAuthProblem), Status: status, Reason: string(lag.Reason), Message: lag.Message(now), LastHeartbeatTime: ago(heartbeat),
		})
		return n
	}
	report := Judge{}.Fleet(gather.Fleet{
		Basis: gather.Basis{Now: now}, Agents: all[corev1.Pod](),
		Nodes: []corev1.Node{
			node("raised", corev1.ConditionTrue, 6*time.Minute), node("early", corev1.ConditionFalse, 0), node("well", corev1.ConditionFalse, 0),
			node("stale", corev1.ConditionTrue, time.Hour), node("blind", corev1.ConditionUnknown, 0), newNode("bare", "", corev1.ConditionUnknown),
		},
		Events: []corev1.Event{warning("raised", lag, 0), warning("early", lag, 0), warning("stale", lag, 0)},
	})
	if diff := cmp.Diff([]Cause{{diagnose.NodeAuthorizerLag, []string{"early", "raised"}}}, report.Causes); diff != "" {
		t.Error(diff)
	}
	if diff := cmp.Diff([]Gap{
		{"bare", "it has no agent's pod"}, {"stale", "last heard 60m ago, with NodeAuthorizerLag; it has no agent's pod"}, {"blind", "KubeletAuthProblem: " + lag.Message(now)},
	}, slices.Concat(report.NoAgent, report.Stale, report.Blind)); diff != "" {
		t.Error(diff)
	}
	if report.Healthy != 1 || !slices.Equal(report.NotReady, []string{"bare"}) || report.Findings[0].Owner != diagnose.OwnerControlPlane {
		t.Errorf("got %+v", report)
	}
}
