package rule

import (
	"maps"
	"path"
	"slices"
	"strings"

	"github.com/nodesleuth/nodesleuth/probes/facts"
)

// withDriverLog adds to Next the command that shows the log of a CSI driver's pod on this node, if that pod is known.
// It names a pod of another namespace, so the finding's pods need a Next of their own.
func (v *View) withDriverLog(f *Finding, driver string) {
	// Nothing in the API ties a driver to its pod, but most have their socket in plugins/DRIVER.
	hasSocket := func(volume facts.Volume) bool {
		return strings.HasSuffix(path.Clean(volume.HostPath), "/plugins/"+driver)
	}
	var pods []facts.PodRef
	for i := range v.Pods.Items {
		if pod := &v.Pods.Items[i]; strings.HasPrefix(pod.Controller, "DaemonSet/") && slices.ContainsFunc(pod.Volumes, hasSocket) {
			pods = append(pods, pod.PodRef)
		}
	}
	if len(pods) == 1 {
		f.Command = KubectlForPod("logs", pods[0], "--all-containers")
		f.Next = WithCommand(f.Next, f.Command)
	}
}

// WithCommand puts a command at the end of a sentence.
func WithCommand(sentence, command string) string {
	return strings.TrimSuffix(sentence, ".") + " (" + command + ")."
}

// AdviseDeleting adds the steps that delete the finding's pods, one for each namespace, after its Next.
func (v *View) AdviseDeleting(f *Finding) {
	names, bare := map[string][]string{}, map[string]bool{}
	for _, pod := range v.Pods.Items {
		if pod.State != facts.PodLeaving && !pod.Mirror && slices.ContainsFunc(f.Pods, func(p AffectedPod) bool { return p.UID == pod.UID }) {
			names[pod.Namespace], bare[pod.Namespace] = append(names[pod.Namespace], pod.Name), bare[pod.Namespace] || pod.Controller == ""
		}
	}
	var steps []Step
	for _, namespace := range slices.Sorted(maps.Keys(names)) {
		step := Step{
			ID: "delete-pods/" + namespace, Text: "To delete " + Plural(len(names[namespace]), "the pod", "the pods"),
			Command: Shell(append([]string{"kubectl", "delete", "pod", "--namespace", namespace}, names[namespace]...)...),
		}
		if bare[namespace] {
			step.Text = "A pod without a controller does not come back, so save its manifest first. " + step.Text
		}
		steps = append(steps, step)
	}
	f.Reason = v.reason
	f.Advice = slices.Insert(f.Steps(), 1, steps...)
}
