package rule

import (
	"slices"
	"time"

	"github.com/nodesleuth/nodesleuth/probes/facts"
)

// Position is where a pod is.
type Position struct {
	// Stage is the likeliest of Possible, which are those that the facts do not rule out.
	Stage    Stage
	Possible []Stage
	// Since is when the pod reached that stage. It is zero for a pod that runs.
	Since time.Time
}

// Position gives where one of the snapshot's pods is.
func (v *View) Position(pod *facts.Pod) Position {
	switch waiting := v.waitingByUID[pod.UID]; {
	case waiting != nil && waiting.NeedsVolumes:
		return Position{StageMount, VolumeStages, waiting.Since}
	case waiting != nil:
		return Position{StageSandbox, Starting[len(VolumeStages):], waiting.Since}
	case !pod.DeleteBy.IsZero():
		return Position{StageUnmount, Stopping, pod.DeleteBy}
	}
	return Position{Stage: StageRunning, Possible: []Stage{StageRunning}}
}

// Blames reports whether the reason whose rule has this view can hold the pod up where it is.
func (v *View) Blames(pod *facts.Pod) bool {
	return len(v.stages) == 0 || sharesStage(v.stages, v.Position(pod).Possible)
}

// BlamedStage gives the stage at which the reason holds up or harms the pod with that UID.
func (v *View) BlamedStage(uid string) Stage {
	pod := v.podByUID[uid]
	if pod == nil || len(v.stages) == 0 {
		return ""
	}
	at := v.Position(pod)
	if slices.Contains(v.stages, at.Stage) {
		return at.Stage
	}
	return v.stages[max(0, slices.IndexFunc(v.stages, func(stage Stage) bool { return slices.Contains(at.Possible, stage) }))]
}

// Positions has the pods that are starting or stopping, by UID.
func (v *View) Positions() map[string]Position {
	positions := map[string]Position{}
	for uid, pod := range v.podByUID {
		if at := v.Position(pod); at.Stage != StageRunning {
			positions[uid] = at
		}
	}
	return positions
}
