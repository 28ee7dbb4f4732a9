package lifecycle

import (
	"fmt"
	"time"

	"github.com/nodesleuth/nodesleuth/agent/diagnose/internal/rule"
	"github.com/nodesleuth/nodesleuth/probes/facts"
)

const (
	// ordinaryWait is clearly longer than a stage takes, and longWait is for those whose length is up to the pod.
	ordinaryWait, longWait = 30 * time.Second, time.Minute
	// silentEvent and volumeEvent are how long a wait without an error must last to get an Event. The second outlasts the kubelet's backoff.
	silentEvent, volumeEvent = 2 * time.Minute, 5 * time.Minute
	// errorRetry is longer than the kubelet takes to try a pod again.
	errorRetry = 30 * time.Second
)

// A wait is what is known of why a pod stays at its stage.
type wait struct {
	since time.Time
	// patience is how long such a wait is normal, and eventAfter how long it must last to get an Event.
	patience, eventAfter time.Duration
	// plain says that Kubernetes itself gives the cause. noEvent is for a wait that can rightly last for ever.
	plain, noEvent bool
	// owner is empty unless it is known.
	owner rule.Owner
	// what is a sentence about the pod. command is the one in next.
	what, evidence, next, command string
}

// failures say what an error at each stage is.
var failures = map[rule.Stage]string{
	rule.StageSandbox:         "the runtime fails to create its sandbox",
	rule.StageNetwork:         "the CNI plugin fails to set up its network",
	rule.StageStop:            "the runtime fails to stop it",
	rule.StageNetworkTeardown: "the CNI plugin fails to tear down its network",
}

// waitOf reports false for a pod that runs or has finished.
func waitOf(v *rule.View, pod *facts.Pod, position rule.Position) (w wait, ok bool) {
	// Finalizers are the one thing that does not wait for the kubelet.
	if node := nodeOf(v, pod); node.State.IsDown() && position.Stage != "" && position.Stage != rule.StageFinalizers {
		return downNodeWait(v, pod, node), true
	}
	switch position.Stage {
	case "":
		return w, false
	case rule.StageRunning:
		return crashLoop(v, pod)
	case rule.StageScheduling:
		w = schedulingWait(pod)
	case rule.StageLookup, rule.StageAttach, rule.StageMount:
		w = volumeWait(v, pod, position)
	case rule.StageImage, rule.StageInit, rule.StageStart:
		w = containerWait(v, pod, position)
	case rule.StageFinalizers:
		w = wait{plain: true, patience: rule.RaceSpan, what: "the kubelet has let go of it, and only its finalizers keep it: " + rule.List(pod.Deletion.Finalizers) + ".",
			next: "find the controller that owns each finalizer, and read its log. Removing a finalizer by hand skips the cleanup that it stands for."}
	default:
		w = runtimeWait(v, pod, position)
	}
	w.since = rule.Latest(w.since, position.Since)
	// A static pod stops when its manifest goes, and not when its copy in the API does.
	return w, !pod.Mirror || pod.DeleteBy.IsZero()
}

// nodeOf is zero on an agent, which does not see how its node stands with the control plane.
func nodeOf(v *rule.View, pod *facts.Pod) facts.ClusterNode {
	if v.Cluster == nil {
		return facts.ClusterNode{}
	}
	return v.Cluster.Node(v.Cluster.NodeOf(pod.UID))
}

func downNodeWait(v *rule.View, pod *facts.Pod, node facts.ClusterNode) wait {
	command := rule.Kubectl(v.Cluster, "describe", "node", node.Name)
	w := wait{
		plain: true, owner: rule.OwnerNode, since: rule.Latest(node.Since, pod.Admitted, pod.Deletion.Asked), command: command,
		what: fmt.Sprintf("its node %s is NotReady. Nothing about the pod can change until that node is back, and its status may be out of date.", node.Name),
		next: "read the node's conditions (" + command + "), and try to log in to it. The pod may still be running there.",
	}
	if node.State == facts.NodeDeleted {
		w.what, w.command = fmt.Sprintf("its Node %s does not exist.", node.Name), ""
		w.next = "wait a minute for Kubernetes to remove the pod, and check that the machine is off: the pod may still be running there."
	}
	return w
}

func describe(pod *facts.Pod) string {
	return rule.Shell("kubectl", "describe", "pod", "--namespace", pod.Namespace, pod.Name)
}

func schedulingWait(pod *facts.Pod) wait {
	switch scheduling := pod.Scheduling; {
	case len(scheduling.Gates) > 0:
		return wait{plain: true, patience: rule.RaceSpan, what: fmt.Sprintf("it has the scheduling %s %s.", rule.Plural(len(scheduling.Gates), "gate", "gates"), rule.List(scheduling.Gates)),
			next: "find the controller that should remove that, and read its log."}
	case scheduling.Refusal != "":
		return wait{plain: true, what: "no node can take it.", evidence: scheduling.Refusal,
			next: "add a node that fits, or change the pod's requests, selectors or tolerations: the scheduler's message says what rules each node out."}
	default:
		return wait{plain: true, patience: ordinaryWait, what: "no scheduler has looked at it.", next: "check that the scheduler which the pod's schedulerName names is running."}
	}
}

func volumeWait(v *rule.View, pod *facts.Pod, position rule.Position) wait {
	w := wait{patience: ordinaryWait, eventAfter: volumeEvent, what: "the kubelet has not set up all of its volumes.", command: describe(pod)}
	if position.MayBeAt(rule.StageSandbox) {
		w.what = "it has no container yet, and without its node's agent the stage is only a guess."
	}
	w.next = "read its Events (" + w.command + "), and look for its name in the kubelet's log."
	for _, waiting := range v.AllWaiting {
		if waiting.Pod == pod && len(waiting.Series) > 0 {
			// After its cause is mended, the kubelet's backoff can hold the pod up for minutes.
			last := waiting.Series[len(waiting.Series)-1]
			w.evidence, w.noEvent = last.Error, last.Kind != facts.VolumeWaitTimedOut && v.IsLive(last)
		}
	}
	return withError(v, pod, w, "")
}

func containerWait(v *rule.View, pod *facts.Pod, position rule.Position) wait {
	c := pod.Next
	name := "its container " + c.Name
	if c.Init {
		name = "its init container " + c.Name
	}
	logs := rule.Shell("kubectl", "logs", "--namespace", pod.Namespace, pod.Name, "--container", c.Name)
	switch {
	case position.Stage == rule.StageImage && c.Reason != "":
		return wait{plain: true, what: fmt.Sprintf("the image %s of %s cannot be pulled (%s).", c.Image, name, c.Reason), evidence: lastError(v, pod, c.Message),
			next: "check the image's name and tag, the pod's imagePullSecrets, and that the node reaches the registry."}
	case position.Stage == rule.StageImage:
		return wait{patience: longWait, noEvent: true, what: fmt.Sprintf("it waits for the image %s of %s. Nothing shows whether the pull makes progress.", c.Image, name),
			next: "a large image may only need more time. If not, check that the node reaches the registry, and look for an earlier pull on that node: by default the kubelet makes one at a time."}
	case c.Running:
		return wait{patience: longWait, noEvent: true, what: name + " runs, and has not finished.", next: "read its log (" + logs + ") to see what it waits for.", command: logs}
	case c.Reason == "CrashLoopBackOff" || (c.Reason == "" && !c.Exited.IsZero()):
		w := crashing(pod, name, c.Name, c.ExitCode)
		if c.Restarts == 0 {
			w.patience = ordinaryWait
		}
		return w
	case c.Reason != "":
		return wait{plain: true, what: fmt.Sprintf("%s cannot start (%s).", name, c.Reason), evidence: c.Message, next: "mend what the error names. The kubelet retries by itself."}
	}
	w := wait{patience: ordinaryWait, eventAfter: silentEvent, what: "the runtime has not finished creating or starting " + name + ".",
		next: "on the node, run crictl ps --all and read the runtime's log."}
	if v.Sandboxes[pod.DirUID].Running > 1 {
		w.noEvent, w.what, w.next = true, name+" has a process, but the kubelet still waits for it, most likely in its postStart hook.", "see what that hook waits for."
	}
	return withError(v, pod, w, "")
}

// lastError prefers the kubelet's own error to a status that only says that it is backing off.
func lastError(v *rule.View, pod *facts.Pod, status string) string {
	if event, ok := v.LastEvent(pod, "Failed"); ok && len(event.Message) > len(status) {
		return event.Message
	}
	return status
}

// crashLoop is for a pod that has started. A container that has only just come back is between two crashes.
func crashLoop(v *rule.View, pod *facts.Pod) (wait, bool) {
	c := pod.Next
	if c.Reason == "CrashLoopBackOff" || (c.Restarts > 0 && !c.Exited.IsZero() && v.Now.Sub(c.Exited) < facts.StopWindow) {
		w := crashing(pod, "its container "+c.Name, c.Name, c.ExitCode)
		w.since = c.Exited
		return w, true
	}
	for _, stop := range pod.Stops {
		ran := stop.Finished.Sub(stop.Started)
		if stop.Earlier >= 2 && ran < longWait && !stop.Resumed.IsZero() && v.Now.Sub(stop.Resumed) < ran+rule.RaceSpan {
			w := crashing(pod, "its container "+stop.Container, stop.Container, stop.ExitCode)
			w.since = stop.Finished
			return w, true
		}
	}
	return wait{}, false
}

func crashing(pod *facts.Pod, name, container string, exitCode int) wait {
	logs := rule.Shell("kubectl", "logs", "--previous", "--namespace", pod.Namespace, pod.Name, "--container", container)
	return wait{plain: true, what: fmt.Sprintf("%s keeps ending, last with exit code %d.", name, exitCode), next: "read the log of its last run (" + logs + ").", command: logs}
}

// runtimeWait is for the stages that are calls to the runtime, and for the unmount that follows the last.
func runtimeWait(v *rule.View, pod *facts.Pod, position rule.Position) wait {
	const checkPlugin = "check the network plugin's pod on this node, and read its log and the runtime's."
	w := wait{patience: ordinaryWait, eventAfter: silentEvent}
	switch position.Stage {
	case rule.StageSandbox:
		w.what, w.next = "the runtime has not finished creating its sandbox.", "read the runtime's log on the node (journalctl --unit containerd, or crio)."
	case rule.StageNetwork:
		w.what, w.next = "it has no network yet, and the runtime's call has not returned.", checkPlugin
	case rule.StageNetworkTeardown:
		w.what, w.next = "its containers have stopped, but its network has not been torn down. Its volumes stay mounted until then.", checkPlugin
	case rule.StageUnmount:
		w.what, w.next = "its containers have stopped, but the kubelet has not finished removing its volumes and its cgroup.", "look for its UID in the kubelet's log."
	default:
		w.since, w.patience = pod.DeleteBy, rule.RaceSpan
		w.what = "its grace period is over, and it has not been seen to stop."
		w.next = "on the node, check that the kubelet runs, and look for one of the pod's processes in state D (ps -eo pid,stat,wchan,comm)."
	}
	return withError(v, pod, w, failures[position.Stage])
}

// withError adds the kubelet's latest error or, to one who cannot read its log, Kubernetes' latest Warning.
// failure replaces the wait's own words, unless it is empty.
func withError(v *rule.View, pod *facts.Pod, w wait, failure string) wait {
	if series, ok := v.SyncError(pod); ok && !series.Time.Before(v.Position(pod).Since) {
		w.evidence = series.Error
		// One failure is often mended by the retry, and the error that ends a hang says no more than the hang.
		if series.Count < 2 || v.Now.Sub(series.Time) > errorRetry {
			return w
		}
		w.since, w.patience, w.eventAfter, w.noEvent = rule.Latest(w.since, series.First), 0, rule.EventDelay, false
	} else if event, ok := v.LastEvent(pod); ok && !event.Time.Before(v.Position(pod).Since) {
		w.evidence, w.patience = event.Message, min(w.patience, rule.RaceSpan)
	} else {
		return w
	}
	if failure != "" {
		w.what = failure + "."
	}
	return w
}
