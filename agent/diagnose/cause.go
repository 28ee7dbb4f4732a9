package diagnose

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"unicode"

	"github.com/nodesleuth/nodesleuth/agent/diagnose/internal/rule"
	"github.com/nodesleuth/nodesleuth/probes/facts"
)

// A Cause is equal for the pods that one fix would mend, on whichever nodes they are.
type Cause struct {
	reason Reason
	owner  Owner
	// shared names what the pods have in common, and failure is their error without what is particular to one of them.
	shared, failure string
}

// CauseOf takes a finding about the first pod of c.
func CauseOf(c *facts.Cluster, f Finding) Cause {
	pod, entry := c.Pods[0], f.Entry()
	cause := Cause{reason: f.Reason, owner: f.Owner}
	for _, object := range f.Objects {
		if object.Resource != facts.Claims && object.Resource != facts.VolumeAttachments {
			cause.shared += fmt.Sprint(object)
		}
	}
	switch {
	case entry.NodeWide && entry.Condition == PodRuntimeProblem:
		cause.failure = errorShape(pod, f.Evidence, hasDigit)
	case entry.NodeWide && !entry.StopsKubelet, f.Owner == OwnerControlPlane:
		// Its evidence is whichever request failed last.
	case cause.shared != "":
	case c.Node(pod.Node).State.IsDown() && !entry.StopsKubelet:
		cause.shared = pod.Node
	case entry.Breaks == PartClaim:
		cause.shared = pod.Namespace
		if volume := rule.VolumeOf(c, &f); volume != nil {
			// Each pod of a StatefulSet, and each with an ephemeral volume, has a claim that is named after it.
			cause.shared += fmt.Sprint("/", strings.Replace(volume.PVC.Name, pod.Name, workloadOf(pod), 1), volume.PVC.Presence, volume.PVC.Deleted.IsZero())
		}
	case f.PodsOnly():
		cause.shared, cause.failure = ownCause(pod, f)
	case entry.Breaks != "":
		cause.shared, cause.failure = storageCause(c, pod, f)
	default:
		cause.failure = errorShape(pod, f.Evidence, hasDigit)
	}
	return cause
}

// ownCause is for a wait that is the workload's doing, or that nothing explains.
func ownCause(pod facts.ClusterPod, f Finding) (shared, failure string) {
	next, stage := pod.Next, string(f.Stage)+" "
	switch {
	case f.Stage == rule.StageScheduling:
		// The counts of nodes change from one attempt to the next.
		return stage + workloadOf(pod) + fmt.Sprint(pod.Scheduling.Gates), errorShape(pod, pod.Scheduling.Refusal, hasDigit)
	case f.Stage == rule.StageImage:
		// A pull's error comes and goes with the kubelet's backoff.
		return stage + next.Image, ""
	case f.Stage == rule.StageFinalizers:
		return stage + fmt.Sprint(rule.SortedSet(pod.Deletion.Finalizers)), ""
	case pod.State == facts.PodFinished:
		return stage + fmt.Sprint(workloadOf(pod), pod.Failure.Reason, pod.Failure.Container.Name, pod.Failure.Container.ExitCode), ""
	case f.Owner == OwnerUnknown && (f.Stage == rule.StageRunning || f.Stage == rule.StageInit):
		return stage + workloadOf(pod) + " " + failingContainer(pod), ""
	case f.Owner == OwnerUnknown:
		return stage, errorShape(pod, f.Evidence, hasDigit)
	case f.Evidence == "", f.Stage == rule.StageRunning:
		return stage + workloadOf(pod), ""
	default:
		return pod.Namespace, errorShape(pod, f.Evidence, isID)
	}
}

// failingContainer is the same in each part of a crash loop: while the container waits, runs again, and has just ended.
func failingContainer(pod facts.ClusterPod) string {
	if i := slices.IndexFunc(pod.Stops, func(stop facts.Stop) bool {
		return stop.Container == cmp.Or(pod.Next.Name, pod.Unready.Container, stop.Container)
	}); i >= 0 {
		return fmt.Sprint(pod.Stops[i].Container, " ", pod.Stops[i].ExitCode)
	}
	return cmp.Or(pod.Next.Name, pod.Unready.Container)
}

// storageCause goes by the server of a share, and otherwise by the driver.
func storageCause(c *facts.Cluster, pod facts.ClusterPod, f Finding) (shared, failure string) {
	var server string
	if volume := rule.VolumeOf(c, &f); volume != nil {
		if f.Entry().Breaks == PartVolume && f.Stage != rule.StageRunning { // It is in the wrong place.
			return fmt.Sprint(volume.ClassName, volume.Zones), ""
		}
		server, shared = volume.Source.Server, fmt.Sprint(volume.Driver, volume.Source.Protocol, volume.Source.Portals)
	}
	switch {
	case slices.Contains(Starting, f.Stage):
		return shared + server, errorShape(pod, f.Evidence, hasDigit)
	case server != "", f.Entry().Condition == RBDProblem:
		return shared + server, ""
	default: // Nothing shows that disks which fail on two nodes do so for one cause.
		return shared + " " + pod.Node, ""
	}
}

// workloadOf names the pods that have one template. Bare pods go by their images, and a CronJob's Jobs differ only in a number.
func workloadOf(pod facts.ClusterPod) string {
	if strings.HasPrefix(pod.Controller, "Job/") {
		return pod.Namespace + "/" + strings.TrimRightFunc(pod.Controller, unicode.IsDigit)
	}
	return pod.Namespace + "/" + cmp.Or(pod.Controller, strings.Join(pod.Images, " "))
}

// errorShape gives the words of a quoted error, less the pod's own names and the words that vary.
func errorShape(pod facts.ClusterPod, text string, varies func(word string) bool) string {
	own := []string{pod.Name, pod.UID, pod.Node}
	for _, volume := range pod.Claimed {
		own = append(own, volume.PVC.Name, volume.Name, volume.ID)
	}
	words := strings.FieldsFunc(rule.WholeWords(text), func(r rune) bool { return !unicode.IsLetter(r) && !unicode.IsDigit(r) && r != '-' && r != '.' })
	return strings.Join(slices.DeleteFunc(words, func(word string) bool { return slices.Contains(own, word) || varies(word) }), " ")
}

func hasDigit(word string) bool { return strings.ContainsFunc(word, unicode.IsDigit) }

// isID is true of a number, an address or a hash, but not of a name such as "settings-2".
func isID(word string) bool { return hasDigit(word) && strings.Trim(word, "0123456789abcdef-.") == "" }

// ExplainPod is the step that gives one pod's stages and volumes.
func ExplainPod(c *facts.Cluster, pod string) Step {
	return Step{ID: "explain-pod", Text: "See the stages and the volumes of one of the pods", Command: rule.Kubectl(c, "sleuth", "pod", pod)}
}
