package cluster

import (
	"cmp"
	"slices"
	"time"

	"github.com/nodesleuth/nodesleuth/agent/api"
	"github.com/nodesleuth/nodesleuth/agent/diagnose"
	"github.com/nodesleuth/nodesleuth/probes/facts"
)

// staleAnswer is the age at which an agent's answer shows that its loop has stalled.
const staleAnswer = time.Minute

// position prefers that of the agent, which sees the mounts and the sandbox, and reports whether it has.
func (view Pod) position(fromAPI map[string]diagnose.Position) (_ diagnose.Position, fromAgent bool) {
	at, ok := fromAPI[string(view.Pod.UID)]
	if !ok {
		return diagnose.Position{Stage: diagnose.StageRunning, Possible: []diagnose.Stage{diagnose.StageRunning}}, false
	} else if view.Agent == nil || view.Now.Sub(view.Agent.Time) > staleAnswer {
		return at, false
	}
	for _, pod := range view.Agent.Pods {
		// The answer may be from before the pod was deleted.
		if pod.UID == string(view.Pod.UID) && slices.Contains(diagnose.Stopping, pod.Stage) == slices.Contains(diagnose.Stopping, at.Stage) {
			return diagnose.Position{Stage: pod.Stage, Possible: pod.Possible, Since: pod.Since, Progress: pod.Progress}, true
		}
	}
	return at, false
}

// stages lists those of a pod that starts, or of one that stops. The root cause says which is broken, where the position leaves that open.
func (view Pod) stages(c *facts.Cluster, at diagnose.Position, findings []api.Finding) (stages []api.StageProgress) {
	current, uncertain := api.StageProgress{Name: at.Stage, State: api.InProgress, Since: at.Since}, at.Possible
	if len(findings) > 0 {
		// A pod on a node that is down may hold a volume that others wait for, but that is not what stops this one.
		root := findings[max(0, slices.IndexFunc(findings, func(f api.Finding) bool { return len(entryOf(f).Stages) == 0 || at.MayBeAt(entryOf(f).Stages...) }))]
		if current.State, current.Reason = api.Broken, root.Reason; root.Stage != at.Stage && at.MayBeAt(root.Stage) && !entryOf(root).NodeWide {
			current.Name, current.Since = root.Stage, root.Since
		}
		if current.Since = cmp.Or(current.Since, root.Since); entryOf(root).Breaks != "" {
			uncertain = nil
		}
	} else if at.Stage == diagnose.StageRunning {
		current.State = api.Done
	}
	current.Since = utc(current.Since)

	order, state := slices.Concat(diagnose.BeforeNode, diagnose.Starting, []diagnose.Stage{diagnose.StageRunning}), api.Done
	if slices.Contains(diagnose.Stopping, current.Name) {
		order = diagnose.Stopping
	}
	for _, name := range order {
		stage := api.StageProgress{Name: name, State: view.stateFromSpec(c, name)}
		switch {
		case name == current.Name:
			stage, state = current, api.NotYet
		case stage.State != "":
		case slices.Contains(uncertain, name):
			stage.State = api.Unseen
		default:
			stage.State = state
		}
		stages = append(stages, stage)
	}
	return stages
}

// stateFromSpec is empty for a stage whose state follows from the pod's position. The first two can pass in either order.
func (view Pod) stateFromSpec(c *facts.Cluster, stage diagnose.Stage) api.StageState {
	spec := view.Pod.Spec
	anyVolume := func(is func(*facts.ClusterVolume) bool) bool { return slices.ContainsFunc(c.Volumes, is) }
	switch {
	case stage == diagnose.StageProvisioning && len(c.Volumes) == 0,
		stage == diagnose.StageAttach && !anyVolume(func(volume *facts.ClusterVolume) bool { return !volume.NoAttach }),
		(stage == diagnose.StageNetwork || stage == diagnose.StageNetworkTeardown) && spec.HostNetwork,
		stage == diagnose.StageInit && len(spec.InitContainers) == 0,
		stage == diagnose.StagePreStop && len(c.Pods[0].Deletion.PreStop) == 0:
		return api.NotNeeded
	case stage == diagnose.StageScheduling && spec.NodeName == "", stage == diagnose.StageProvisioning && anyVolume(isUnbound):
		return api.NotYet
	case stage == diagnose.StageProvisioning && anyVolume(func(volume *facts.ClusterVolume) bool { return volume.PVC.Presence == facts.NotRead }):
		return api.Unseen
	case slices.Contains(diagnose.BeforeNode, stage):
		return api.Done
	default:
		return ""
	}
}
