package rule

import (
	"cmp"
	"slices"
	"strings"
	"time"

	"github.com/nodesleuth/nodesleuth/probes/facts"
)

const (
	// PullSilence is how long a pull can go without progress before it is stuck. A registry can take half a minute to fetch a layer from its own source.
	PullSilence = 40 * time.Second
	// UnpackSilence is the same for a layer that is being unpacked, which ends with a sync of the whole disk.
	UnpackSilence = 3 * time.Minute
	// HookTime is clearly longer than a hook takes, beside its sleeps.
	HookTime = SilentDelay
	// maxStartSleep is the longest sleep in a postStart hook that counts as intended.
	maxStartSleep = time.Minute
	// hookSlack is how long the kubelet and the runtime can take to begin a hook.
	hookSlack = 10 * time.Second
)

// NameContainer gives "its container NAME" or "its init container NAME".
func NameContainer(c facts.Container) string {
	if c.Init {
		return "its init container " + c.Name
	}
	return "its container " + c.Name
}

// Current returns the container that the kubelet is working on. That can be a later one than Pod.Next,
// because the kubelet starts all the app containers before it writes the status again.
func (v *View) Current(pod *facts.Pod) facts.Container {
	node, current := v.Sandboxes[pod.DirUID], pod.Next
	for i, later := range pod.Later {
		// The sandbox has a process too, except with CRI-O, and a container may have ended at once. So a pull that is under way also counts.
		isPulling := len(v.Pulls.Connections) > 0 || v.Pulls.Unpacking || v.Now.Sub(v.Pulls.Progressed) < PullSilence
		runs := (node.Running > i+1 || isPulling) && !v.mayBeInPostStart(pod, current)
		if !slices.Contains(node.Created, later.Name) && (!runs || !slices.Contains(node.Created, current.Name)) {
			break
		}
		current = later
	}
	return current
}

func (v *View) mayBeInPostStart(pod *facts.Pod, c facts.Container) bool {
	_, runs := v.PostStartProcess(pod, c)
	return runs || (c.PostStart.Container != "" && c.PostStart.Command == "")
}

// PostStartProcess finds the process of a container's postStart hook. No probe runs until that hook has ended.
func (v *View) PostStartProcess(pod *facts.Pod, c facts.Container) (facts.Exec, bool) {
	return v.hookProcess(pod, c.PostStart, func(exec facts.Exec) time.Time { return exec.ContainerStarted })
}

// PreStopProcess finds the process of a preStop hook of a pod that is being deleted.
func (v *View) PreStopProcess(pod *facts.Pod, hook facts.Hook) (facts.Exec, bool) {
	return v.hookProcess(pod, hook, func(facts.Exec) time.Time { return pod.Deletion.Asked })
}

// hookProcess goes by the time of the start, since a process can change its command line.
func (v *View) hookProcess(pod *facts.Pod, hook facts.Hook, due func(facts.Exec) time.Time) (facts.Exec, bool) {
	for _, exec := range v.Sandboxes[pod.DirUID].Execs {
		// The time of boot, from which a process's start counts, is cut to the second.
		if delay := exec.Started.Sub(due(exec)); hook.Command != "" && exec.Container == hook.Container && delay > -time.Second && delay < hookSlack {
			return exec, true
		}
	}
	return facts.Exec{}, false
}

// PostStartTime is how long a postStart hook may take.
func PostStartTime(hook facts.Hook) time.Duration {
	if hook.Sleep > maxStartSleep {
		return HookTime
	}
	return HookTime + hook.Sleep
}

// StartPosition is the pod's Position. For a pod that was deleted while the kubelet waited for an image or a postStart hook, it is where that wait goes on.
func (v *View) StartPosition(pod *facts.Pod) Position {
	position, node := v.Position(pod), v.Sandboxes[pod.DirUID]
	if pod.State == facts.PodLeaving && pod.Next.IsUnderWay() && (node.Running > 0 || node.Network == facts.NetworkUp) {
		return v.locateContainer(pod, Latest(pod.Admitted, node.Begun))
	}
	return position
}

// PullError gives the cause of a failed pull. A status that says only that the kubelet is backing off lacks it.
func (v *View) PullError(pod *facts.Pod) string {
	var last facts.PodEvent
	for _, event := range v.Events {
		if event.PodUID == pod.UID && strings.HasPrefix(event.Message, `Failed to pull image "`+pod.Next.Image+`"`) && !event.Time.Before(last.Time) {
			last = event
		}
	}
	if pod.Next.Reason == "ImagePullBackOff" && !strings.Contains(pod.Next.Message, "ErrImagePull") {
		return cmp.Or(last.Message, pod.Next.Message)
	}
	return pod.Next.Message
}

// Progress says, in a sentence, why a pod that is starting is not stuck, however long it has waited. It is empty unless the node shows that.
func (v *View) Progress(pod *facts.Pod) string {
	pulls, c, position := v.Pulls, v.Current(pod), v.Position(pod)
	switch quiet := v.Now.Sub(pulls.Progressed); {
	case c.Reason != "" || c.Running:
	case position.Stage == StageImage && !c.NeverPulls && (quiet < PullSilence || (pulls.Unpacking && quiet < UnpackSilence)):
		return "It waits for the image " + c.Image + ", and its node's runtime is making progress with a pull."
	case position.Stage == containerStage(c) && c.PostStart.Sleep > 0 && v.Now.Sub(position.Since) < PostStartTime(c.PostStart)+hookSlack:
		return "The postStart hook of " + NameContainer(c) + " sleeps for " + NameDuration(c.PostStart.Sleep) + "."
	}
	return ""
}
