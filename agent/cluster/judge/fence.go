package judge

import (
	"fmt"
	"path"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/version"

	"github.com/nodesleuth/nodesleuth/agent/api"
	"github.com/nodesleuth/nodesleuth/agent/cluster"
)

var (
	// sparesReadyFrom is when the forced detach came to leave a Ready node alone.
	sparesReadyFrom = version.MustParseGeneric("1.24.9")
	// forceOptionalFrom is when a flag came to turn the forced detach off.
	forceOptionalFrom = version.MajorMinor(1, 30)
)

// fencing says, in order, how to make sure that a silent machine cannot write, and only then how to take the volume from it.
func (j Judge) fencing(view cluster.Volume, m machine) []string {
	steps := append([]string{stopMachine(m)}, blocklist(view, m)...)
	const cost = " (every volume there is then detached, so a node that still writes corrupts them)"
	taint := step("Only then taint the node"+cost, j.kubectl("taint", "node", m.name, corev1.TaintNodeOutOfService+"=nodeshutdown:NoExecute"))
	untaint := step("Take the taint off once its pods have moved, and before the node serves again", j.untaint(m.name))
	switch remove := j.kubectl("delete", "node", m.name); {
	case m.state == Deleted && orZero(view.AttachmentTo(m.name)).DeletionTimestamp != nil:
		return steps
	case m.state == Deleted:
		return append(steps, fmt.Sprintf("Then wait. Deleting its Node has not hurried the detach: the controller%s asks for it six minutes after the volume's last pod there has gone.", unlessDisabled(view)))
	// With another effect, the taint leaves the pods where they are.
	case m.outOfService != nil && m.outOfService.Effect == corev1.TaintEffectNoExecute:
		return append(steps, untaint)
	case view.Version == nil:
		return append(steps, taint, untaint, step("Before Kubernetes 1.26 that taint does nothing. There, delete the Node in its place, and allow six minutes more", remove))
	case view.Version.AtLeast(outOfServiceFrom):
		return append(steps, taint, untaint)
	default:
		return append(steps, step(fmt.Sprintf("Only then delete the Node, as Kubernetes 1.%d has no working out-of-service taint%s. The detach takes six minutes more", view.Version.Minor(), cost), remove))
	}
}

func (j Judge) untaint(node string) string {
	return j.kubectl("taint", "node", node, corev1.TaintNodeOutOfService+"-")
}

func (j Judge) mendTaint(m machine) string {
	return step("Take the out-of-service taint off "+m.name+", which is not known to be off", j.untaint(m.name))
}

func stopMachine(m machine) string {
	const text = "Stop the instance, which ends every pod on it and loses its local disks, and wait until the cloud says that it has stopped"
	provider := orZero(m.node).Spec.ProviderID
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
		return fmt.Sprintf("Power %s off, which ends every pod on it, and confirm that at its BMC or hypervisor, or see that the cloud calls the instance stopped. A failed ping is no proof.", m.name)
	}
}

func unlessDisabled(view cluster.Volume) string {
	if view.Version == nil || view.Version.AtLeast(forceOptionalFrom) {
		return " (unless it has --disable-force-detach-on-timeout)"
	}
	return ""
}

// forcedDetach warns if Kubernetes is going to take the volume from a node that has not released it.
func forcedDetach(view cluster.Volume, m machine, verdict api.Verdict) (warning string) {
	attachment, remedy := view.AttachmentTo(m.name), remedyFor(view, m)
	kubeletLetGo := view.Volume.Value != nil && m.node != nil && !view.InUseOn(m.node)
	wanted := slices.ContainsFunc(podsOn(view, m.name), keepsAttached)
	forces := m.state != Ready || view.Version == nil || !view.Version.AtLeast(sparesReadyFrom)

	switch {
	case attachment == nil && !view.AttachedTo(m.node):
		return ""
	case attachment != nil && attachment.DeletionTimestamp != nil:
		if kubeletLetGo && m.state == Ready && verdict != api.InUse {
			return "" // An ordinary detach.
		}
		return fmt.Sprintf("Kubernetes has already asked to detach the volume from %s, which may still be writing. %s", m.name, remedy)
	case m.outOfService != nil:
		if !m.isSilent() {
			remedy = "It is not known to be off, so take that taint off now."
		}
		return fmt.Sprintf("Node %s has the taint %s. Kubernetes asks for the detach as soon as the volume's pods there have gone, and waits for no unmount, though %[1]s may still be writing. %[3]s",
			m.name, corev1.TaintNodeOutOfService, remedy)
	case !forces || kubeletLetGo:
		return ""
	// The pods of a deleted Node are removed in about a minute.
	case wanted && m.state == NotReady:
		return fmt.Sprintf("Deleting the volume's pod on %[1]s by force starts Kubernetes' six-minute forced detach, though %[1]s may still be writing. %s", m.name, capital(m.stopWrites())+" first.")
	case (wanted && m.state != Deleted) || (m.state == NotSeen && !view.Pods.Known):
		return ""
	}
	pending := "is pending"
	if !view.Pods.Known || view.Volume.Value == nil || m.state == NotSeen {
		pending = "may be pending"
	}
	return fmt.Sprintf("A forced detach %s. Six minutes after the volume's last pod has left %[2]s, the controller%[3]s detaches it, though %[2]s may still be writing. %[4]s",
		pending, m.name, unlessDisabled(view), remedy)
}

// remedyFor is the sentence on what must happen before a forced detach does.
func remedyFor(view cluster.Volume, m machine) string {
	switch {
	case view.Driver() == "":
		return capital(m.stopWrites()) + " first."
	case view.Attacher != nil && attacherOf(*view.Attacher).Health == Working:
		return "The attacher is working and will carry that out, so " + m.stopWrites() + " now."
	default:
		return "Reviving the attacher lets that through, so " + m.stopWrites() + " first."
	}
}

func (m machine) stopWrites() string {
	if m.isSilent() {
		return "fence " + m.name
	}
	return "stop what uses it on " + m.name
}

// capital is for a clause that starts with a letter of ASCII.
func capital(clause string) string { return strings.ToUpper(clause[:1]) + clause[1:] }

// keepsAttached is the attach controller's view of a pod. It gives up one that is being deleted once no container runs.
func keepsAttached(pod corev1.Pod) bool {
	status := pod.Status
	mayRun := slices.ContainsFunc(slices.Concat(status.InitContainerStatuses, status.ContainerStatuses, status.EphemeralContainerStatuses),
		func(c corev1.ContainerStatus) bool { return c.State.Terminated == nil && c.State.Waiting == nil })
	return !cluster.IsFinished(&pod) && (pod.DeletionTimestamp == nil || mayRun)
}
