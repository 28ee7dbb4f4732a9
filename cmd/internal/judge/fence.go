package judge

import (
	"fmt"
	"path"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/version"

	"github.com/nodesleuth/nodesleuth/agent/state"
	"github.com/nodesleuth/nodesleuth/cmd/internal/gather"
)

var (
	// outOfServiceFrom is when the taint came to work by default.
	outOfServiceFrom = version.MajorMinor(1, 26)
	// sparesReadyFrom is when the forced detach came to leave a Ready node alone.
	sparesReadyFrom = version.MustParseGeneric("1.24.9")
	// forceOptionalFrom is when a flag came to turn the forced detach off.
	forceOptionalFrom = version.MajorMinor(1, 30)
)

// blocklistSeconds is a week. Ceph's default is an hour.
const blocklistSeconds = "604800"

// fencing says, in order, how to make sure that a node cannot write, and only then how to take the volume from it.
func (j Judge) fencing(view gather.Volume, node gather.VolumeNode) []string {
	steps := []string{stopMachine(node)}
	// Other drivers name an image too, but reach it through a gateway, which a blocklisted node can still write to.
	if q := view.Query(); (q.Driver == "" && q.RBDImage != "") || strings.HasSuffix(q.Driver, "rbd.csi.ceph.com") {
		steps = append(steps, blocklist(node.Node.Value, q.RBDImage)...)
	}
	if node.Node.Missing() {
		return append(steps, "Its Node is deleted, so Kubernetes needs nothing more: it detaches the volume as soon as it can.")
	}
	const cost = " (every volume there is then detached, so a node that still writes corrupts them)"
	taint := step("Only then taint the node"+cost, j.kubectl("taint", "node", node.Name, corev1.TaintNodeOutOfService+"=nodeshutdown:NoExecute"))
	untaint := step("Take the taint off once its pods have moved, and before the node serves again", j.kubectl("taint", "node", node.Name, corev1.TaintNodeOutOfService+"-"))
	switch remove := j.kubectl("delete", "node", node.Name); {
	case view.Version == nil:
		return append(steps, taint, untaint, step("Before Kubernetes 1.26 that taint does nothing. There, delete the Node in its place", remove))
	case view.Version.AtLeast(outOfServiceFrom):
		return append(steps, taint, untaint)
	default:
		return append(steps, step(fmt.Sprintf("Only then delete the Node, as Kubernetes 1.%d has no working out-of-service taint%s. The detach can take six minutes more", view.Version.Minor(), cost), remove))
	}
}

func stopMachine(node gather.VolumeNode) string {
	const text = "Stop the instance, which ends every pod on it and loses its local disks, and wait until the cloud says that it has stopped"
	var provider string
	if node.Node.Value != nil {
		provider = node.Node.Value.Spec.ProviderID
	}
	switch cloud, id, _ := strings.Cut(provider, "://"); {
	case cloud == "aws" && strings.HasPrefix(path.Base(id), "i-"):
		return step(text, shell("aws", "ec2", "stop-instances", "--force", "--instance-ids", path.Base(id))+" && "+
			shell("aws", "ec2", "wait", "instance-stopped", "--instance-ids", path.Base(id)))
	case cloud == "gce" && strings.Count(id, "/") == 2:
		parts := strings.Split(id, "/")
		return step(text, shell("gcloud", "compute", "instances", "stop", parts[2], "--zone", parts[1], "--project", parts[0]))
	case provider != "":
		return fmt.Sprintf("%s. It is %s.", text, provider)
	default:
		return fmt.Sprintf("Power %s off, which ends every pod on it, and confirm that at its BMC or hypervisor, or see that the cloud calls the instance stopped. A failed ping is no proof.", node.Name)
	}
}

func blocklist(node *corev1.Node, image string) (steps []string) {
	address := "ADDRESS"
	if node != nil {
		if i := slices.IndexFunc(node.Status.Addresses, func(a corev1.NodeAddress) bool { return a.Type == corev1.NodeInternalIP }); i >= 0 {
			address = node.Status.Addresses[i].Address
		}
	}
	if strings.Contains(address, ":") {
		address = "[" + address + "]"
	}
	const find = "Or fence it at Ceph. First check the address by which the node reaches Ceph, which may not be the one below"
	if image != "" {
		steps = append(steps, step(find, shell("rbd", "status", image)))
	} else {
		steps = append(steps, find+".")
	}
	return append(steps, step("Blocklist that address (before Ceph 16 the word is blacklist). Every image on the node fails, and loses its unwritten data. "+
		"The entry expires, here after 7 days and by default after 1 hour: reboot the node before then, or it can write again",
		shell("ceph", "osd", "blocklist", "add", address, blocklistSeconds)))
}

// forcedDetach warns if Kubernetes is going to take the volume from a node that has not released it.
func forcedDetach(view gather.Volume, node gather.VolumeNode, verdict state.Verdict) (warning string) {
	nodeState, _ := stateOf(node.Node)
	attachment := view.AttachmentTo(node.Name)
	kubeletLetGo := view.Volume.Value != nil && node.Node.Value != nil && !view.InUseOn(node.Node.Value)
	fence := fmt.Sprintf(" Fence %s first.", node.Name)
	if view.Driver() != "" {
		fence = fmt.Sprintf(" Reviving the attacher lets that through, so fence %s first.", node.Name)
		if view.Attacher != nil && attacherOf(*view.Attacher).Health == Working {
			fence = fmt.Sprintf(" The attacher is working and will carry that out, so fence %s now.", node.Name)
		}
	}
	wanted := slices.ContainsFunc(podsOn(view, node.Name), keepsAttached)
	forces := nodeState != Ready || view.Version == nil || !view.Version.AtLeast(sparesReadyFrom)

	switch {
	case attachment == nil && !view.AttachedTo(node.Node.Value):
		return ""
	case attachment != nil && attachment.DeletionTimestamp != nil:
		if kubeletLetGo && nodeState == Ready && verdict != state.InUse {
			return "" // An ordinary detach.
		}
		return fmt.Sprintf("Kubernetes has already asked to detach the volume from %s, which may still be writing.%s", node.Name, fence)
	case !forces || kubeletLetGo:
		return ""
	case wanted && nodeState.IsDown():
		return fmt.Sprintf("Deleting the volume's pod on %[1]s by force starts Kubernetes' six-minute forced detach, though %[1]s may still be writing. Fence it first.", node.Name)
	case wanted || (nodeState == NotSeen && !view.Pods.Known):
		return ""
	}
	pending, unless := "is pending", ""
	if !view.Pods.Known || view.Volume.Value == nil || nodeState == NotSeen {
		pending = "may be pending"
	}
	if view.Version == nil || view.Version.AtLeast(forceOptionalFrom) {
		unless = " (unless it has --disable-force-detach-on-timeout)"
	}
	return fmt.Sprintf("A forced detach %s. Six minutes after the volume's last pod left %[2]s, the controller%[3]s detaches it, though %[2]s may still be writing.%[4]s",
		pending, node.Name, unless, fence)
}

// keepsAttached is the attach controller's view of a pod. It gives up one that is being deleted once no container runs.
func keepsAttached(pod corev1.Pod) bool {
	status := pod.Status
	mayRun := slices.ContainsFunc(slices.Concat(status.InitContainerStatuses, status.ContainerStatuses, status.EphemeralContainerStatuses),
		func(c corev1.ContainerStatus) bool { return c.State.Terminated == nil && c.State.Waiting == nil })
	return !gather.IsFinished(&pod) && (pod.DeletionTimestamp == nil || mayRun)
}
