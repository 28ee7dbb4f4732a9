package judge

import (
	"fmt"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/nodesleuth/nodesleuth/agent/diagnose"
	"github.com/nodesleuth/nodesleuth/agent/state"
	"github.com/nodesleuth/nodesleuth/cmd/internal/gather"
)

// blameAttacher adds the attacher's part to a finding about an attach or a detach.
func (j Judge) blameAttacher(f *state.Finding, a gather.Attacher) {
	if !slices.Contains(f.SafeSteps, diagnose.StepAttacher) {
		return
	}
	if attacher := attacherOf(a); attacher.Health == NotWorking {
		f.Message += " " + attacher.Sentence()
	} else {
		f.Evidence = append(f.Evidence, attacher.Sentence())
	}
	f.SafeSteps = spellOut(f.SafeSteps, diagnose.StepAttacher, j.inspectAttacher(a)...)
}

func (j Judge) inspectAttacher(a gather.Attacher) []string {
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
		return append(steps, step("Read the attacher's log", j.kubectl("logs", pod.Name, "--container", gather.AttacherContainer(pod), "--tail=50", "--namespace", pod.Namespace)))
	case lease != nil:
		return []string{step("Find what should run the attacher", j.kubectl("get", "deployments,statefulsets,pods", "--namespace", lease.Namespace))}
	default:
		return []string{diagnose.StepAttacher}
	}
}

// attacherRisk is the finding for an attacher that is down, or that one eviction would stop.
func (j Judge) attacherRisk(a gather.Attacher) (state.Finding, bool) {
	attacher := attacherOf(a)
	var message, steps []string
	if attacher.Health == NotWorking {
		message = append(message, attacher.Sentence()+" None of its volumes can be attached or detached.")
		steps = j.inspectAttacher(a)
	}
	if len(attacher.Risks) > 0 {
		message = append(message, fmt.Sprintf("The attacher of %s has %s, so a drain can stop every attach and detach.", a.Driver, strings.Join(attacher.Risks, " and ")))
		steps = append(steps, j.protectAttacher(attacher, &replicasOf(a)[0])...)
	}
	f := newFinding(diagnose.VolumeNotAttached, "", time.Time{}, atRisk+strings.Join(message, " "))
	f.Condition, f.SafeSteps, f.RiskySteps = "", steps, []string{}
	if len(steps) == 0 {
		f.SafeSteps = []string{diagnose.StepAttacher}
	}
	return f, len(message) > 0
}

func (j Judge) protectAttacher(attacher Attacher, pod *corev1.Pod) (steps []string) {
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
		lasting := labels.Set{}
		for key, value := range pod.Labels {
			if strings.HasPrefix(key, "app") && key != "app.kubernetes.io/version" && !strings.HasPrefix(key, "apps.") {
				lasting[key] = value
			}
		}
		if len(lasting) == 0 {
			return append(steps, "Give its pods a PodDisruptionBudget with maxUnavailable: 1.")
		}
		steps = append(steps, step("Keep a drain from taking all replicas at once",
			j.kubectl("create", "poddisruptionbudget", name, "--selector", lasting.String(), "--max-unavailable=1", "--namespace", pod.Namespace)))
	}
	return steps
}
