package runtime

import (
	"fmt"
	"time"

	"github.com/nodesleuth/nodesleuth/agent/diagnose/internal/rule"
	"github.com/nodesleuth/nodesleuth/probes/facts"
)

var plegUnhealthy = rule.Entry{
	Reason:         "PLEGUnhealthy",
	Condition:      rule.PodRuntimeProblem,
	Owner:          rule.OwnerNode,
	ConditionAfter: rule.ConditionDelay,
	AfterBoot:      rule.BootDelay,
	Stages:         rule.OnNode, NodeWide: true, Independent: true,
	Hides: rule.Symptoms{At: rule.AfterVolumes, Reasons: []rule.Reason{"CSIDriverUnavailable"}},
	Meaning: "The runtime passes its status check, but the kubelet has not been able to list and inspect the containers for 3 minutes. " +
		"It has stopped syncing pods, and the Node is NotReady for that. Lists that keep failing with an error give an Event after 20 s. If the cause is seen to be the shim of one or two pods, the reason is RuntimeCallStuck instead.",
	ClearedBy: "The kubelet syncs pods again.",
	Steps: []rule.Step{
		{
			ID:      "time-crictl",
			Text:    "Find the call that hangs: list the sandboxes and containers, and then run `crictl inspect` on each",
			Command: "time crictl pods; time crictl ps -a",
		},
		{ID: "find-blocked-processes", Text: "Look for processes in state D."},
		{ID: "check-node-load", AfterNext: true, Text: "Also look for a hung mount, a saturated disk, and thousands of dead containers."},
		{ID: "restart-kubelet", Risk: rule.RiskDisruption, Text: "Restarting the kubelet only resets its timer. Restarting Docker without `live-restore` stops every container."},
		forceDelete,
	},
	Needs: []rule.Need{rule.NeedLog, rule.NeedPods, rule.NeedAPI},
	Rule:  findPLEGUnhealthy,
	Saved: rule.Saved{
		Kinds:    []facts.SignalKind{facts.PLEGStalled, facts.RelistFailed},
		Summary:  "the kubelet cannot list the node's containers (PLEG), so no pod can start, stop or restart",
		Read:     readPLEGError,
		Explains: rule.FollowsNodeFault,
	},
}

const (
	cannotList = "the kubelet has not been able to list this node's containers (PLEG), though the runtime passes its status check."
	listAll    = "time crictl pods; time crictl ps -a"
	tryListing = "see whether listing fails or is slow (" + listAll + ")."
	findHang   = "Look for a container whose crictl inspect hangs, or a process in state D."
)

func findPLEGUnhealthy(v *rule.View) []rule.Finding {
	stalled, failed := nodeError(v, facts.PLEGStalled), runtimeLastFailed(v)
	if !isRepeating(v, stalled) || (stalled.Stalled == 0 && !lasts(stalled)) || stalled.Time.Sub(failed) <= errorQuiet {
		return findFailingRelists(v, failed)
	}
	// RuntimeCallStuck names a single pod's shim, which is no reason to reboot the node.
	stuck := v.StuckCalls()
	if rule.FewPods(stuck) {
		return nil
	}
	finding := rule.Finding{
		Since:     rule.Latest(rule.Earliest(stalled.First, stalled.Time.Add(-stalled.Stalled)), failed).Truncate(time.Second),
		Tentative: !v.Runtime.Readiness.PLEGStalled || !lasts(stalled) || v.Blocked.Unconfirmed,
		Summary:   cannotList,
		Evidence:  "PLEG is not healthy",
		Next:      tryListing,
		Then:      findHang,
		Command:   listAll,
	}
	if relist := nodeError(v, facts.RelistFailed); v.IsLive(relist) {
		finding.Evidence += ": " + relist.Error
	}
	if len(stuck) > 0 {
		var names []string
		for _, call := range stuck {
			finding.Processes, names = append(finding.Processes, call.Process), append(names, fmt.Sprintf("%q (pid %d, state %s)", call.Name, call.PID, call.State))
		}
		finding.Conclude("The runtime hangs on " + rule.List(names) + ".")
	}
	rule.HoldUp(&finding, "its node's kubelet cannot list the containers (PLEG is not healthy)", v.AwaitingKubelet(finding.Since))
	finding.Elaborate("No pod here can start, stop or restart.")
	return []rule.Finding{finding}
}

// findFailingRelists is for the 3 minutes before the kubelet itself gives up. It goes on syncing pods until then, but does not see them change.
func findFailingRelists(v *rule.View, runtimeFailed time.Time) []rule.Finding {
	relist := nodeError(v, facts.RelistFailed)
	since := rule.Latest(relist.First, runtimeFailed)
	if !isRepeating(v, relist) || relist.EndsInTimeout() || relist.Pattern != "" || relist.Time.Sub(since) < rule.EventDelay || len(v.StuckCalls()) > 0 {
		return nil
	}
	finding := rule.Finding{
		Since: since.Truncate(time.Second), NoCondition: true, Evidence: relist.Error, Summary: cannotList, Next: tryListing, Then: findHang, Command: listAll,
	}
	rule.HoldUp(&finding, "its node's kubelet cannot list the containers (PLEG)", v.AwaitingKubelet(finding.Since))
	finding.Elaborate("It does not see pods start or stop, and the node goes NotReady after 3 minutes of this.")
	return []rule.Finding{finding}
}

func readPLEGError(e *rule.LoggedError) {
	stalled := e.Signal.Kind == facts.PLEGStalled
	e.Routine, e.FollowsNode, e.HiddenBy = stalled || e.AtStart, true, []rule.Reason{"ContainerRuntimeUnavailable"}
	if stalled && e.Signal.Stalled == 0 {
		e.Tolerance = firstRelistLimit
	}
}
