package kubelet

import (
	"fmt"
	"slices"
	"strconv"

	"github.com/nodesleuth/nodesleuth/agent/diagnose/internal/rule"
	"github.com/nodesleuth/nodesleuth/probes/facts"
)

const hungReason = "KubeletHung"

var kubeletHung = rule.Entry{
	Reason:         hungReason,
	Condition:      rule.KubeletHealthProblem,
	Owner:          rule.OwnerNode,
	EventAfter:     rule.PlainDelay,
	ConditionAfter: conditionDelay,
	AfterBoot:      rule.BootDelay,
	Stages:         rule.OnNode, NodeWide: true, Independent: true, StopsKubelet: true,
	Hides: rule.Symptoms{At: rule.OnNode},
	Meaning: "The kubelet's process is there, but does nothing. A signal, a debugger or a frozen cgroup holds it, " +
		"or it uses next to no CPU and has stopped renewing its Lease, though the apiserver answers the agent. systemd still calls it active.",
	ClearedBy: "The kubelet runs again, or is replaced.",
	Steps: []rule.Step{
		{ID: "see-threads", Text: "On the node, see the state of its threads, and what they wait on", Command: "ps -L -o tid,stat,wchan:32 -p PID"},
		{ID: "resume-kubelet", Text: "Resume it, or restart it. Either leaves running containers alone."},
		{ID: "reboot", Risk: rule.RiskDisruption, Text: "A reboot stops the pods that still serve. It is needed only if the process survives SIGKILL."},
		forceDelete,
	},
	Needs: []rule.Need{rule.Need(facts.KubeletActivityProbe)},
	Rule:  findKubeletHung,
}

func findKubeletHung(v *rule.View) []rule.Finding {
	k := v.Kubelet
	if k.Idle.IsZero() || slices.ContainsFunc(v.Earlier, func(f rule.Finding) bool { return f.Reason == downReason && !f.Tentative }) {
		return nil
	}
	pid := strconv.Itoa(k.PID)
	f := rule.Finding{Since: k.Idle, Processes: []facts.Process{{PID: k.PID, Name: "kubelet"}}}
	switch {
	case k.Freeze != facts.Freeze{}:
		f.Summary = rule.ExplainFreeze(&f, f.Processes[0], k.Freeze)
	case leaseHasStopped(v) && !isCutOff(v):
		renewed, _ := lastRenewal(v)
		f.Confirmed = f.Since
		f.Summary, f.Command = "is alive but does nothing: it uses next to no CPU, and does not renew its Lease.", rule.Shell("kill", "-QUIT", pid)
		f.Evidence = "the Lease was last renewed at " + rule.Stamp(renewed) + ", and the apiserver answers the agent."
		f.Next, f.Then = "end it with "+f.Command+", which logs what each goroutine waits on.", "See that it starts again ("+logCommand(k)+")."
	default:
		// An announced hang does not end because the watch on the Lease fails.
		if _, known := lastRenewal(v); known || v.Reported.Since[hungReason].IsZero() {
			return nil
		}
		f.Summary, f.Tentative = "uses next to no CPU.", true
	}
	f.Summary = fmt.Sprintf("the kubelet (pid %d) %s", k.PID, f.Summary)
	holdUp(v, &f, hungReason)
	return []rule.Finding{f}
}

// isCutOff reports whether the Lease has stopped for want of an apiserver. A kubelet that waits for one as it starts is idle too.
func isCutOff(v *rule.View) bool {
	return v.LastOutage().After(v.Now.Add(-conditionDelay)) || len(v.HeartbeatFailures(v.Now)) > 0 ||
		slices.ContainsFunc(v.Earlier, func(f rule.Finding) bool { return f.Entry().CutsOffKubelet && !f.EventsOnly && !f.PodsOnly() })
}
