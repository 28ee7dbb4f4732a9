package diagnose

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/nodesleuth/nodesleuth/probes/facts"
)

// minWorkloads are enough to blame the node. One fewer, or the agent alone, keeps a finding from ending.
const minWorkloads = 3

func podSandboxChurn(v *view) []Finding {
	// Its victims are in backoff for minutes after a mismatch is mended.
	if !v.Runtime.Reported.Mismatch.IsZero() {
		return nil
	}
	victims := v.victims()
	finding, ok := churn(victims)
	if !ok {
		return nil
	}
	finding.Next = "cordon the node, and look in its journal at the time of a stop for what ends the sandboxes: a runtime restart, an OOM kill or a cleanup job."
	if i := slices.IndexFunc(victims, func(l loss) bool { return len(l.node.LostControllers) > 0 }); i >= 0 {
		finding.Evidence += " " + lacking(victims[i].Pod, victims[i].node.LostControllers)
		finding.Next = "cordon the node, and find what takes controllers from the pods' cgroups: the kubelet kills such a pod, and logs nothing."
	}
	return []Finding{finding}
}

// churn tells of the victims, if they are enough to suspect the node.
func churn(victims []loss) (Finding, bool) {
	if unrelated(victims) < minWorkloads-1 && !slices.ContainsFunc(victims, func(l loss) bool { return l.isAgent }) {
		return Finding{}, false
	}
	witnesses := slices.DeleteFunc(slices.Clone(victims), func(l loss) bool { return l.proof < lostAfterStops })
	finding := Finding{Final: true, Tentative: unrelated(witnesses) < minWorkloads}
	for _, l := range victims {
		finding.Since = earliest(finding.Since, l.since)
		// A pod that only crashes is not told that it is blameless.
		if l.proof >= lostAfterStops || finding.Tentative {
			finding.Pods = append(finding.Pods, AffectedPod{
				PodRef:   l.PodRef,
				Summary:  "this pod keeps being stopped and losing its sandbox, as do unrelated pods on its node. That is the node, not a crash or a failed probe.",
				Evidence: describeLoss(l.stop, l.replaced),
			})
		}
	}
	if !finding.Tentative {
		finding.Since = slices.MinFunc(witnesses, func(a, b loss) int { return a.since.Compare(b.since) }).since
		finding.Evidence = fmt.Sprintf("in %s, %s", witnesses[0].PodRef, finding.Pods[0].Evidence)
	}
	finding.Summary = namePods(finding.Pods) + " of unrelated workloads keep being stopped and losing their sandboxes. It is the node, not the applications or their probes."
	return finding, true
}

// unrelated counts the workloads. Within one namespace, where they may all be crashing
// for one reason, it counts only those that were seen to lose more than one sandbox.
func unrelated(losses []loss) int {
	oneNamespace := !slices.ContainsFunc(losses, func(l loss) bool { return l.Namespace != losses[0].Namespace })
	workloads := map[[2]string]bool{}
	for _, l := range losses {
		if !oneNamespace || l.proof == lostAgain {
			workloads[[2]string{l.Namespace, cmp.Or(l.Controller, l.Name)}] = true
		}
	}
	return len(workloads)
}

// describeLoss takes a zero time for a sandbox that has not been replaced.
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
