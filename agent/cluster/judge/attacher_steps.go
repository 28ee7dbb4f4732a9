package judge

import (
	"fmt"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/nodesleuth/nodesleuth/agent/api"
	"github.com/nodesleuth/nodesleuth/agent/cluster"
	"github.com/nodesleuth/nodesleuth/agent/diagnose"
)

const riskRevival = "Reviving the attacher carries out every detach that is waiting, even from a NotReady node that still writes. Get a verdict on each such volume first."

// blameAttacher adds the attacher's part to a finding about an attach or a detach.
func (j Judge) blameAttacher(f *api.Finding, a cluster.Attacher) {
	if !slices.Contains(f.SafeSteps, diagnose.StepAttacher) {
		return
	}
	switch attacher := attacherOf(a); {
	case attacher.Health == NotWorking:
		f.RiskySteps = append(f.RiskySteps, riskRevival)
		fallthrough
	case a.Pods.Known && a.Lease.Missing() && len(attacher.Pods) == 0:
		f.Message += " " + attacher.Sentence()
	default:
		f.Evidence = append(f.Evidence, attacher.Sentence())
	}
	f.SafeSteps = spellOut(f.SafeSteps, diagnose.StepAttacher, j.inspectAttacher(a)...)
}

func (j Judge) inspectAttacher(a cluster.Attacher) []string {
	pods := slices.Concat(replicasOf(a), a.Pods.Items)
	switch lease := a.Lease.Value; {
	case len(pods) > 0:
		pod := &pods[0]
		if lease != nil {
			pod = &pods[max(0, slices.IndexFunc(pods, func(pod corev1.Pod) bool { return pod.Name == orZero(lease.Spec.HolderIdentity) }))]
		}
		steps := []string{step("See how the attacher's pod stands", j.kubectl("describe", "pod", pod.Name, "--namespace", pod.Namespace))}
		if pod.Status.Phase == corev1.PodPending {
			return steps
		}
		return append(steps, step("Read the attacher's log", j.kubectl("logs", pod.Name, "--container", cluster.AttacherContainer(pod), "--tail=50", "--namespace", pod.Namespace)))
	case lease != nil:
		return []string{step("Find what should run the attacher", j.kubectl("get", "deployments,statefulsets,pods", "--namespace", lease.Namespace))}
	default:
		return []string{diagnose.StepAttacher}
	}
}

// attacherRisk is the finding for an attacher that is down, or that one eviction would stop.
func (j Judge) attacherRisk(a cluster.Attacher) (api.Finding, bool) {
	attacher := attacherOf(a)
	f := newFinding(diagnose.VolumeNotAttached, "", time.Time{}, "")
	f.Condition, f.SafeSteps, f.RiskySteps = "", []string{}, []string{}
	risks := strings.Join(attacher.Risks, " and ")
	switch {
	case attacher.Health == NotWorking:
		f.Message = fmt.Sprintf("%sno volume of %s can be attached or detached, since its attacher is not working: %s.", atRisk, a.Driver, attacher.Because)
		f.SafeSteps, f.RiskySteps = j.inspectAttacher(a), []string{riskRevival}
		if risks != "" {
			// A second replica would revive it.
			f.Message += " It has " + risks + "."
			f.RiskySteps = append(f.RiskySteps, j.protectAttacher(a)...)
		}
	case risks != "":
		f.Message = fmt.Sprintf("%sthe attacher of %s has %s, so a drain can stop every attach and detach.", atRisk, a.Driver, risks)
		f.SafeSteps = j.protectAttacher(a)
	}
	return f, f.Message != ""
}

func (j Judge) protectAttacher(a cluster.Attacher) (steps []string) {
	attacher, pod := attacherOf(a), &replicasOf(a)[0]
	owner := metav1.GetControllerOf(pod)
	if owner == nil {
		return []string{"Run the attacher from a Deployment with two replicas, leader election and a PodDisruptionBudget."}
	}
	kind, name := strings.ToLower(owner.Kind), owner.Name
	if deployment, ok := strings.CutSuffix(name, "-"+pod.Labels["pod-template-hash"]); ok {
		kind, name = "deployment", deployment
	}
	if slices.Contains(attacher.Risks, singleReplica) {
		if attacher.Lease == nil || kind == "daemonset" {
			steps = append(steps, "Run a second replica, once the attacher has --leader-election: two without it would both act.")
		} else {
			steps = append(steps, step("Run a second replica, and set the same in its chart", j.kubectl("scale", kind+"/"+name, "--replicas=2", "--namespace", pod.Namespace)))
		}
	}
	if slices.Contains(attacher.Risks, noBudget) {
		selector, ok := selectorOf(a)
		if !ok {
			return append(steps, "Give its pods a label that no others have, and a PodDisruptionBudget with maxUnavailable: 1 that selects by it.")
		}
		steps = append(steps, step("Keep a drain from taking all replicas at once",
			j.kubectl("create", "poddisruptionbudget", name, "--selector", selector.String(), "--max-unavailable=1", "--namespace", pod.Namespace)))
	}
	return steps
}
