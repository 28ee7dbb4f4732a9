package rule

import (
	"slices"

	"github.com/nodesleuth/nodesleuth/probes/facts"
)

func (v *View) locateStopping(pod *facts.Pod) Position {
	deletion, node := pod.Deletion, v.Sandboxes[pod.DirUID]
	asked := Earliest(deletion.Asked, pod.DeleteBy)
	ended := Latest(asked, deletion.Stopped, node.Changed)
	failure, failed := v.SyncError(pod)
	event, _ := v.LastEvent(pod, "FailedKillPod")
	networkFailed := (failed && NetworkError.MatchString(failure.Error)) || NetworkError.MatchString(event.Message)
	unmounting, holdsOwnVolumes := v.unmountEvidence(pod)

	switch running := node.Running > 0 || (!node.HasCgroup && !pod.Stopped); {
	case deletion.Released && len(deletion.Finalizers) > 0 && !running:
		return at(StageFinalizers, ended, StageUnmount) // A forced deletion does not wait for the unmount.
	case deletion.Released && len(deletion.Finalizers) > 0:
		return at(StageFinalizers, ended)
	// 1.22 and later end a pod's phase only once its sandbox has stopped.
	case unmounting, pod.State == facts.PodFinished && !running:
		return at(StageUnmount, ended)
	case networkFailed:
		return at(StageNetworkTeardown, Latest(asked, deletion.Stopped))
	case running && len(deletion.PreStop) > 0 && v.Now.Before(pod.DeleteBy):
		return at(StagePreStop, asked, StageStop)
	case running && node.HasCgroup:
		return at(StageStop, asked)
	case running: // The status is stale while the network's teardown hangs.
		return at(StageStop, asked, StageNetworkTeardown)
	case node.Network == facts.NetworkUp:
		return at(StageNetworkTeardown, ended)
	case failed && (failure.Step == facts.KillPodSandbox || failure.Step == facts.KillContainer):
		return at(StageStop, asked, StageNetworkTeardown)
	case holdsOwnVolumes && node.Network == facts.NetworkUnknown && !pod.HostNetwork:
		return at(StageNetworkTeardown, ended, StageStop)
	default:
		return at(StageUnmount, ended, StageNetworkTeardown)
	}
}

// unmountEvidence reports whether the kubelet is known to have begun on the pod's volumes, and whether one of its own is still mounted.
// It takes them all down at once, and those that it has made itself, such as a token's, go in an instant.
func (v *View) unmountEvidence(pod *facts.Pod) (begun, holdsOwn bool) {
	begun = slices.ContainsFunc(v.Log.Series, func(s facts.Series) bool {
		return s.Kind == facts.UnmountFailed && s.Pod.UID == pod.DirUID && v.IsLive(s) && !s.Time.Before(pod.Deletion.Asked)
	}) || slices.ContainsFunc(v.Holders.Leftovers, func(l facts.Leftover) bool {
		return l.PodDirUID == pod.DirUID && l.Unmounted && l.GivesVolume()
	})
	holdsOwn = slices.ContainsFunc(v.Mounts.Volumes, func(m facts.VolumeMount) bool {
		return m.PodDirUID == pod.DirUID && facts.IsKubeletsOwn(m.Plugin)
	})
	return begun, holdsOwn
}

// locateCompleting is for a pod that is not being deleted, whose containers have finished and whose sandbox does not stop.
func (v *View) locateCompleting(pod *facts.Pod) Position {
	failure, _ := v.SyncError(pod)
	if NetworkError.MatchString(failure.Error) {
		return at(StageNetworkTeardown, failure.First)
	}
	return at(StageStop, failure.First)
}
