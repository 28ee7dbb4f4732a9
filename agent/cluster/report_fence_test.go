package cluster

import (
	"net/netip"
	"slices"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/nodesleuth/nodesleuth/agent/api"
	"github.com/nodesleuth/nodesleuth/agent/diagnose"
	"github.com/nodesleuth/nodesleuth/probes/facts"
)

func fencingOf(view Volume) []string {
	view.KubectlFlags = []string{"--context=my prod"}
	return linesOf(view.Report().Holders[0].Fencing...)
}

func linesOf(steps ...api.StepLine) (lines []string) {
	for _, step := range steps {
		lines = append(lines, diagnose.Step(step).String())
	}
	return lines
}

func TestFencing(t *testing.T) {
	wantText(t, "1.26", fencingOf(silent("1.26.0", corev1.ConditionUnknown)), "Power a off", "out-of-service=nodeshutdown:NoExecute '--context=my prod'`", "!delete node", "!ceph")
	wantText(t, "no version", fencingOf(silent("", corev1.ConditionUnknown)), "taint node a", "delete node a")
	view := silent("1.17.5", corev1.ConditionUnknown)
	view.Nodes[0].Node.Value.Spec.ProviderID = "aws:///eu-1a/i-0abc"
	wantText(t, "1.17", fencingOf(view), "wait instance-stopped --instance-ids i-0abc", "delete node a", "six minutes more", "!taint node")
}

// heard gives the node a condition that its agent last renewed some time ago.
func heard(node *corev1.Node, age time.Duration, remark string) {
	node.Status.Conditions = append(node.Status.Conditions, corev1.NodeCondition{
		Type: corev1.NodeConditionType(diagnose.RBDProblem), Status: corev1.ConditionFalse, LastHeartbeatTime: ago(age), Message: "nodesleuth sees no problem" + remark,
	})
}

func withWaitingPod(view Volume) Volume {
	view.Pods.Items = append(view.Pods.Items, newPod("db-1", "b"))
	view.Nodes = append(view.Nodes, VolumeNode{Name: "b", Node: known(new(newNode("b", "", corev1.ConditionTrue)))})
	return view
}

func allAdvice(findings []api.Finding) []string {
	texts := textOf(findings)
	for _, f := range findings {
		texts = append(texts, f.RiskySteps...)
	}
	return texts
}

// adviceByCommand gives what each command says of a volume that node a keeps from a pod on b.
func adviceByCommand(view Volume) map[string][]string {
	volume := withWaitingPod(view).Report()
	storage := Storage{Basis: view.Basis, Attachments: view.Attachments, Nodes: all(*view.Nodes[0].Node.Value)}
	pod := podView("b")
	pod.Basis, pod.Chains["db"], pod.Nodes["a"] = view.Basis, view.Chain, view.Nodes[0].Node
	pod.Bound = []facts.BoundVolume{{PodUID: "uid", Name: "pv-1", Attachment: facts.Attachment{State: facts.HeldElsewhere, Holder: facts.VolumeHolder{Node: "a"}}}}
	return map[string][]string{
		"volume NAME": slices.Concat(allAdvice(volume.Findings), volume.Warnings, linesOf(volume.Holders[0].Fencing...)),
		"volume":      allAdvice(storage.Report().Findings),
		"pod":         allAdvice(pod.Report().Findings),
	}
}

func TestOnlyASilentMachineIsFenced(t *testing.T) {
	for name, test := range map[string]struct {
		ready corev1.ConditionStatus
		// notReadyFor and heartbeat are ages.
		notReadyFor, heartbeat time.Duration
		fenced                 bool
	}{
		"Ready":                             {corev1.ConditionTrue, time.Hour, time.Minute, false},
		"its kubelet says NotReady":         {corev1.ConditionFalse, time.Hour, time.Hour, false},
		"its kubelet has just been stopped": {corev1.ConditionUnknown, 0, 20 * time.Second, false},
		"its kubelet has long been stopped": {corev1.ConditionUnknown, time.Hour, 330 * time.Second, false},
		"it has just died":                  {corev1.ConditionUnknown, 0, 30 * time.Second, true},
		"it has died since its kubelet did": {corev1.ConditionUnknown, time.Hour, 7 * time.Minute, true},
	} {
		view := silent("1.34.3", test.ready)
		node := view.Nodes[0].Node.Value
		node.Status.Conditions[0].LastTransitionTime = ago(test.notReadyFor)
		heard(node, test.heartbeat, "")
		for command, advice := range adviceByCommand(view) {
			want := []string{"!Power", "!powered off", "!out-of-service", "!fence", "!Fence"}
			if test.fenced {
				want = []string{"Try to log in to a", "Power ", "!still runs"}
			} else if test.ready != corev1.ConditionTrue {
				want = append(want, "Node a still runs")
			}
			wantText(t, name+", "+command, advice, want...)
		}
	}

	view := silent("1.34.3", corev1.ConditionUnknown)
	view.Nodes[0].Hold = &api.Hold{Node: "a", Volume: "pv-1", Time: now, Verdict: api.InUse}
	wantText(t, "its agent answers", fencingOf(view))
	view = silent("1.34.3", corev1.ConditionUnknown)
	view.Nodes[0].Node = Object[corev1.Node]{}
	wantText(t, "its Node is not seen", fencingOf(view))
}

func TestTheCephFence(t *testing.T) {
	remark := func(address string) string {
		parsed, _ := netip.ParseAddr(address)
		return diagnose.Diagnosis{CephAddress: parsed}.Remark(diagnose.RBDProblem)
	}
	onCeph := func(address string) Volume {
		view := silent("1.34.3", corev1.ConditionUnknown)
		csi, node := view.Volume.Value.Spec.CSI, view.Nodes[0].Node.Value
		csi.Driver, csi.VolumeAttributes = "rook-ceph.rbd.csi.ceph.com", map[string]string{"pool": "kube", "imageName": "it's; odd"}
		node.Status.VolumesInUse = []corev1.UniqueVolumeName{"kubernetes.io/csi/rook-ceph.rbd.csi.ceph.com^vol-1"}
		node.Status.Addresses = []corev1.NodeAddress{{Type: corev1.NodeInternalIP, Address: "10.0.0.7"}}
		heard(node, 2*time.Hour, remark(address))
		view.AllNodes = all(*node, newNode("b", "", corev1.ConditionTrue))
		return view
	}
	noCommand := []string{"Power a off", `rbd status 'kube/it'\''s; odd'`, "!10.0.0.7", "!`ceph"}
	wantText(t, "a storage network", fencingOf(onCeph("192.0.2.7")), "Power a off", "`ceph osd blocklist add 192.0.2.7:0/0 604800`", "expires", "!10.0.0.7")
	wantText(t, "IPv6", fencingOf(onCeph("2001:db8::7")), "`ceph osd blocklist add '[2001:db8::7]:0/0' 604800`")
	wantText(t, "no address", fencingOf(onCeph("")), noCommand...)

	for name, spoil := range map[string]func(*Volume){
		"NAT": func(v *Volume) { heard(&v.AllNodes.Items[1], 0, remark("192.0.2.7")) },
		"another node has it now": func(v *Volume) {
			v.AllNodes.Items[1].Status.Addresses = []corev1.NodeAddress{{Address: "192.0.2.7"}}
		},
		"the other nodes are not seen": func(v *Volume) { v.AllNodes = List[corev1.Node]{} },
		"rbd-nbd":                      func(v *Volume) { v.Volume.Value.Spec.CSI.VolumeAttributes["mounter"] = "rbd-nbd" },
		"a quote in a finding":         func(v *Volume) { v.Nodes[0].Node.Value.Status.Conditions[1].Status = corev1.ConditionTrue },
		"a deleted Node":               func(v *Volume) { v.Nodes[0].Node.Value = nil },
	} {
		view := onCeph("192.0.2.7")
		spoil(&view)
		wantText(t, name, fencingOf(view), noCommand...)
	}

	view := onCeph("192.0.2.7")
	view.Nodes[0].Node.Value.Status.VolumesInUse = append(view.Nodes[0].Node.Value.Status.VolumesInUse, uniqueName)
	wantText(t, "the taint would detach a disk that is not fenced", fencingOf(view), "Power a off", "!blocklist")
	view = onCeph("192.0.2.7")
	view.Volume.Value.Spec.CSI.Driver, view.Nodes[0].Node.Value.Status.VolumesInUse = "nvmeof.csi.ceph.com", nil
	wantText(t, "through a gateway", fencingOf(view), "Power a off", "!blocklist")
}

func TestATaintThatIsAlreadyThere(t *testing.T) {
	tainted := func(release string, ready corev1.ConditionStatus, effect corev1.TaintEffect) Volume {
		view := silent(release, ready)
		view.Nodes[0].Node.Value.Spec.Taints = []corev1.Taint{{Key: corev1.TaintNodeOutOfService, Effect: effect}}
		return view
	}
	const down, up = corev1.ConditionUnknown, corev1.ConditionTrue
	advice := adviceByCommand(tainted("1.34.3", down, corev1.TaintEffectNoExecute))
	wantText(t, "dead", advice["volume NAME"], "has the taint", "waits for no unmount", "Power a off", "out-of-service-`", "!Six minutes", "!nodeshutdown")
	wantText(t, "dead", slices.Concat(advice["volume"], advice["pod"]), "!out-of-service")
	wantText(t, "it evicts no pod", fencingOf(tainted("1.34.3", down, corev1.TaintEffectNoSchedule)), "nodeshutdown:NoExecute")
	wantText(t, "it does nothing yet", adviceByCommand(tainted("1.23.6", down, corev1.TaintEffectNoExecute))["volume NAME"], "Six minutes", "delete node a", "!has the taint")

	advice = adviceByCommand(tainted("1.34.3", up, corev1.TaintEffectNoExecute))
	wantText(t, "back in service", advice["volume NAME"], "take that taint off now", "out-of-service-`", "!Power")
	wantText(t, "back in service", advice["volume"], "At risk: node a has the taint", "out-of-service-`")
}

func TestADeletedNodeStillTakesSixMinutes(t *testing.T) {
	view := silent("1.34.3", corev1.ConditionUnknown)
	view.Nodes[0].Node.Value, view.Pods = nil, all(newPod("db-0", "a"))
	report := view.Report()
	wantText(t, "steps", linesOf(report.Holders[0].Fencing...), "Power a off", "six minutes after", "--disable-force", "!taint", "!as soon as")
	wantText(t, "its pod goes by itself", report.Warnings, "A forced detach is pending", "!by force")
	view.Attachments.Items[0].DeletionTimestamp = new(ago(time.Minute))
	wantText(t, "they are over", fencingOf(view), "Power a off", "!six minutes")
}

func TestWhoseFaultAHeldVolumeIs(t *testing.T) {
	answer := func(ready corev1.ConditionStatus, graceEnds *time.Duration) (diagnose.Owner, []string) {
		view, old := silent("1.34.3", ready), newPod("db-0", "a")
		old.Status = corev1.PodStatus{Phase: corev1.PodRunning, ContainerStatuses: []corev1.ContainerStatus{{State: corev1.ContainerState{Running: &corev1.ContainerStateRunning{}}}}}
		if graceEnds != nil {
			old.DeletionTimestamp = new(ago(-*graceEnds))
		}
		view.Pods, view.Attacher = all(old), &Attacher{Driver: "disk.csi", Pods: all[corev1.Pod]()}
		view.Attacher.Lease.Known = true
		findings := withWaitingPod(view).Report().Findings
		return findings[0].Owner, textOf(findings)
	}
	for name, test := range map[string]struct {
		ready     corev1.ConditionStatus
		graceEnds *time.Duration
		owner     diagnose.Owner
		says      []string
	}{
		"a dead node": {corev1.ConditionUnknown, new(time.Minute), diagnose.OwnerStorage,
			[]string{"node a, which is NotReady", "pod shop/db-0 is stuck Terminating there", "The attacher of disk.csi is not known to work", "!Recreate"}},
		"two pods":         {corev1.ConditionTrue, nil, diagnose.OwnerWorkload, []string{"pod shop/db-0 on node a had it first", "Recreate"}},
		"a rollout":        {corev1.ConditionTrue, new(time.Minute), diagnose.OwnerWorkload, []string{"is shutting down", "wait: "}},
		"it does not stop": {corev1.ConditionTrue, new(-time.Minute), diagnose.OwnerStorage, []string{"is stuck Terminating there", "describe node a"}},
	} {
		owner, text := answer(test.ready, test.graceEnds)
		if wantText(t, name, text, test.says...); owner != test.owner {
			t.Errorf("%s: the owner is %s", name, owner)
		}
	}
}
