package rule

import (
	"slices"
	"time"

	"github.com/nodesleuth/nodesleuth/probes/facts"
)

// Position is where a pod is.
//
// The order of the stages is that of the kubelet's syncPod in 1.17, and of SyncPod, SyncTerminatingPod and SyncTerminatedPod in 1.34.
// They differ in one thing: 1.17 goes on to unmount after the network's teardown has failed.
type Position struct {
	// Stage is the likeliest of Possible, which are all that the facts do not rule out. It is empty for a pod that has finished.
	Stage    Stage
	Possible []Stage
	// Since is when the pod reached that stage, as far as the facts show. It is zero for a pod that runs.
	Since time.Time
	// Progress is as View.Progress gives it. Only View.Positions sets it.
	Progress string
}

func at(stage Stage, since time.Time, also ...Stage) Position {
	return Position{Stage: stage, Possible: append([]Stage{stage}, also...), Since: since}
}

// Position gives where one of the snapshot's pods is.
func (v *View) Position(pod *facts.Pod) Position {
	position, known := v.positions[pod.UID]
	if !known {
		position = v.locate(pod)
		v.positions[pod.UID] = position
	}
	return position
}

func (v *View) locate(pod *facts.Pod) Position {
	switch {
	case pod.State == facts.PodLeaving || !pod.DeleteBy.IsZero():
		return v.locateStopping(pod)
	case pod.State == facts.PodFinished:
		return Position{Possible: []Stage{StageUnmount}} // The kubelet takes its volumes down.
	case pod.Scheduling.Pending:
		return at(StageScheduling, pod.Admitted, StageProvisioning)
	case pod.Stopped && pod.Next.Name == "" && v.failsOnSandbox(pod): // The phase ends only once the sandbox has stopped.
		return v.locateCompleting(pod)
	case pod.Next.Name != "" && !pod.Next.Running && v.failsOnSandbox(pod):
		// No status shows this if the pod has lost its sandbox, and no directory does after a reboot.
		return v.locateSandbox(pod, Latest(pod.Admitted, v.Node.Booted, pod.Next.Exited))
	case pod.State == facts.PodStarted && !pod.Next.Init && (pod.Next.Name == "" || !pod.Next.Exited.IsZero()):
		return at(StageRunning, time.Time{})
	default:
		return v.locateStarting(pod)
	}
}

// Positions has the pods that are starting or stopping, by UID.
func (v *View) Positions() map[string]Position {
	positions := map[string]Position{}
	for uid, pod := range v.podByUID {
		if position := v.Position(pod); position.Stage != StageRunning && position.Stage != "" {
			position.Progress = v.Progress(pod)
			positions[uid] = position
		}
	}
	return positions
}

// Blames reports whether the reason whose rule has this view can hold the pod up where it is.
func (v *View) Blames(pod *facts.Pod) bool {
	return len(v.stages) == 0 || v.Position(pod).MayBeAt(v.stages...)
}

// MayBeAt reports whether any of the stages is Possible.
func (p Position) MayBeAt(stages ...Stage) bool { return sharesStage(stages, p.Possible) }

// BlamedStage gives the stage at which the reason holds up or harms the pod with that UID.
func (v *View) BlamedStage(uid string) Stage {
	pod := v.podByUID[uid]
	if pod == nil || len(v.stages) == 0 {
		return ""
	}
	position := v.Position(pod)
	if slices.Contains(v.stages, position.Stage) {
		return position.Stage
	}
	return v.stages[max(0, slices.IndexFunc(v.stages, func(stage Stage) bool { return position.MayBeAt(stage) }))]
}

// Unexplained returns the pods that may be at one of the reason's stages, less those that a root cause explains.
func (v *View) Unexplained() (pods []*facts.Pod) {
	for i := range v.Pods.Items {
		if pod := &v.Pods.Items[i]; !v.Explained[pod.UID] && v.Blames(pod) {
			pods = append(pods, pod)
		}
	}
	return pods
}
