package diagnose

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/nodesleuth/nodesleuth/probes/facts"
)

// cgroupDriverMismatch needs harm to begin. It ends only when a pod is seen to start in its place, since the harm has lulls.
func cgroupDriverMismatch(v *view) []Finding {
	pods, reported := v.placedPods(), v.Runtime.Reported.Mismatch
	if finding, ok := v.strayPods(pods); ok {
		return []Finding{finding}
	}
	if refused := driverRefused(v); len(refused) > 0 || reported.IsZero() {
		return refused
	}
	mended := slices.ContainsFunc(pods, func(p placedPod) bool { return p.Stray == "" && p.Started.After(reported) })
	if mended && !slices.ContainsFunc(pods, placedPod.isStillHarmed) {
		return nil
	}
	return []Finding{{Since: reported, Tentative: true, Summary: "the kubelet and the runtime have not been seen to agree on a cgroup driver again."}}
}

// placedPod is a pod that runs, and where.
type placedPod struct {
	*facts.Pod
	facts.PodCgroup
}

func (v *view) placedPods() (pods []placedPod) {
	for i, pod := range v.Pods.Items {
		if cgroup, runs := v.Runtime.Cgroups[pod.DirUID]; runs {
			pods = append(pods, placedPod{&v.Pods.Items[i], cgroup})
		}
	}
	return pods
}

// isDoomed reports whether the pod's slice, which holds no process, fails the check that the kubelet makes at its next sync.
func (p placedPod) isDoomed() bool { return p.Stray != "" && len(p.LostControllers) > 0 }

// isStillHarmed is for a pod from before a mismatch was mended. One that is in backoff will run in its old sandbox.
func (p placedPod) isStillHarmed() bool {
	return p.isDoomed() || (p.Stray != "" && slices.ContainsFunc(p.Stops, func(stop facts.Stop) bool {
		return stop.Resumed.IsZero() && endedWithSandbox(stop, p.Started)
	}))
}

// lostRun gives a run that ended along with the sandbox before this one.
func (p placedPod) lostRun() (facts.Stop, bool) {
	for _, stop := range p.Stops {
		if endedWithSandbox(stop, p.Started) && !mayBeOwnDoing(p.Pod, stop) {
			return stop, true
		}
	}
	return facts.Stop{}, false
}

// strayPods is for a runtime that still puts pods outside their slices, as its newest pod shows.
func (v *view) strayPods(pods []placedPod) (Finding, bool) {
	newest := map[string]placedPod{}
	for _, p := range pods {
		if p.Started.After(newest[p.RuntimeClass].Started) {
			newest[p.RuntimeClass] = p
		}
	}
	strays := slices.DeleteFunc(slices.Clone(pods), func(p placedPod) bool { return p.Stray == "" || newest[p.RuntimeClass].Stray == "" })
	if len(strays) == 0 {
		return Finding{}, false
	}

	const cause = "the kubelet uses the systemd cgroup driver and the runtime uses cgroupfs"
	const podSummary = "this pod is being stopped by its node, where " + cause + ". That is not a crash or a failed probe."
	finding := Finding{
		Final: true, Since: v.Runtime.Reported.Mismatch,
		Next: "drain the node, set SystemdCgroup = true in containerd's runc options, restart containerd and the kubelet, and delete the pods that are left.",
	}
	told := map[string]bool{}
	tell := func(pod facts.PodRef, since time.Time, evidence string) {
		if finding.Since = earliest(finding.Since, since); !told[pod.UID] {
			told[pod.UID], finding.Pods = true, append(finding.Pods, AffectedPod{PodRef: pod, Summary: podSummary, Evidence: evidence})
		}
	}
	sure := !finding.Since.IsZero()
	victims := v.victims()
	if churned, ok := churn(victims); ok && !churned.Tentative && slices.ContainsFunc(strays, func(p placedPod) bool {
		return slices.ContainsFunc(victims, func(l loss) bool { return l.Pod == p.Pod })
	}) {
		sure = true
		for _, pod := range churned.Pods {
			tell(pod.PodRef, churned.Since, pod.Evidence)
		}
	}
	for _, p := range strays {
		// A tenant can choose a RuntimeClass, and cgroup v1 takes no controllers away.
		counts := p.RuntimeClass == "" && v.Runtime.CgroupV2
		if stop, lost := p.lostRun(); lost && v.now.Sub(stop.Finished) <= facts.StopWindow {
			tell(p.PodRef, stop.Finished, describeLoss(stop, p.Started))
			// One event, such as a restart of the runtime, would have spared no sandbox.
			sure = sure || (counts && slices.ContainsFunc(pods, func(other placedPod) bool { return other.Started.Before(stop.Started) }))
		}
		if p.isDoomed() {
			tell(p.PodRef, p.Started, lacking(p.Pod, p.LostControllers))
			sure = sure || counts
		}
	}
	slices.SortFunc(finding.Pods, func(a, b AffectedPod) int { return comparePods(a.PodRef, b.PodRef) })

	finding.Summary = cause + ", so the kubelet stops pods again and again. It is the node, not the applications or their probes."
	if len(finding.Pods) > 0 {
		finding.Summary += fmt.Sprintf(" That hits %s.", namePods(finding.Pods))
	}
	finding.Evidence = fmt.Sprintf("a container of %s is outside its pod's slice, in %s.", strays[0].PodRef, strays[0].Stray)
	if i := slices.IndexFunc(strays, placedPod.isDoomed); i >= 0 {
		finding.Evidence += " " + lacking(strays[i].Pod, strays[i].LostControllers)
	}
	return finding, sure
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
