package rule

import (
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/nodesleuth/nodesleuth/probes/facts"
)

// NetworkError matches how containerd, CRI-O and dockershim say that a CNI plugin has failed, in ADD or in DEL.
var NetworkError = regexp.MustCompile(`failed to (?:setup|destroy) network for|failed to create pod network sandbox|network teardown failed for pod sandbox|[Nn]etworkPlugin \S+ failed to (?:set up|teardown)`)

// startsAsNetworkError is not misled by a pod's own text, such as a sysctl's value, in another of the runtime's errors.
var startsAsNetworkError = regexp.MustCompile(`^\[?(?:failed to start sandbox: )?(?:failed to set up sandbox container|` + NetworkError.String() + `)`)

// imageReasons are those with which a container waits for its image.
var imageReasons = []string{"ErrImagePull", "ImagePullBackOff", "ErrImageNeverPull", "InvalidImageName", "ImageInspectError", "RegistryUnavailable", "SignatureValidationFailed"}

func (v *View) locateStarting(pod *facts.Pod) Position {
	since, next := Latest(pod.Admitted, v.Node.Booted), pod.Next
	progress, seenOnNode := v.Mounts.Progress[pod.DirUID]
	_, callsPlugin := v.CNICall(pod)
	switch {
	case slices.Contains(imageReasons, next.Reason):
		return at(StageImage, Latest(since, next.Since, pod.SandboxReady))
	case pod.State == facts.PodStarted && next.Init && (next.Running || !next.Exited.IsZero()):
		return at(StageInit, Latest(since, next.Since, pod.SandboxReady))
	case next.Reason != "" || pod.State == facts.PodConfiguring:
		return at(containerStage(next), Latest(since, next.Since, pod.SandboxReady))
	case pod.State == facts.PodStarted: // An earlier container runs.
		return v.locateContainer(pod, Latest(since, v.Sandboxes[pod.DirUID].Begun), containerStage(next))
	case progress.Sandbox, callsPlugin:
		return v.locateSandbox(pod, since)
	case seenOnNode:
		return Position{Stage: v.volumeStage(pod), Possible: VolumeStages, Since: since}
	default:
		return v.locateByEvents(pod, since)
	}
}

func containerStage(c facts.Container) Stage {
	if c.Init {
		return StageInit
	}
	return StageStart
}

// volumeStage is the first stage that one of the pod's volumes is known not to have passed.
func (v *View) volumeStage(pod *facts.Pod) Stage {
	waiting := v.waitingByUID[pod.UID]
	if waiting == nil {
		return StageMount
	}
	isLookup := func(s facts.Series) bool {
		return s.Kind == facts.VolumeLookupFailed || slices.Contains([]facts.Cause{facts.CacheNotSynced, facts.SourceMissing, facts.NoRelationship}, s.Cause)
	}
	isUnattached := func(volume facts.BoundVolume) bool {
		return !slices.Contains([]facts.AttachState{facts.AttachUnknown, facts.AttachNotNeeded, facts.Attached}, volume.Attachment.State)
	}
	last, _ := waiting.LastOf(facts.AttachPending)
	switch failures := waiting.Failures(v); {
	case slices.ContainsFunc(failures, isLookup):
		return StageLookup
	case slices.ContainsFunc(waiting.Bound(v), isUnattached), len(failures) == 0 && len(waiting.Bound(v)) == 0 && v.IsLive(last) && waiting.Lacks(last.Volume):
		return StageAttach
	default:
		return StageMount
	}
}

// locateSandbox is for a pod that has its volumes, and whose status shows no container yet.
func (v *View) locateSandbox(pod *facts.Pod, since time.Time) Position {
	node, next := v.Sandboxes[pod.DirUID], pod.Next
	failure, failed := v.SyncError(pod)
	failed = failed && failure.Step != facts.StartContainer
	// containerd starts the sandbox's process once its network is up. CRI-O may give it no process, and the host's network takes no call.
	isUp := node.Running > 0 || (node.Network == facts.NetworkUp && (!failed || node.Connected.After(failure.Time))) || (!node.HasCgroup && !pod.SandboxReady.IsZero())
	call, callsPlugin := v.CNICall(pod)
	killFails := failed && failure.Time.After(Latest(node.Changed, node.Connected)) && failure.Step == facts.KillPodSandbox
	switch begun := Latest(since, node.Begun); {
	case isUp && (!killFails || slices.Contains(node.Created, next.Name)):
		return v.locateContainer(pod, begun)
	case failed && startsAsNetworkError.MatchString(failure.Error), callsPlugin && v.Now.Sub(call.Started) >= RaceSpan:
		return at(StageNetwork, begun)
	case pod.HostNetwork && !failed:
		return at(StageSandbox, begun, StageImage)
	case pod.HostNetwork || (failed && !IsTimeout(failure)):
		return at(StageSandbox, begun)
	case node.Network == facts.NetworkDown:
		return at(StageNetwork, begun, StageSandbox)
	default:
		return at(StageSandbox, begun, StageNetwork, StageImage, containerStage(next))
	}
}

// locateContainer is for a pod whose sandbox is up. also are stages that an image's absence from the node's records does not rule out.
func (v *View) locateContainer(pod *facts.Pod, since time.Time, also ...Stage) Position {
	node, current := v.Sandboxes[pod.DirUID], v.Current(pod)
	switch since = Latest(since, pod.Next.Since); {
	case slices.Contains(node.Created, current.Name):
		return at(containerStage(current), since)
	case current.Name != pod.Next.Name: // The container before it has a process, but the runtime's call may not have returned.
		return at(StageImage, since, StageStart)
	default:
		return at(StageImage, Latest(since, node.Connected), also...)
	}
}

// IsTimeout is true of the error that ends a call which has hung. It need not say where.
func IsTimeout(failure facts.Series) bool {
	return failure.Error == "context deadline exceeded" || strings.HasSuffix(failure.Error, "signal: killed") && NetworkError.MatchString(failure.Error)
}

// failsOnSandbox reports whether the kubelet's latest attempt has just failed to create or to stop the pod's sandbox.
func (v *View) failsOnSandbox(pod *facts.Pod) bool {
	if _, inTransit := v.Sandboxes[pod.DirUID]; !inTransit { // This spares the pods that run a search of the log.
		return false
	}
	failure, failed := v.SyncError(pod)
	return failed && failure.IsOfSandbox() && v.Now.Sub(failure.Time) <= facts.SandboxRetry && v.Sandboxes[pod.DirUID].Running == 0
}

// CNICall returns the plugin that runs for the pod.
func (v *View) CNICall(pod *facts.Pod) (facts.CNICall, bool) {
	for _, call := range v.CNI.Calls {
		if call.Pod.Matches(facts.PodRef{Namespace: pod.Namespace, Name: pod.Name, UID: pod.DirUID}) {
			return call, true
		}
	}
	return facts.CNICall{}, false
}

// locateByEvents is for one who cannot see the node. Kubernetes' own Events suggest a stage, but rule none out.
func (v *View) locateByEvents(pod *facts.Pod, since time.Time) Position {
	position := Position{Stage: v.volumeStage(pod), Possible: Starting, Since: since}
	event, _ := v.LastEvent(pod, "FailedAttachVolume", "SuccessfulAttachVolume", "FailedMount", "FailedCreatePodSandBox", "Pulling", "Pulled", "Created", "Started")
	switch event.Reason {
	case "FailedAttachVolume":
		position.Stage = StageAttach
	case "FailedCreatePodSandBox":
		if position.Stage = StageSandbox; NetworkError.MatchString(event.Message) {
			position.Stage = StageNetwork
		}
	case "Pulling":
		position.Stage, position.Since = StageImage, Latest(since, event.Time)
	case "Pulled", "Created", "Started":
		position.Stage, position.Since = containerStage(pod.Next), Latest(since, event.Time)
	}
	return position
}
