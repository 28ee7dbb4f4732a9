package runtime

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/nodesleuth/nodesleuth/agent/diagnose/internal/rule"
	"github.com/nodesleuth/nodesleuth/probes/facts"
)

var cgroupDriverMismatch = rule.Entry{
	Reason:         mismatchReason,
	Condition:      rule.PodRuntimeProblem,
	Owner:          rule.OwnerNode,
	ConditionAfter: rule.ConditionDelay,
	AfterBoot:      rule.BootDelay,
	Stages:         rule.StartingOrRunning, Independent: true, StopsAgent: true,
	Hides: rule.Symptoms{At: []rule.Stage{rule.StageSandbox, rule.StageNetwork}, Reasons: []rule.Reason{"PodSandboxChurn"}},
	Meaning: "The kubelet and the runtime use different cgroup drivers, and pods suffer. Either containers are outside their pods' cgroups, " +
		"and pods lose their sandboxes or the controllers that the kubelet requires, which raises the condition at once; or the runtime refuses new sandboxes; " +
		"or the kubelet refuses to start. A mismatch that harms no pod is not reported. " +
		"Short of churn, lost sandboxes and controllers count only on cgroup v2, and only for pods with no RuntimeClass.",
	ClearedBy: "A pod starts inside its own cgroup. Pods that merely stay up do not clear it, since the harm has lulls. On an idle node, delete a pod to show that it is mended.",
	Steps: []rule.Step{
		{ID: "drain", Text: "Cordon and drain the node."},
		{
			ID: "set-driver",
			Text: "Give both the same driver, which is `systemd` on a host with systemd: `cgroupDriver` for the kubelet, `SystemdCgroup = true` in containerd's runc options, " +
				"`cgroup_manager` for CRI-O, `native.cgroupdriver` for Docker. Restart the runtime, and then the kubelet.",
		},
		{ID: "delete-stray-pods", Text: "Delete the pods that are left, such as those of DaemonSets. They stay in the wrong cgroups until they start again."},
		{ID: "mend-image", AfterNext: true, Text: "Mend the image or the playbook that made the node: others may follow at their next reboot."},
		{
			ID: "change-undrained", Risk: rule.RiskDisruption,
			Text: "Changing a driver on a node that is not drained restarts its pods, and can leave cgroups behind until a reboot.",
		},
		{ID: "reboot", Risk: rule.RiskDisruption, Text: "A reboot alone changes nothing, and neither does a rollback of the applications."},
	},
	Needs: []rule.Need{rule.NeedPods, rule.NeedSandboxes, rule.NeedAPI},
	Rule:  findCgroupDriverMismatch,
	Saved: rule.Saved{
		Kinds:    []facts.SignalKind{facts.CgroupDriverRefused},
		Summary:  "the kubelet and the container runtime use different cgroup drivers",
		Read:     rule.MarkFinal,
		Explains: rule.FollowsNodeFault,
	},
}

// findCgroupDriverMismatch begins a finding only once a pod is harmed. The harm comes and goes, so the finding ends only
// when a new pod starts in the right cgroup. On an idle node, deleting a pod shows the fix.
func findCgroupDriverMismatch(v *rule.View) []rule.Finding {
	pods, reported := placedPods(v), mismatchReported(v.Snapshot)
	if finding, ok := strayPods(v, pods); ok {
		return []rule.Finding{finding}
	}
	if refused := driverRefused(v); len(refused) > 0 || reported.IsZero() {
		return refused
	}
	fixed := slices.ContainsFunc(pods, func(p placedPod) bool { return p.Stray == "" && p.Started.After(reported) })
	if fixed && !slices.ContainsFunc(pods, placedPod.isStillHarmed) {
		return nil
	}
	return []rule.Finding{{Since: reported, Tentative: true, Summary: "the kubelet and the runtime have not been seen to agree on a cgroup driver again."}}
}

// placedPod is a running pod with its cgroup.
type placedPod struct {
	*facts.Pod
	facts.PodCgroup
}

func placedPods(v *rule.View) (pods []placedPod) {
	for i, pod := range v.Pods.Items {
		if cgroup, runs := v.Runtime.Cgroups[pod.DirUID]; runs {
			pods = append(pods, placedPod{&v.Pods.Items[i], cgroup})
		}
	}
	return pods
}

// willBeStopped reports whether the pod's empty slice fails the check that the kubelet makes at its next sync.
func (p placedPod) willBeStopped() bool { return p.Stray != "" && len(p.LostControllers) > 0 }

// isStillHarmed reports whether a pod from before the fix still suffers. One that is in backoff will run in its old sandbox.
func (p placedPod) isStillHarmed() bool {
	return p.willBeStopped() || (p.Stray != "" && slices.ContainsFunc(p.Stops, func(stop facts.Stop) bool {
		return stop.Resumed.IsZero() && endedWithSandbox(stop, p.Started)
	}))
}

// lostRun returns a container's run that ended together with the pod's previous sandbox.
func (p placedPod) lostRun() (facts.Stop, bool) {
	for _, stop := range p.Stops {
		if endedWithSandbox(stop, p.Started) && !mayBeOwnDoing(p.Pod, stop) {
			return stop, true
		}
	}
	return facts.Stop{}, false
}

// strayPods finds a runtime that still puts pods outside their slices, judging by its newest pod.
func strayPods(v *rule.View, pods []placedPod) (rule.Finding, bool) {
	newest := map[string]placedPod{}
	for _, p := range pods {
		if p.Started.After(newest[p.RuntimeClass].Started) {
			newest[p.RuntimeClass] = p
		}
	}
	strays := slices.DeleteFunc(slices.Clone(pods), func(p placedPod) bool { return p.Stray == "" || newest[p.RuntimeClass].Stray == "" })
	if len(strays) == 0 {
		return rule.Finding{}, false
	}

	const cause = "the kubelet uses the systemd cgroup driver and the runtime uses cgroupfs"
	const podSummary = "this pod is being stopped by its node, where " + cause + ". That is not a crash or a failed probe."
	finding := rule.Finding{
		Final: true, Since: mismatchReported(v.Snapshot),
		Brief: rule.Brief{Cause: cause + ", so pods keep being stopped.", Verdict: "It is the node, not the applications."},
		Next:  "drain the node, and set SystemdCgroup = true in containerd's runc options.", Command: v.Drain(),
		Then: "To drain it, run " + v.Drain() + ". Afterwards restart containerd and the kubelet, and delete the pods that are left.",
	}
	added := map[string]bool{}
	addPod := func(pod facts.PodRef, since time.Time, evidence string) {
		if finding.Since = rule.Earliest(finding.Since, since); !added[pod.UID] {
			added[pod.UID], finding.Pods = true, append(finding.Pods, rule.AffectedPod{PodRef: pod, Summary: podSummary, Evidence: evidence})
		}
	}
	sure := !finding.Since.IsZero()
	victims := victims(v)
	if churned, ok := churn(victims); ok && !churned.Tentative && slices.ContainsFunc(strays, func(p placedPod) bool {
		return slices.ContainsFunc(victims, func(l loss) bool { return l.Pod == p.Pod })
	}) {
		sure = true
		for _, pod := range churned.Pods {
			addPod(pod.PodRef, churned.Since, pod.Evidence)
		}
	}
	for _, p := range strays {
		// A tenant can choose a RuntimeClass, and cgroup v1 takes no controllers away.
		counts := p.RuntimeClass == "" && v.Runtime.CgroupV2
		if stop, lost := p.lostRun(); lost && v.Now.Sub(stop.Finished) <= facts.StopWindow {
			addPod(p.PodRef, stop.Finished, describeLoss(stop, p.Started))
			// One event, such as a restart of the runtime, would have spared no sandbox.
			sure = sure || (counts && slices.ContainsFunc(pods, func(other placedPod) bool { return other.Started.Before(stop.Started) }))
		}
		if p.willBeStopped() {
			addPod(p.PodRef, p.Started, lacking(p.Pod, p.LostControllers))
			sure = sure || counts
		}
	}
	slices.SortFunc(finding.Pods, func(a, b rule.AffectedPod) int { return a.Compare(b.PodRef) })

	finding.Summary = cause + ", so the kubelet stops pods again and again. It is the node, not the applications or their probes."
	if len(finding.Pods) > 0 {
		finding.Elaborate(fmt.Sprintf("That hits %s.", rule.NamePods(finding.Pods)))
	}
	finding.Evidence = fmt.Sprintf("a container of %s is outside its pod's slice, in %s.", strays[0].PodRef, strays[0].Stray)
	if i := slices.IndexFunc(strays, placedPod.willBeStopped); i >= 0 {
		finding.Evidence += " " + lacking(strays[i].Pod, strays[i].LostControllers)
	}
	return finding, sure
}

// driverRefused is for a mismatch that the kubelet or the runtime notices by itself.
func driverRefused(v *rule.View) []rule.Finding {
	const next = "drain the node, give the kubelet (cgroupDriver) and the runtime the same driver, normally systemd, and restart both."
	if exit := nodeError(v, facts.CgroupDriverRefused); v.IsLive(exit) {
		finding := rule.Finding{
			Since: exit.First, Tentative: !v.Runtime.Readiness.NotReady || !lasts(exit), Evidence: exit.Error, Next: next,
			Summary: "the kubelet exits at each start, because its cgroup driver is not Docker's.",
		}
		rule.HoldUp(&finding, "its node's kubelet and runtime use different cgroup drivers", v.AwaitingKubelet(finding.Since))
		return []rule.Finding{finding}
	}

	finding := rule.Finding{Tentative: true, Next: next, Summary: "the runtime refuses new sandboxes, because its cgroup driver is not the kubelet's."}
	var refused []*facts.Pod
	for _, pod := range v.Waiting {
		if refusal, ok := pod.LastOf(facts.CgroupDriverRefused); ok && pod.State == facts.PodCreating && v.IsLive(refusal) {
			refused = append(refused, pod.Pod)
			finding.Since, finding.Evidence = rule.Earliest(finding.Since, refusal.First), cmp.Or(finding.Evidence, refusal.Error)
			// Neither of the two changes its driver while it runs, so a retry adds nothing.
			finding.Tentative = finding.Tentative && v.Now.Sub(refusal.First) < rule.PlainDelay
		}
	}
	if len(refused) == 0 {
		return nil
	}
	rule.HoldUp(&finding, "its node's kubelet and runtime use different cgroup drivers", refused)
	for i := range finding.Pods {
		finding.Pods[i].Evidence = "" // It may name another pod's cgroup.
	}
	return []rule.Finding{finding}
}

const mismatchReason = "CgroupDriverMismatch"

// mismatchReported is the start of the mismatch that is reported now, or zero.
func mismatchReported(s *facts.Snapshot) time.Time { return s.Reported.Since[mismatchReason] }

// IsMismatchReported reports whether the rule needs the pods' cgroups to see a mismatch end.
func IsMismatchReported(s *facts.Snapshot) bool { return !mismatchReported(s).IsZero() }
