package diagnose

import (
	"fmt"

	"github.com/nodesleuth/nodesleuth/probes/facts"
)

func volumeAttachedElsewhere(v *view, pod *waitingPod) (blockage, bool) {
	// A volume that is the workload's own matter must not hide one that is not.
	if volume, b, ok := attachBlockage(v, pod, facts.HeldElsewhere); ok {
		b.because, b.next = whyHeld(volume)
		b.because += notThisNode
		return b, true
	}
	volume, b, ok := attachBlockage(v, pod, facts.SharedWithPod)
	b.workloads = true
	b.because, b.next = whyShared(volume)
	return b, ok
}

const forceNoDetach = "Force no detach until that node is known to be off: it may still be writing."

func whyHeld(volume facts.BoundVolume) (because, next string) {
	holder := volume.Attachment.Holder
	if holder.Node == "" {
		return fmt.Sprintf("volume %s is still attached to another node.", volume.Name),
			fmt.Sprintf("find that node (kubectl sleuth volume %s, or kubectl get volumeattachments), and %s. %s", volume.Name, checkAttacher(volume), forceNoDetach)
	}
	because = fmt.Sprintf("volume %s is still attached to node %s", volume.Name, holder.Node)
	switch {
	case holder.Deleted:
		because += ", which is deleted"
	case holder.OutOfService:
		because += ", which is marked out of service"
	case holder.NotReady:
		because += ", which is NotReady"
	}
	switch {
	case holder.Detaching:
		because += ": its detach does not finish."
	case holder.PodLeaving:
		because += fmt.Sprintf(": pod %s is stuck Terminating there.", holder.Pod)
	case holder.Pod.Name != "":
		because += fmt.Sprintf(": pod %s is still bound there.", holder.Pod)
	default:
		because += ": no pod there uses it, and Kubernetes has yet to ask for the detach."
	}
	switch {
	case !holder.IsDown() && !holder.Detaching:
		next = fmt.Sprintf("run kubectl sleuth volume %s, which says what keeps it there; then %s. Force no detach: that node works, and may still be writing.",
			volume.Name, checkAttacher(volume))
	case !holder.IsDown(), holder.OutOfService:
		next = fmt.Sprintf("%s; kubectl sleuth volume %s shows its state.", checkAttacher(volume), volume.Name)
	default:
		next = fmt.Sprintf("find out whether that node is off or only cut off, and run kubectl sleuth volume %s for the steps. %s For the detach, %s.",
			volume.Name, forceNoDetach, checkAttacher(volume))
	}
	return because, next
}

func whyShared(volume facts.BoundVolume) (because, next string) {
	holder := volume.Attachment.Holder
	user := "a pod on another node"
	if holder.Pod.Name != "" {
		user = fmt.Sprintf("pod %s on node %s", holder.Pod, holder.Node)
	} else if holder.Node != "" {
		user = fmt.Sprintf("another PersistentVolume of the same disk on node %s", holder.Node)
	}
	because = fmt.Sprintf("volume %s can be on one node only, and %s had it first.", volume.Name, user)
	switch {
	case holder.PodLeaving:
		return because + " That pod is shutting down.", "wait: the volume moves once that pod has stopped, at the end of its grace period at the latest."
	case holder.Pod.Name != "":
		return because, "stop one of the two pods. A Deployment with such a volume needs the strategy Recreate."
	default:
		return because, fmt.Sprintf("run kubectl sleuth volume %s, which says what has it.", volume.Name)
	}
}
