package lifecycle

import (
	"fmt"
	"regexp"
	"slices"
	"time"

	"github.com/nodesleuth/nodesleuth/agent/diagnose/internal/rule"
	"github.com/nodesleuth/nodesleuth/probes/facts"
)

var runtimeCallStuck = rule.Entry{
	Reason:         "RuntimeCallStuck",
	Condition:      rule.PodLifecycleProblem,
	Owner:          rule.OwnerNode,
	EventAfter:     rule.PlainDelay,
	ConditionAfter: rule.ConditionDelay,
	AfterBoot:      rule.BootDelay,
	Stages:         []rule.Stage{rule.StageSandbox, rule.StageImage, rule.StageInit, rule.StageStart, rule.StageRunning, rule.StageStop, rule.StageNetworkTeardown},
	Hides:          rule.Symptoms{At: rule.AfterVolumes},
	Meaning: "A call to the runtime for one pod does not return. The pod's containerd shim or conmon is stopped, is in state D, or does not collect a process that has exited; or runc, or a hook of its, does not end. " +
		"The agent searches once a start has taken 10 s, once a grace period is over, and while the kubelet's relists fail. If one or two pods' shims stall the PLEG, this reason takes the place of PLEGUnhealthy. " +
		"A shim that merely sleeps is named only after the kubelet's call has timed out, and raises no condition. A wait that the pod's own image or volume can have caused gives only an Event on that pod.",
	ClearedBy: "The process goes on or ends, or the pod is gone from the API.",
	Steps: []rule.Step{
		{ID: "find-process", Text: "On the node, look for a shim, conmon or runc in state T or D, and for an old runc", Command: "ps -eo pid,ppid,stat,etime,wchan:24,args"},
		{ID: "end-wait", Text: "Continue a stopped process with SIGCONT, or bring back the storage that it waits for."},
		{
			ID: "kill-shim", Risk: rule.RiskDisruption,
			Text: "Killing the shim or runc ends the call, and kills all of the pod's containers without their grace period.",
		},
		{ID: "restart-runtime", Risk: rule.RiskDisruption, Text: "Restarting containerd leaves the shim as it is, and containerd may then hang on it as it starts."},
		forceDeleteStuck,
	},
	Patterns: []facts.ErrorPattern{
		{Marker: "context deadline exceeded", Regexp: runtimeTimeout},
		{Marker: "operation timeout: context deadline exceeded"},
	},
	Needs: []rule.Need{rule.NeedPods, rule.NeedAPI, rule.NeedSandboxes},
	Rule:  findRuntimeCallStuck,
	Saved: rule.Saved{
		Patterns: func() []facts.ErrorPattern {
			return slices.Concat(
				[]facts.ErrorPattern{{Marker: "eadline exceeded", Regexp: regexp.MustCompile(anyCallTimeout), Unless: regexp.MustCompile(notOfStuckCall)}},
				rule.Markers(facts.ErrorPattern{Regexp: regexp.MustCompile(bareTimeout), Unless: regexp.MustCompile(notOfStuckCall)}, "code = DeadlineExceeded", "code = 4 ", "RST_STREAM with error code: CANCEL"),
				// CRI-O
				rule.Markers(facts.ErrorPattern{}, "not yet finished. Currently at stage", "due to system load. Currently at stage", "ontainer creation timeout", "create container timeout"),
			)
		},
		Summary: "calls to the container runtime time out; these lines do not show whether a shim, a CNI plugin or a slow disk holds them up",
		Read:    readTimeout,
	},
}

// runtimeTimeout matches a call about a sandbox or a container that ends in a timeout and nothing else, and containerd's own timeouts on a shim.
var runtimeTimeout = regexp.MustCompile(`(?:(?:Sandbox|Container)(?:Error|Status)?\b[^:=]*|pod sandbox|, skipping|garbage collection failed): "?rpc error: code = DeadlineExceeded desc = context deadline exceeded` +
	`|(?:get state for \w+|failed to (?:create containerd task|create shim task|start containerd task|delete (?:containerd )?task|kill (?:sandbox )?container|get task state)[^:]*): context deadline exceeded`)

// anyCallTimeout matches the kubelet's other lines about such a call, its Event about a container, and the runtimes' own lines.
const anyCallTimeout = `(?s)(?:from runtime service failed|[Kk]ill ?[Cc]ontainer (?:for pod )?failed|termination failed|[Ff]ailed to (?:stop|remove|delete|kill) (?:the |pod )?(?:sandbox|container|shim)` +
	`|failed to (?:shutdown shim|create (?:containerd |shim )?task|delete task|(?:stop|wait) sandbox)|(?:Create|Run|Kill)(?:Container|PodSandbox)Error|failed to start sandbox container|TaskExit event|get state for |error determining status|PLEG: |(?:Ctr|runSandbox): context was).*context deadline exceeded` +
	`|^(?:\(combined from similar events\): )?Error: (?:rpc error: code = DeadlineExceeded desc = )?context deadline exceeded`

// bareTimeout matches any call about a sandbox, a container or the list of images, if gRPC has ended it with no word from the runtime.
const bareTimeout = `(?i)(?:sandbox(?:es)?|containers?|ContainerStatus(?:es)?|ImageStatus|list ?images|image (?:list|stats)|inspect image|cleaning pods)\b.*` +
	`code = (?:DeadlineExceeded\W*$|(?:DeadlineExceeded|4) desc = context deadline exceeded|\w+ desc = stream terminated)`

// notOfStuckCall matches the calls that wait for something else than the runtime, or that hold up no pod.
const notOfStuckCall = `Stats\b|(?:pod|container|sandbox|summary|cgroup) stats|\b[Ee]xec(?:Sync)?\b|\b[Pp]ull(?:ing|Image)? |ImagePull|ImageFs|RemoveImage|Hook|ReopenContainerLog|https?://|Volume\.|kubernetes\.io/csi|device plugin`

func findRuntimeCallStuck(v *rule.View) (findings []rule.Finding) {
	relistsFail := v.Log.RelistsFailSince(v.Now)
	stallsPLEG := !relistsFail.IsZero() && rule.FewPods(v.StuckCalls())
	for _, call := range v.Blocked.Calls {
		b, ok := blockageOf(v, call.BlockedProcess)
		if !ok {
			continue
		}
		name, stage, due := pendingCall(v, b.pod, call)
		stalls := stallsPLEG && call.Still
		if !stalls && (name == "" || v.Explained[b.pod.UID] || mayHangOnVolume(v, b.pod)) {
			continue
		}
		f := rule.Finding{Subject: b.subject(), Since: rule.Latest(due, b.Since), Tentative: !b.Still, Processes: []facts.Process{b.Process, call.Runc}}
		cause, own := describeCall(b, call), ""
		if name == "" {
			f.Since = rule.Latest(relistsFail, b.Since)
			f.Summary, own = fmt.Sprintf("the runtime hangs on pod %s: %s.", b.pod, cause), fmt.Sprintf("the runtime hangs on this pod: %s.", cause)
		} else {
			f.Summary = fmt.Sprintf("the runtime's call %s for pod %s does not return: %s.", name, b.pod, cause)
			own = fmt.Sprintf("the runtime's call %s for this pod does not return: %s.", name, cause)
		}
		// A stopped process is plain to see. One that sleeps may only be slow.
		if isStopped := b.State == "T" || b.State == "t"; !isStopped && v.Now.Sub(f.Since) < facts.HungAfter {
			f.Confirmed = f.Since
		}
		f.Brief.Cause = "the runtime hangs on a pod: " + cause + "."
		if f.Next, f.Command = b.next(); call.Unreaped.PID != 0 {
			readRuntimeLog(&f)
		}
		f.Pods = []rule.AffectedPod{{PodRef: b.pod.PodRef, Stage: stage, Summary: own, Brief: f.Brief, Next: f.Next, Then: f.Then}}
		switch {
		case stalls:
			f.Elaborate("The kubelet cannot list the containers (PLEG) meanwhile, most likely for that, so no pod here starts or stops.")
			f.NoCondition, f.Pods = b.mayBeTenants(), append(f.Pods, heldUpByPLEG(v, b.pod)...)
		case b.mayBeTenants():
			f.Owner = rule.OwnerUnknown
		case call.Runc == b.Process && b.State == "S":
			f.NoCondition = true // It may be waiting for a process of the pod's.
		}
		findings = append(findings, f)
	}
	return append(rule.Merge(findings), findSilentShims(v)...)
}

// heldUpByPLEG returns the other pods that wait for the kubelet, and that no earlier finding lists.
func heldUpByPLEG(v *rule.View, culprit *facts.Pod) []rule.AffectedPod {
	var held rule.Finding
	for i := range v.Pods.Items {
		pod := &v.Pods.Items[i]
		waits := pod.State == facts.PodCreating || (pod.State == facts.PodLeaving && !pod.Stopped)
		if waits && pod != culprit && !slices.ContainsFunc(v.Earlier, func(f rule.Finding) bool { _, listed := f.Pod(pod.UID); return listed }) {
			rule.HoldUp(&held, "its node's runtime hangs on another pod, and the kubelet cannot list the containers (PLEG)", []*facts.Pod{pod})
			held.Pods[len(held.Pods)-1].Stage = v.Position(pod).Stage
		}
	}
	return held.Pods
}

func readRuntimeLog(f *rule.Finding) {
	f.Command = rule.RuntimeLog
	f.Next, f.Then = "read the runtime's log on the node ("+f.Command+").", "See whether crictl inspect of the pod's containers answers."
}

// pendingCall names the CRI call that the pod waits in, and gives the time from which it is late. The name is empty if there is none that can wait for this process.
func pendingCall(v *rule.View, pod *facts.Pod, call facts.RuntimeCall) (name string, stage rule.Stage, due time.Time) {
	position := v.Position(pod)
	failure, failed := v.SyncError(pod)
	switch node := v.Sandboxes[pod.DirUID]; {
	case position.MayBeAt(rule.StageStop, rule.StageNetworkTeardown) && v.Now.Before(pod.DeleteBy):
		return "", "", due
	case position.MayBeAt(rule.StageStop, rule.StageNetworkTeardown):
		// The sandbox is stopped after its containers, but their processes can be gone before the shim has said so.
		if pod.Stopped {
			return "StopPodSandbox", rule.StageStop, pod.DeleteBy
		}
		return "StopContainer", rule.StageStop, pod.DeleteBy
	case failed && failure.Step == facts.KillContainer:
		return "StopContainer", position.Stage, failure.First
	// While runc creates the sandbox, its own process makes the pod look as if it had one.
	case pod.State == facts.PodCreating && !node.Begun.IsZero() && len(node.Created) == 0 && (call.Command != "" || position.Stage != rule.StageImage):
		return "RunPodSandbox", rule.StageSandbox, position.Since
	case position.Stage == rule.StageStart, position.Stage == rule.StageInit && !pod.Next.Running,
		pod.State == facts.PodStarted && position.MayBeAt(rule.StageStart, rule.StageInit) && !pod.Next.Running:
		if stage = rule.StageStart; pod.Next.Init {
			stage = rule.StageInit
		}
		return "StartContainer", stage, position.Since
	case failed && failure.EndsInTimeout() && failure.Step == facts.StartContainer:
		return "StartContainer", position.Stage, failure.First
	}
	return "", "", due
}

func describeCall(b blockage, call facts.RuntimeCall) string {
	switch {
	case call.Unreaped.PID != 0:
		return fmt.Sprintf("its shim %s does not collect the process %s, which has exited", rule.NameProcess(b.Process), rule.NameProcess(call.Unreaped))
	case call.Command == "":
		return fmt.Sprintf("its shim %s %s", rule.NameProcess(b.Process), b.describeWait())
	case call.Runc == b.Process:
		return fmt.Sprintf("%s %s (pid %d) %s", call.Runc.Name, call.Command, call.Runc.PID, b.describeWait())
	default:
		return fmt.Sprintf("%s %s (pid %d) waits for %s, which %s", call.Runc.Name, call.Command, call.Runc.PID, rule.NameProcess(b.Process), b.describeWait())
	}
}

// findSilentShims is for a stop that has timed out, although nothing is seen to be blocked. A deadlocked shim looks like an idle one.
func findSilentShims(v *rule.View) (findings []rule.Finding) {
	for _, pod := range v.Unexplained() {
		shim, hasShim := v.Blocked.Shims[pod.DirUID]
		failure, failed := v.SyncError(pod)
		if !hasShim || !failed || !failure.EndsInTimeout() || failure.Step == facts.StartContainer || v.Position(pod).Stage != rule.StageStop || v.Sandboxes[pod.DirUID].Running == 0 || mayHangOnVolume(v, pod) ||
			slices.ContainsFunc(v.Blocked.Calls, func(call facts.RuntimeCall) bool { return call.PodDirUID == pod.DirUID }) {
			continue
		}
		what := fmt.Sprintf("time out, and none of its processes is blocked. Its shim %s may not answer.", rule.NameProcess(shim))
		f := rule.Finding{
			Subject: pod.UID + "/silent", Since: failure.First, Confirmed: failure.First, NoCondition: true, Processes: []facts.Process{shim},
			Summary: fmt.Sprintf("the runtime's calls to stop pod %s %s", pod, what), Evidence: failure.Error,
			Brief: rule.Brief{Cause: "the runtime's calls to stop a pod " + what},
			Pods:  []rule.AffectedPod{{PodRef: pod.PodRef, Summary: "the runtime's calls to stop this pod " + what, Evidence: failure.Error}},
		}
		readRuntimeLog(&f)
		findings = append(findings, f)
	}
	return findings
}
