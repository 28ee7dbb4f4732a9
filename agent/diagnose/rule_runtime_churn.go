package diagnose

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/nodesleuth/nodesleuth/probes/facts"
)

// minWorkloads are enough to blame the node. One fewer keeps a finding from ending.
const minWorkloads = 3

func podSandboxChurn(v *view) []Finding {
	victims := v.victims()
	finding, ok := churn(victims, "")
	if !ok {
		return nil
	}
	finding.Next = "cordon the node, and look in its journal at the time of a stop for what ends the sandboxes: a runtime restart, an OOM kill or a cleanup job."
	if i := slices.IndexFunc(victims, func(l loss) bool { return len(l.node.LostControllers) > 0 }); i >= 0 {
		finding.Evidence += " " + victims[i].lostControllers()
		finding.Next = "cordon the node, and find what takes controllers from the pods' cgroups: the kubelet kills such a pod, and logs nothing."
	}
	return []Finding{finding}
}

func cgroupDriverMismatch(v *view) []Finding {
	victims := v.victims()
	i := slices.IndexFunc(victims, func(l loss) bool { return l.node.StrayCgroup != "" })
	if i < 0 {
		return driverRefused(v)
	}
	finding, ok := churn(victims, " The kubelet uses the systemd cgroup driver, and the runtime uses cgroupfs.")
	if !ok {
		return driverRefused(v)
	}
	finding.Evidence = fmt.Sprintf("a container of %s is outside its pod's slice, in %s.", victims[i].PodRef, victims[i].node.StrayCgroup)
	if len(victims[i].node.LostControllers) > 0 {
		finding.Evidence += " " + victims[i].lostControllers()
	}
	finding.Next = "drain the node, set SystemdCgroup = true in containerd's runc options, and restart containerd and then the kubelet."
	return []Finding{finding}
}

// churn tells of the victims, if they are enough to suspect the node. The cause is a sentence, or empty.
func churn(victims []loss, cause string) (Finding, bool) {
	if unrelated(victims) < minWorkloads-1 {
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
				Summary:  "this pod keeps being stopped and losing its sandbox, as do unrelated pods on its node. That is the node, not a crash or a failed probe." + cause,
				Evidence: l.describe(),
			})
		}
	}
	if !finding.Tentative {
		finding.Since = slices.MinFunc(witnesses, func(a, b loss) int { return a.since.Compare(b.since) }).since
		finding.Evidence = fmt.Sprintf("in %s, %s", witnesses[0].PodRef, witnesses[0].describe())
	}
	finding.Summary = fmt.Sprintf("%s of unrelated workloads keep being stopped and losing their sandboxes. It is the node, not the applications or their probes.%s",
		namePods(finding.Pods), cause)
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

func (l loss) describe() string {
	const clock = "15:04:05Z"
	text := fmt.Sprintf("container %s ran for %s and exited %d at %s",
		l.stop.Container, l.stop.Finished.Sub(l.stop.Started).Round(time.Second), l.stop.ExitCode, l.stop.Finished.UTC().Format(clock))
	if !l.replaced.IsZero() {
		text += ", and the sandbox was replaced at " + l.replaced.UTC().Format(clock)
	}
	return text + "."
}

func (l loss) lostControllers() string {
	return fmt.Sprintf("The cgroup of %s lacks %s.", l.PodRef, strings.Join(l.node.LostControllers, ", "))
}

// driverRefused is for a mismatch that the kubelet or the runtime notices by itself.
func driverRefused(v *view) []Finding {
	const next = "drain the node, give the kubelet (cgroupDriver) and the runtime the same driver, normally systemd, and restart both."
	if exit := v.complaint(facts.CgroupDriverRefused); v.isLive(exit) {
		finding := Finding{
			Since: exit.First, Tentative: !v.Runtime.Readiness.NotReady || !lasts(exit), Evidence: exit.Error, Next: next,
			Summary: "the kubelet exits at each start, because its cgroup driver is not Docker's.",
		}
		holdUp(&finding, "its node's kubelet and runtime use different cgroup drivers", v.awaitingKubelet(finding.Since))
		return []Finding{finding}
	}

	finding := Finding{Tentative: true, Next: next, Summary: "the runtime refuses new sandboxes, because its cgroup driver is not the kubelet's."}
	var refused []*facts.Pod
	for _, pod := range v.waiting {
		if refusal, ok := pod.lastOf(facts.CgroupDriverRefused); ok && pod.Stage == facts.PodCreating && v.isLive(refusal) {
			refused = append(refused, pod.Pod)
			finding.Since, finding.Evidence = earliest(finding.Since, refusal.First), cmp.Or(finding.Evidence, refusal.Error)
			finding.Tentative = finding.Tentative && !lasts(refusal)
		}
	}
	if len(refused) == 0 {
		return nil
	}
	holdUp(&finding, "its node's kubelet and runtime use different cgroup drivers", refused)
	for i := range finding.Pods {
		finding.Pods[i].Evidence = "" // It may name another pod's cgroup.
	}
	return []Finding{finding}
}
