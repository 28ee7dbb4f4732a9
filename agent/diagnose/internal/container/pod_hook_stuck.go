package container

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/nodesleuth/nodesleuth/agent/diagnose/internal/rule"
	"github.com/nodesleuth/nodesleuth/probes/facts"
)

var podHookStuck = rule.Entry{
	Reason: "PodHookStuck",
	Owner:  rule.OwnerWorkload,
	// The kubelet may not notice a deletion until the postStart hook has ended.
	Stages: []rule.Stage{rule.StageStart, rule.StageInit, rule.StagePreStop, rule.StageStop},
	Meaning: "A container's postStart or preStop hook has run for 25 s longer than the sleeps that it spells out. A postStart hook has no time limit, and may sleep for a minute at most. " +
		"A preStop hook ends with the grace period, so one that only sleeps is never stuck, and any other gets an Event only after half of that period, or 2 minutes if that is sooner.",
	ClearedBy: "The hook ends.",
	Steps: []rule.Step{
		{ID: "inspect-hook", Text: "See what the hook waits for, and give it a time limit in the pod's template."},
		{
			ID: "kill-hook", Risk: rule.RiskDisruption,
			Text: "Killing the hook's process makes the kubelet stop the container, without what the hook had still to do. After a postStart hook, the container is then restarted.",
		},
	},
	Needs: []rule.Need{rule.NeedPods},
	Rule:  findPodHookStuck,
}

// maxPreStop is how long a preStop hook can go without an Event, beside its sleeps.
const maxPreStop = 2 * time.Minute

func findPodHookStuck(v *rule.View) (findings []rule.Finding) {
	for _, pod := range unexplained(v) {
		if f, ok := stuckPostStart(v, pod); ok {
			findings = append(findings, f)
		} else if f, ok := stuckPreStop(v, pod); ok {
			findings = append(findings, f)
		}
	}
	return rule.Merge(findings)
}

func stuckPostStart(v *rule.View, pod *facts.Pod) (rule.Finding, bool) {
	c, position := v.Current(pod), v.StartPosition(pod)
	if c.PostStart.Container == "" || c.Reason != "" || c.Running || (position.Stage != rule.StageStart && position.Stage != rule.StageInit) {
		return rule.Finding{}, false
	}
	exec, runs := v.PostStartProcess(pod, c)
	since := cmp.Or(exec.Started, position.Since)
	if (!runs && !mustBeInPostStart(v, pod, c)) || v.Now.Sub(since) < rule.PostStartTime(c.PostStart) {
		return rule.Finding{}, false
	}
	state := "does not start"
	if !pod.DeleteBy.IsZero() {
		state = "stays Terminating"
	}
	what := fmt.Sprintf("%s, because the postStart hook %s of %s has not returned.", state, nameHook(c.PostStart), rule.NameContainer(c))
	return hookFinding(pod, position.Stage, "postStart", c.PostStart, exec, what, since), true
}

// mustBeInPostStart is for a hook whose process cannot be seen: the container has started, and the kubelet has not said so.
func mustBeInPostStart(v *rule.View, pod *facts.Pod, c facts.Container) bool {
	if v.Cluster != nil {
		event, _ := v.LastEvent(pod, "Created", "Pulled", "Started")
		return event.Reason == "Started" && !slices.ContainsFunc(pod.Later, hasPostStart)
	}
	// A kubelet that is in trouble, or has just been, has not written the status for that reason.
	if slices.ContainsFunc(v.Earlier, func(f rule.Finding) bool { return f.Entry().NodeWide }) || v.Now.Sub(rule.Latest(v.LastOutage(), v.Kubelet.Interrupted)) < rule.HookTime {
		return false
	}
	// Another runtime may keep the container's processes in a virtual machine.
	return c.Exited.IsZero() && (pod.RuntimeClass != "" || (c.PostStart.Command == "" && v.Sandboxes[pod.DirUID].Running > 1))
}

func hasPostStart(c facts.Container) bool { return c.PostStart.Container != "" }

func stuckPreStop(v *rule.View, pod *facts.Pod) (rule.Finding, bool) {
	asked := pod.Deletion.Asked
	for _, hook := range pod.Deletion.PreStop {
		exec, runs := v.PreStopProcess(pod, hook)
		late := v.Now.Sub(asked) - hook.Sleep
		if hook.OnlySleeps || late < rule.HookTime || !v.Now.Before(pod.DeleteBy) || (!runs && !isCalled(v, hook, asked)) {
			continue
		}
		what := fmt.Sprintf("stays Terminating, because the preStop hook %s of its container %s has not returned. The kubelet waits for it until %s.", nameHook(hook), hook.Container, rule.Stamp(pod.DeleteBy))
		f := hookFinding(pod, rule.StagePreStop, "preStop", hook, exec, what, asked)
		f.NoEvent = late < min(pod.DeleteBy.Sub(asked)/2, maxPreStop)
		return f, true
	}
	return rule.Finding{}, false
}

// isCalled reports whether a request that was sent to an HTTP hook's server when the pod was deleted still has no answer.
func isCalled(v *rule.View, hook facts.Hook, asked time.Time) bool {
	return slices.ContainsFunc(v.HookCalls, func(c facts.Connection) bool {
		return c.Peer.String() == hook.Server && !c.Connecting && c.LastSent.Sub(asked).Abs() < requestSlack && (c.Received == 0 || c.LastReceived.Before(c.LastSent))
	})
}

// hookFinding takes a zero exec for a hook that has no process, or none that is known.
func hookFinding(pod *facts.Pod, stage rule.Stage, kind string, hook facts.Hook, exec facts.Exec, what string, since time.Time) rule.Finding {
	f := rule.Finding{
		Subject: fmt.Sprintf("%s/%s/%s/%s", pod.Namespace, cmp.Or(pod.Controller, pod.UID), hook.Container, kind), Since: since, Processes: []facts.Process{exec.Process, exec.Child},
		Brief: rule.Brief{Cause: fmt.Sprintf("the %s hook %s of container %s has not returned.", kind, nameHook(hook), hook.Container)},
		Next:  "find what the hook waits for, and give it a time limit in the pod's template.",
	}
	switch {
	case exec.Process.PID != 0:
		// A script's children come and go, so only the hook's own process is in the text.
		what += " Its process on the node is " + rule.NameProcess(exec.Process) + "."
		f.Command = fmt.Sprintf("pstree %d -ap", exec.Process.PID)
		f.Next = "see on the node what it waits for (" + f.Command + "), and give the hook a time limit in the pod's template."
	case hook.Command == "":
		f.Next = "shorten that sleep in the pod's template."
		if hook.URL != "" {
			f.Next, f.Then = "find why the server does not answer that request.", "The kubelet sets no time limit for it."
		}
		f.Advice = []rule.Step{f.NextStep()} // There is no process to kill.
	}
	return aboutPod(pod, stage, what, f)
}
