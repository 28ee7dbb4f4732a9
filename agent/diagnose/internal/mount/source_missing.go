package mount

import (
	"fmt"
	"slices"

	"github.com/nodesleuth/nodesleuth/agent/diagnose/internal/rule"
	"github.com/nodesleuth/nodesleuth/probes/facts"
)

var volumeSourceMissing = rule.Entry{
	Reason:     "VolumeSourceMissing",
	Owner:      rule.OwnerWorkload,
	EventAfter: rule.PlainDelay,
	Stages:     []rule.Stage{rule.StageLookup},
	Breaks:     rule.PartMount,
	Meaning:    "A pod's volume names a Secret, a ConfigMap or a key in one that does not exist.",
	ClearedBy:  "The volume is set up, or the pod is deleted.",
	Steps: []rule.Step{
		{ID: "create-source", Text: "Create it in the pod's namespace. Or mend the name, or mark the source `optional`, in the pod's template, and replace the pod."},
	},
	Needs: rule.LogNeeds,
	Rule:  rule.PerWaitingPod(findVolumeSourceMissing),
	Saved: rule.Saved{
		Causes: []facts.Cause{facts.SourceMissing},
		Read:   readMissingSource,
	},
}

func findVolumeSourceMissing(v *rule.View, pod *rule.WaitingPod) (rule.WaitCause, bool) {
	failure, ok := pod.FirstFailure(v, facts.SourceMissing)
	b := rule.WaitCause{
		Volumes:       []string{failure.Volume},
		WorkloadFault: true,
		Since:         failure.First,
		Confirmed:     failure.Time,
		Because:       fmt.Sprintf("volume %s names %s.", failure.Volume, missingSource(failure.Signal, pod.Volume(failure.Volume).Needs)),
		Evidence:      failure.Error,
		Next:          "create it; the kubelet retries within 2 minutes.",
		Then:          "If the name is wrong, mend it in the pod's template and replace the pod.",
	}
	if failure.Object.Name != "" {
		b.Objects = []facts.Object{{Resource: failure.Object.Resource, Namespace: pod.Namespace, Name: failure.Object.Name}}
		b.Command = rule.Shell("kubectl", "get", string(failure.Object.Resource), "--namespace", pod.Namespace)
		b.Then = "If the name is wrong (" + b.Command + "), mend it in the pod's template and replace the pod."
		b.WorkloadSubject = fmt.Sprintf("%s/%s/%s", pod.Namespace, failure.Object.Resource, failure.Object.Name)
	}
	return b, ok
}

// missingSource describes the missing object or key. The kubelet does not say which object lacks a key, so that is taken
// from needs if only one fits.
func missingSource(failure facts.Signal, needs []facts.Object) string {
	kind := "ConfigMap"
	if failure.Object.Resource == facts.Secrets {
		kind = "Secret"
	}
	needs = slices.DeleteFunc(slices.Clone(needs), func(o facts.Object) bool { return o.Resource != failure.Object.Resource || rule.CannotExist(o) })
	switch {
	case failure.Object.Name != "":
		return fmt.Sprintf("%s %s, which does not exist", kind, failure.Object.Name)
	case failure.Key != "" && len(needs) == 1:
		return fmt.Sprintf("the key %s, which %s %s does not have", failure.Key, kind, needs[0].Name)
	case failure.Key != "":
		return fmt.Sprintf("the key %s, which its %s does not have", failure.Key, kind)
	default:
		return "a Secret, a ConfigMap or a key that does not exist"
	}
}

func readMissingSource(e *rule.LoggedError) {
	s := e.Signal
	e.Subject, e.Summary = string(s.Object.Resource)+"/"+s.Object.Name+"/"+s.Key, "a pod's volume names "+missingSource(s, nil)
}
