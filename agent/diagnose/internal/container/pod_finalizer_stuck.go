package container

import (
	"fmt"
	"slices"
	"strings"

	"github.com/nodesleuth/nodesleuth/agent/diagnose/internal/rule"
	"github.com/nodesleuth/nodesleuth/probes/facts"
)

var removeFinalizer = rule.Step{
	ID: "remove-finalizer", Risk: rule.RiskDataLoss,
	Text:    "Removing a finalizer skips the cleanup that it stands for, so do it only if its controller is gone for good",
	Command: `kubectl patch pod --namespace NAMESPACE NAME --patch '{"metadata":{"$deleteFromPrimitiveList/finalizers":["FINALIZER"]}}'`,
}

var podFinalizerStuck = rule.Entry{
	Reason:     "PodFinalizerStuck",
	Owner:      rule.OwnerWorkload,
	EventAfter: rule.EventDelay,
	Stages:     []rule.Stage{rule.StageFinalizers},
	Meaning:    "A deleted pod stays in the API only because a controller has not removed its finalizer. The message names that controller if the finalizer is a well-known one, and says whether the node has finished its part.",
	ClearedBy:  "The finalizers are removed.",
	Steps: []rule.Step{
		{ID: "check-controller", Text: "Check that the controller which owns the finalizer runs, and read its log. An admission webhook that refuses updates of the pod also keeps it from removing the finalizer."},
		removeFinalizer,
	},
	Needs: []rule.Need{rule.NeedPods},
	Rule:  findPodFinalizerStuck,
}

// finalizerOwners is by the start of a finalizer's name.
var finalizerOwners = []struct{ prefix, owner string }{
	{"batch.kubernetes.io/job-tracking", "the Job controller in kube-controller-manager"},
	{"foregroundDeletion", "the garbage collector in kube-controller-manager, once the objects that the pod owns are gone"},
	{"orphan", "the garbage collector in kube-controller-manager"},
	{"kueue.x-k8s.io/", "Kueue"},
	{"workflows.argoproj.io/", "Argo Workflows"},
	{"actions.summerwind.dev/", "Actions Runner Controller"},
}

func findPodFinalizerStuck(v *rule.View) (findings []rule.Finding) {
	for _, pod := range unexplained(v) {
		finalizers, since := pod.Deletion.Finalizers, v.Position(pod).Since
		if v.Now.Sub(since) < rule.RaceSpan {
			continue
		}
		f := rule.Finding{
			Subject: pod.Namespace + "/" + strings.Join(rule.SortedSet(finalizers), ","), Since: since,
			Next: "check that the finalizer's controller runs, and read its log.", Then: "A webhook that refuses updates of the pod can block it too.",
		}
		f.Advice = []rule.Step{f.NextStep()}
		var named []string
		for _, name := range finalizers {
			step := removeFinalizer
			step.Command = rule.KubectlForPod("patch pod", pod.PodRef, "--patch", fmt.Sprintf(`{"metadata":{"$deleteFromPrimitiveList/finalizers":[%q]}}`, name))
			named, f.Advice = append(named, nameFinalizer(name)), append(f.Advice, step)
		}
		f.Brief = rule.Brief{Cause: fmt.Sprintf("nothing removes the %s %s.", rule.Plural(len(named), "finalizer", "finalizers"), rule.List(named)), Verdict: nodesPart(v, pod)}
		what := fmt.Sprintf("stays Terminating because of its %s %s. %s", rule.Plural(len(named), "finalizer", "finalizers"), rule.List(named), nodesPart(v, pod))
		findings = append(findings, aboutPod(pod, rule.StageFinalizers, what, f))
	}
	return rule.Merge(findings)
}

func nameFinalizer(name string) string {
	for _, known := range finalizerOwners {
		if strings.HasPrefix(name, known.prefix) {
			return name + " (removed by " + known.owner + ")"
		}
	}
	return name
}

// nodesPart allows for a forced deletion, which sets the grace period to 0 just as the kubelet does when it has finished.
func nodesPart(v *rule.View, pod *facts.Pod) string {
	switch {
	case pod.Scheduling.Pending:
		return "It never had a node."
	case v.Cluster != nil && v.Cluster.Node(v.Cluster.NodeOf(pod.UID)).State.IsDown():
		return "Its node is down, so it may still be running there."
	case !pod.Stopped && pod.State != facts.PodFinished && pod.Next.Name == "":
		return "It was deleted by force, and its containers have not been seen to stop."
	case slices.ContainsFunc(v.Mounts.Volumes, func(m facts.VolumeMount) bool { return m.PodDirUID == pod.DirUID }):
		return "Its containers have stopped, but the node still has its volumes mounted."
	default:
		return "The node has finished its part."
	}
}
