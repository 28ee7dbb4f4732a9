package runtime

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/nodesleuth/nodesleuth/agent/diagnose/internal/rule"
	"github.com/nodesleuth/nodesleuth/probes/facts"
)

var podSandboxChurn = rule.Entry{
	Reason:    "PodSandboxChurn",
	Condition: rule.PodRuntimeProblem,
	Owner:     rule.OwnerNode,
	Stages:    rule.StartingOrRunning, Independent: true, StopsAgent: true, SureAfter: statusLag + 2*stampError,
	Hides: rule.Symptoms{At: []rule.Stage{rule.StageSandbox, rule.StageNetwork}},
	Meaning: "Pods of at least three workloads have been stopped repeatedly in this boot, and have lost their sandboxes. " +
		"A crash or a failed probe leaves the sandbox alone, so it is the node. The containers often exit 0, and go into CrashLoopBackOff. " +
		"A sandbox with no process, which is CRI-O's default, shows its loss only in the kubelet's log at `-v=2`, or when the agent is a victim too. Where no agent runs, `kubectl sleuth` reads the pods' statuses, and before Kubernetes 1.29 also the kubelet's `SandboxChanged` Events.",
	ClearedBy: "The containers have run for a minute, in sandboxes that have lasted 100 s and twice the time between the last losses. That can take one more backoff, of up to 5 minutes.",
	Steps: []rule.Step{
		{ID: "cordon", Text: "Cordon the node, so that no more pods land on it."},
		{ID: "read-journal", Text: "Look in the journal, at the time of a stop, for a restart of the runtime, an OOM kill, or a job that cleans up processes or containers."},
		{
			ID:   "find-cgroup-writer",
			Text: "If a pod's cgroup has lost a controller, find what rewrites `cgroup.subtree_control`, such as a second kubelet or a tuning daemon.",
		},
		{ID: "roll-back", Risk: rule.RiskDisruption, Text: "Rolling the applications back, or loosening their probes, does not help."},
		{ID: "reboot", Risk: rule.RiskDisruption, Text: "A reboot wipes the evidence, and the cause may come back with it."},
	},
	Needs:       []rule.Need{rule.NeedPods, rule.NeedSandboxes, rule.NeedAPI},
	Rule:        findPodSandboxChurn,
	ClusterRule: findChurnInCluster,
	Saved: rule.Saved{
		Kinds:   []facts.SignalKind{facts.SandboxLost},
		Summary: "pods lose their sandboxes again and again, which neither a crash nor a failed probe does",
		Read:    readSandboxLoss,
		Confirm: confirmSandboxLosses,
	},
}

// minWorkloads is how many affected workloads show that the node is at fault. One fewer, or the agent alone, keeps a finding from ending.
const minWorkloads = 3

func findPodSandboxChurn(v *rule.View) []rule.Finding {
	// Pods stay in backoff for minutes after a mismatch is fixed.
	if IsMismatchReported(v.Snapshot) {
		return nil
	}
	victims := victims(v)
	finding, ok := churn(victims)
	if !ok {
		return nil
	}
	finding.Command = v.Cordon()
	finding.Next = "cordon the node (" + finding.Command + ")."
	finding.Then = "Look in its journal at the time of a stop for what ends the sandboxes: a runtime restart, an OOM kill or a cleanup job."
	if i := slices.IndexFunc(victims, func(l loss) bool { return len(l.node.LostControllers) > 0 }); i >= 0 {
		finding.Evidence += " " + lacking(victims[i].Pod, victims[i].node.LostControllers)
		finding.Then = "Find what takes controllers from the pods' cgroups: the kubelet kills such a pod, and logs nothing."
	}
	return []rule.Finding{finding}
}

// churn makes the finding, if there are enough victims to suspect the node.
func churn(victims []loss) (rule.Finding, bool) {
	if unrelated(victims) < minWorkloads-1 && !slices.ContainsFunc(victims, func(l loss) bool { return l.isAgent }) {
		return rule.Finding{}, false
	}
	confirmed := slices.DeleteFunc(slices.Clone(victims), func(l loss) bool { return l.history < lostAfterStops })
	finding := rule.Finding{Final: true, Tentative: unrelated(confirmed) < minWorkloads}
	for _, l := range victims {
		finding.Since = rule.Earliest(finding.Since, l.since)
		// A pod that may only be crashing gets no Event, since the Event says that the pod is not at fault.
		if l.history >= lostAfterStops || finding.Tentative {
			finding.Pods = append(finding.Pods, rule.AffectedPod{
				PodRef:   l.PodRef,
				Summary:  "this pod keeps being stopped and losing its sandbox, as do unrelated pods on its node. That is the node, not a crash or a failed probe.",
				Evidence: describeLoss(l.stop, l.replaced),
			})
		}
	}
	if !finding.Tentative {
		finding.Since = slices.MinFunc(confirmed, func(a, b loss) int { return a.since.Compare(b.since) }).since
		finding.Evidence = fmt.Sprintf("in %s, %s", confirmed[0].PodRef, finding.Pods[0].Evidence)
	}
	finding.Summary = rule.NamePods(finding.Pods) + " of unrelated workloads keep being stopped and losing their sandboxes."
	finding.Brief.Cause = "something on this node keeps ending the sandboxes of unrelated pods."
	finding.Conclude("It is the node, not the applications or their probes.")
	return finding, true
}

// unrelated counts the workloads. If all are in one namespace, they may be crashing for a shared reason, so it counts only
// those that lost more than one sandbox.
func unrelated(losses []loss) int {
	oneNamespace := !slices.ContainsFunc(losses, func(l loss) bool { return l.Namespace != losses[0].Namespace })
	workloads := map[[2]string]bool{}
	for _, l := range losses {
		if !oneNamespace || l.history == lostAgain {
			workloads[[2]string{l.Namespace, cmp.Or(l.Controller, l.Name)}] = true
		}
	}
	return len(workloads)
}

// describeLoss returns the evidence for one pod. replaced is zero if the pod has no new sandbox yet.
func describeLoss(stop facts.Stop, replaced time.Time) string {
	const clock = "15:04:05Z"
	text := fmt.Sprintf("container %s ran for %s and exited %d at %s",
		stop.Container, stop.Finished.Sub(stop.Started).Round(time.Second), stop.ExitCode, stop.Finished.UTC().Format(clock))
	if !replaced.IsZero() {
		text += ", and the sandbox was replaced at " + replaced.UTC().Format(clock)
	}
	return text + "."
}

func lacking(pod *facts.Pod, controllers []string) string {
	return fmt.Sprintf("The cgroup of %s lacks %s.", pod.PodRef, strings.Join(controllers, ", "))
}

func readSandboxLoss(e *rule.LoggedError) {
	// The syncs that follow the loss of a single sandbox take less time than this.
	e.Tolerance, e.FollowsNode = 30*time.Second, true
	e.Next = "run nodesleuth check on the node: a log does not show the commonest cause, a cgroup driver mismatch."
}

// confirmSandboxLosses requires repeats, since every pod loses one sandbox at a reboot. Unless the log is an excerpt, it also requires several pods.
func confirmSandboxLosses(log facts.SavedLog, own, _ []*rule.LoggedError) {
	cannotStart, victims := map[string]bool{}, map[facts.PodRef]bool{}
	for _, run := range log.Runs {
		if s := run.Signal; s.Step == facts.CreatePodSandbox || s.Kind == facts.NetworkNotReady || s.Pattern == "CNIAddFailed" || s.Pattern == "PodIPsExhausted" {
			// The Events of kubectl describe name their pod only in some messages.
			cannotStart[s.Pod.Name], cannotStart[""] = true, true
		}
	}
	var repeats bool
	for _, e := range own {
		// A pod whose new sandbox fails logs its loss at each retry.
		if e.Confirmed = e.IsSure() && !cannotStart[e.Signal.Pod.Name]; e.Confirmed {
			// Two losses far apart can be two reboots.
			victims[e.Pod], repeats = true, repeats || e.Count > 2 || e.Length() < facts.SandboxLost.MaxQuiet()
		}
	}
	if len(victims) < minWorkloads && (!rule.IsExcerpt(log) || (len(victims) < 2 && !repeats)) {
		for _, e := range own {
			e.Confirmed = false
		}
	}
}
