package diagnose

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/nodesleuth/nodesleuth/probes/facts"
)

func volumeMountFailed(v *view, pod *waitingPod) (blockage, bool) {
	failure, ok := pod.firstFailure(v)
	if !ok {
		return claimNamedTwice(v, pod)
	} else if failure.Cause == facts.NoRelationship {
		return blockage{}, false
	}
	b := blockage{
		shared:    failure.Driver,
		workloads: pod.isAtFault(failure),
		since:     pod.failingSince(failure, v),
		because:   fmt.Sprintf("the kubelet fails to set up its volume %s.", failure.Volume),
		evidence:  failure.Error,
		next:      "read the error; the kubelet retries within 2 minutes of its cause being mended.",
	}
	// What an outage or a lagging apiserver caused counts only if it happens again afterwards.
	if isFromAPI(failure) {
		b.since = latest(b.since, pod.unblocked(v))
		b.tentative = failure.Time.Before(b.since)
	}
	b.tentative = b.tentative || pod.attachedAfter(failure, v)
	if failure.Cause == facts.ResizeFailed {
		b.because = fmt.Sprintf("the kubelet has mounted its volume %s, but fails to resize it.", failure.Volume)
	}
	switch driver := pod.volume(failure.Volume).Driver; {
	case driver != "":
		b.next = fmt.Sprintf("check that volume in the pod's spec, and read the log of the pod of CSI driver %s on this node.", driver)
	case b.workloads:
		b.next = "check that volume in the pod's spec, and what it refers to; the kubelet retries within 2 minutes."
	case failure.Driver != "" && !strings.Contains(failure.Driver, "/"):
		b.next = fmt.Sprintf("read the log of the pod of CSI driver %s on this node.", failure.Driver)
	}
	return b, true
}

// claimNamedTwice is for the kubelet that keeps one name for each volume, and so waits for ever for the other.
// It logs nothing until that wait times out, and the claim is mounted all the while.
func claimNamedTwice(v *view, pod *waitingPod) (blockage, bool) {
	if _, slow := pod.lastOf(facts.OwnershipSlow); slow || !pod.needsVolumes {
		return blockage{}, false
	}
	timeout, _ := pod.lastOf(facts.VolumeWaitTimedOut)
	for _, claim := range pod.Claims() {
		var names []string
		for _, volume := range pod.Volumes {
			if volume.Claim == claim && !volume.Unused {
				names = append(names, volume.Name)
			}
		}
		if len(names) < 2 {
			continue
		}
		// One that is set up shows in the mount table, or else by its absence from the kubelet's list.
		awaited := slices.DeleteFunc(slices.Clone(names), func(name string) bool { return !slices.Contains(timeout.Unmounted, name) })
		timedOut := len(awaited) > 0 && len(awaited) < len(names)
		if !timedOut && (pod.lacks(names[0]) || (len(timeout.Unmounted) > 0 && len(awaited) == 0)) {
			continue
		}
		return blockage{
			workloads: true,
			replicas:  pod.Namespace + "/" + claim,
			since:     pod.since,
			tentative: !timedOut && v.now.Sub(v.Mounts.Progress[pod.DirUID].Changed) < sandboxPatience,
			because:   fmt.Sprintf("its volumes %s name the same claim, %s. The kubelet sets it up under one name, and waits for ever for the other.", list(names), claim),
			next:      "in the pod's template, name the claim in one volume only, and mount that volume at each path. Then replace the pod.",
		}, true
	}
	return blockage{}, false
}

// sandboxPatience is far longer than a kubelet takes to begin the sandbox once it has every volume.
const sandboxPatience = 15 * time.Second

// attachedAfter reports whether the failure was a wait for a VolumeAttachment that has been made and attached since.
// The pod then waits only for the kubelet's next try, which can be over 2 minutes away.
func (p *waitingPod) attachedAfter(failure facts.Series, v *view) bool {
	return failure.Step == waitForAttach && slices.ContainsFunc(p.bound(v), func(volume facts.BoundVolume) bool {
		attachment := volume.Attachment // Its Since is its creation, some seconds before the attach.
		return volume.Name == failure.Volume && attachment.State == facts.Attached && failure.Time.Before(attachment.Since.Add(eventDelay))
	})
}

// lookupPatience lets a spent budget or a slow apiserver allow the lookups that may give a better reason.
const lookupPatience = 5 * time.Minute

func volumeMountTimeout(v *view, pod *waitingPod) (blockage, bool) {
	timeout, _ := pod.lastOf(facts.VolumeWaitTimedOut)
	missing := slices.DeleteFunc(slices.Clone(timeout.Unmounted), func(name string) bool {
		return !pod.lacks(name) || !slices.ContainsFunc(pod.Volumes, func(volume facts.Volume) bool { return volume.Name == name })
	})
	if len(missing) == 0 {
		return blockage{}, false
	}
	slices.Sort(missing)
	b := blockage{
		workloads: !slices.ContainsFunc(missing, func(name string) bool { return !isInline(pod.Pod, name) }),
		since:     pod.waitBefore(timeout, v),
		// A kubelet that restarts begins its wait again, in silence.
		tentative: !v.isLive(timeout),
		because: fmt.Sprintf("%s %s %s not mounted, and the kubelet has logged no cause.",
			agree(len(missing), "volume", "volumes"), list(missing), agree(len(missing), "is", "are")),
		next: "look on the node for a mount process in state D, and see whether the volume is attached (kubectl get volumeattachments).",
	}
	if b.workloads {
		b.next = "check that the server or driver named in the pod's spec answers from this node."
	} else if other, ok := v.failedAttachment(); ok && pod.unreadClaims(v) > 0 {
		// Until its own lookup, this is no second problem for the node.
		b.shared, b.eventsOnly = "unread", true
		b.because += " The agent has yet to look it up, but volumes that it has looked up on this node are not attached, so that is the likely cause."
		b.next = "see whether the volume is attached (kubectl get volumeattachments). If it is not, " + checkAttacher(other) + "."
	} else if v.Storage.Health.Working && pod.unreadClaims(v) > 0 && v.now.Sub(b.since) < lookupPatience {
		b.tentative = true
	}
	return b, true
}

// failedAttachment returns the volume of a pod that another reason explains, if it is not attached.
func (v *view) failedAttachment() (facts.BoundVolume, bool) {
	states := []facts.AttachState{facts.AttachNotRequested, facts.HeldElsewhere, facts.AttachUntouched, facts.AttachInProgress, facts.AttachFailed, facts.Detaching}
	for _, volume := range v.Storage.Volumes {
		if slices.Contains(states, volume.Attachment.State) && v.explained[volume.PodUID] {
			return volume, true
		}
	}
	return facts.BoundVolume{}, false
}
