package network

import (
	"fmt"
	"slices"
	"time"

	"github.com/nodesleuth/nodesleuth/agent/diagnose/internal/rule"
	"github.com/nodesleuth/nodesleuth/probes/facts"
)

const (
	// hangAfter is clearly longer than a call takes, even through its daemon's restart. queueAfter replaces it while other calls get through.
	hangAfter, queueAfter = rule.SilentDelay, time.Minute
	// slowRetry is how long a retry must run to show that the failure goes on.
	slowRetry = 10 * time.Second
)

var killPlugin = rule.Step{
	ID: "kill-plugin", Risk: rule.RiskDisruption, RunbookOnly: true,
	Text: "Killing a plugin that hangs makes the kubelet retry, but can leak the pod's address or leave its interface half made.",
}

// newFailure is for any error of a CNI plugin.
func newFailure(pod *facts.Pod, series facts.Series, cause rule.Cause) rule.SandboxFailure {
	f := rule.NewSandboxFailure(pod, series, cause)
	f.Spec, f.Evidence = pod.Sandbox.Network, innermost(series.Error)
	if !pod.Sandbox.Annotated {
		f.Tenant = rule.Workload(pod)
	} else if f.Fault == rule.FaultLikelyNode {
		f.Fault = rule.FaultUnknown // Any of its annotations may be echoed in the error.
	}
	return f
}

// failureOf returns how the plugin fails or hangs for a pod. successes are the times at which the call has worked.
func failureOf(v *rule.View, pod *facts.Pod, task string, successes []facts.Span) (rule.SandboxFailure, bool) {
	call, running := v.CNICall(pod)
	series, failed := v.SyncError(pod)
	failed = failed && series.IsOfSandbox()
	switch timedOut := failed && rule.IsTimeout(series); {
	case failed && rule.NetworkError.MatchString(series.Error) && !timedOut && (!running || v.Now.Sub(call.Started) < queueAfter):
		f := newFailure(pod, series, explain(series.Error, task, v.Pods.Items))
		if running && call.Started.After(series.Time) && v.Now.Sub(call.Started) >= slowRetry {
			f.Last, f.Unsure = v.Now.Add(-slowRetry/2), false
		}
		// An error stays in the log for a while after the pod has moved on.
		return f, v.Position(pod).Stage == rule.StageNetwork || v.Position(pod).Stage == rule.StageNetworkTeardown
	case running:
		f := hang(v, pod, call)
		if timedOut || (failed && rule.NetworkError.MatchString(series.Error)) { // The call is a retry.
			f.First = rule.Earliest(f.First, series.First)
			if timedOut {
				f.First = rule.Earliest(f.First, v.Position(pod).Since)
			}
		}
		age := v.Now.Sub(call.Started)
		f.Unsure = age < hangAfter || (age < queueAfter && f.SawSuccess(successes))
		if timedOut {
			f.Unsure = age < slowRetry
		}
		return f, !f.Unsure || timedOut
	case timedOut && v.Now.Sub(series.Time) <= facts.SandboxRetry && v.IsReported():
		// The runtime has killed the plugin, and the kubelet has yet to try again.
		f := hang(v, pod, facts.CNICall{Started: v.Position(pod).Since})
		f.What, f.Unsure, f.Processes = "a CNI plugin has not answered in time", true, nil
		return f, true
	default:
		return rule.SandboxFailure{}, false
	}
}

func hang(v *rule.View, pod *facts.Pod, call facts.CNICall) rule.SandboxFailure {
	cause := rule.Cause{
		What:  fmt.Sprintf("%s (pid %d) hangs in %s", namePlugin(call.Process.Name), call.Process.PID, call.Command),
		Fault: rule.FaultLikelyNode, Lasting: true, Risky: []rule.Step{killPlugin},
		Command: fmt.Sprintf("strace -f -p %d", call.Process.PID),
	}
	if call.Child.PID != 0 {
		cause.What += fmt.Sprintf(", with its child %s (pid %d)", call.Child.Name, call.Child.PID)
	}
	cause.Next = "see what it waits for (" + cause.Command + "), and " + readPluginLog
	// The calls that hang together also return together, so the last seconds say nothing of whether others get through.
	series := facts.Series{Signal: facts.Signal{Time: v.Now.Add(-slowRetry)}, First: call.Started}
	f := newFailure(pod, series, withDaemon(cause, call.Process.Name, false, v.Pods.Items))
	f.Key, f.Fault, f.Processes = "hang", cause.Fault, []facts.Process{call.Process, call.Child}
	return f
}

// added gives the times at which pods have got their networks.
func added(v *rule.View) []facts.Span {
	if v.CNI.HasCache || len(v.Sandboxes) == 0 { // No pod is failing in the second case.
		return v.CNI.Added
	}
	return v.StartedPods(func(pod *facts.Pod) bool { return !pod.HostNetwork })
}

// findFailures is the rule for one of the plugin's tasks.
func findFailures(v *rule.View, task string, successes []facts.Span) (failures []rule.SandboxFailure) {
	for _, pod := range v.Unexplained() {
		if !pod.HostNetwork {
			if f, ok := failureOf(v, pod, task, successes); ok {
				failures = append(failures, f)
			}
		}
	}
	return failures
}

// fromEvents is the ClusterRule for one of the plugin's tasks.
func fromEvents(task, eventReason string) func(*rule.View) []rule.Finding {
	return rule.FromEvents(func(_ *facts.Pod, text string) (rule.Cause, bool) {
		return explain(text, task, nil), rule.NetworkError.MatchString(text)
	}, eventReason)
}

// fromSavedLog is the Saved for one of the plugin's tasks.
// The patterns are for the errors that have lost their beginning, and for those of old kubelets.
func fromSavedLog(task string, patterns ...[]facts.ErrorPattern) rule.Saved {
	return rule.Saved{
		Patterns: func() []facts.ErrorPattern { return slices.Concat(patterns...) },
		Summary:  "a CNI plugin fails to " + task,
		Read:     func(e *rule.LoggedError) { rule.ReadSandboxError(e, explain(e.Signal.Error, task, nil)) },
		Confirm:  rule.ConfirmByPod,
	}
}
