package diagnose

import (
	"fmt"
	"slices"

	"github.com/nodesleuth/nodesleuth/probes/facts"
)

// waitForAttach is the kubelet's step that reads a CSI volume's VolumeAttachment.
const waitForAttach = "MountVolume.WaitForAttach"

// attachBlockage starts the blockage of the pod's first volume whose attachment is in one of the states.
func attachBlockage(v *view, pod *waitingPod, states ...facts.AttachState) (facts.BoundVolume, blockage, bool) {
	for _, volume := range pod.bound(v) {
		attachment := volume.Attachment
		// The kubelet tries to mount only what is attached, and may know it before the agent does.
		mounting := slices.ContainsFunc(pod.series, func(s facts.Series) bool {
			return s.Kind == facts.MountFailed && s.Volume == volume.Name && v.isLive(s) && s.Step != waitForAttach
		})
		if slices.Contains(states, attachment.State) && !mounting {
			return volume, blockage{
				shared:    volume.Driver,
				volume:    volume.Name,
				since:     latest(pod.since, attachment.Since),
				tentative: attachment.Stale,
				evidence:  attachment.Error,
			}, true
		}
	}
	return facts.BoundVolume{}, blockage{}, false
}

const notThisNode = " This node is not at fault."

func checkAttacher(volume facts.BoundVolume) string {
	if volume.Driver == "" {
		return "read the log of kube-controller-manager, which attaches this kind of volume"
	}
	return fmt.Sprintf("check that the external-attacher of %s runs and holds its lease, and read its log", volume.Driver)
}

func volumeNotAttached(v *view, pod *waitingPod) (blockage, bool) {
	volume, b, ok := attachBlockage(v, pod, facts.AttachNotRequested, facts.AttachUntouched, facts.AttachInProgress, facts.AttachFailed)
	b.because = fmt.Sprintf("volume %s is not attached: %s%s", volume.Name, whyNotAttached(volume.Attachment), notThisNode)
	b.next = checkAttacher(volume) + "."
	switch volume.Attachment.State {
	case facts.AttachNotRequested:
		b.next = fmt.Sprintf("run kubectl sleuth volume %s, or kubectl get volumeattachments. If one of this volume's is being deleted, %s. If there is none, check kube-controller-manager.",
			volume.Name, checkAttacher(volume))
	case facts.AttachInProgress:
		b.tentative = b.tentative || v.now.Sub(b.since) < conditionDelay // That can take a minute.
	case facts.AttachFailed:
		b.next = fmt.Sprintf("read the error, and look at volume %s in the storage system. The attacher retries by itself.", volume.ID)
	}
	return b, ok
}

func whyNotAttached(attachment facts.Attachment) string {
	switch attachment.State {
	case facts.AttachNotRequested:
		// While a detach is under way, the controller neither asks nor says why.
		return "the attach controller has made no VolumeAttachment for it. It may be waiting for a detach from another node."
	case facts.AttachUntouched:
		return fmt.Sprintf("no attacher has touched VolumeAttachment %s.", attachment.Name)
	case facts.AttachInProgress:
		return fmt.Sprintf("an attacher has taken on VolumeAttachment %s, and has neither finished nor failed.", attachment.Name)
	default:
		return fmt.Sprintf("the attacher reports an error on VolumeAttachment %s.", attachment.Name)
	}
}

// Unfinished is the finding for a volume's attachment to a node, whether or not a pod waits for it there.
// It reports false for one that is attached, or not known.
func Unfinished(volume facts.BoundVolume, node string) (Finding, bool) {
	attachment := volume.Attachment
	f := Finding{Subject: volume.Driver, Owner: OwnerStorage, Since: attachment.Since, Evidence: attachment.Error}
	switch attachment.State {
	case facts.AttachNotRequested, facts.AttachUntouched, facts.AttachInProgress, facts.AttachFailed:
		f.Reason = VolumeNotAttached
		f.Summary = fmt.Sprintf("volume %s is not attached to node %s: %s", volume.Name, node, whyNotAttached(attachment))
	case facts.Detaching:
		f.Reason = VolumeDetachStuck
		f.Summary = fmt.Sprintf("volume %s is not yet detached from node %s: VolumeAttachment %s is being deleted, and has not gone.", volume.Name, node, attachment.Name)
	}
	return f, f.Reason != ""
}

func volumeDetachStuck(v *view, pod *waitingPod) (blockage, bool) {
	volume, b, ok := attachBlockage(v, pod, facts.Detaching)
	b.because = fmt.Sprintf("volume %s cannot be attached again until its earlier VolumeAttachment %s is gone, and that detach does not finish.%s",
		volume.Name, volume.Attachment.Name, notThisNode)
	b.next = checkAttacher(volume) + ". Leave the finalizer: removing it detaches nothing."
	return b, ok
}
