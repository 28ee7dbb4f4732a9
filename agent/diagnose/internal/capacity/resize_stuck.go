package capacity

import (
	"cmp"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/nodesleuth/nodesleuth/agent/diagnose/internal/rule"
	"github.com/nodesleuth/nodesleuth/probes/facts"
)

var volumeResizeStuck = rule.Entry{
	Reason:     "VolumeResizeStuck",
	Owner:      rule.OwnerStorage,
	EventAfter: rule.RaceSpan,
	Stages:     []rule.Stage{rule.StageRunning, rule.StageMount}, Independent: true,
	Breaks: rule.PartVolume,
	Meaning: "A claim has less than it asks for, because the controller does not enlarge the disk or the node does not grow the filesystem. " +
		"An expansion that is under way, with no error, is no finding for 3 minutes. " +
		"The controller's part leaves no trace on the node, so the agent sees it only once the volume is full. `kubectl sleuth` always does.",
	ClearedBy: "The claim has the size that it asks for, or its pods are deleted.",
	Steps: []rule.Step{
		{ID: "read-claim", Text: "Read the claim's conditions and Events. `Resizing` means that the controller is at work, and `FileSystemResizePending` that the node is."},
		{ID: "read-logs", Text: "Read the log of the driver's external-resizer for the one, and of its pod on the node for the other. Both retry by themselves."},
		{ID: "delete-claim", Risk: rule.RiskDataLoss, Text: "Replacing the claim to undo the request destroys the data, if its reclaim policy is Delete."},
	},
	// These are the words of external-resizer and of the controller for in-tree volumes.
	Patterns: []facts.ErrorPattern{
		{Marker: " by resizer ", Regexp: regexp.MustCompile(`resize volume "[^"]*" by resizer "[^"]*" failed`), Variant: atController},
		{Marker: "rror expanding volume ", Variant: atController},
	},
	Needs:       rule.LogNeeds,
	Rule:        findResizeStuck,
	ClusterRule: findResizeStuckInCluster,
	Saved: rule.Saved{
		Kinds:  []facts.SignalKind{facts.ExpandFailed},
		Causes: []facts.Cause{facts.ResizeFailed},
		// The kubelet's Events, and a driver that grows the filesystem as it mounts it.
		Patterns: rule.SavedMarkers(facts.ErrorPattern{}, "NodeExpandVolume failed", "resizeFileSystem failed", "failed while expanding volume", "ould not resize volume", "resize of device /"),
		Read:     readResizeError,
	},
}

const (
	atController = "controller"
	// slowAfter is longer than a cloud takes to enlarge a disk, and than the 90 s in which the kubelet next syncs the pod.
	slowAfter = 3 * time.Minute
)

// expansion is one that has not finished, with the pods that have its volume.
type expansion struct {
	facts.Resize
	volume string
	claim  facts.Object
	pods   []*facts.Pod
}

func findResizeStuck(v *rule.View) []rule.Finding {
	byVolume := map[string]*expansion{}
	add := func(pod *facts.Pod, volume string) *expansion {
		if byVolume[volume] == nil {
			byVolume[volume] = &expansion{volume: volume}
		}
		byVolume[volume].pods = append(byVolume[volume].pods, pod)
		return byVolume[volume]
	}
	for _, pod := range v.Unexplained() {
		var finished []string
		for _, size := range v.Storage.Sizes {
			switch {
			case size.PodUID != pod.UID:
			case size.Resize.Step == 0:
				finished = append(finished, size.Volume)
			default:
				e := add(pod, size.Volume)
				e.claim, e.Resize = facts.Object{Resource: facts.Claims, Namespace: pod.Namespace, Name: size.Claim}, cmp.Or(e.Resize, size.Resize)
			}
		}
		for _, failure := range kubeletFailures(v, pod) {
			if pod.State == facts.PodCreating || !slices.Contains(finished, failure.Volume) {
				e := add(pod, failure.Volume)
				e.Step, e.Since, e.Error = facts.ResizeAtNode, failure.First, failure.Error
			}
		}
	}
	var findings []rule.Finding
	for _, e := range byVolume {
		if f, ok := e.finding(v.Now, v.Node.Name); ok {
			findings = append(findings, f)
		}
	}
	return findings
}

// kubeletFailures are its failures to grow a filesystem, under a pod that runs or before one starts.
func kubeletFailures(v *rule.View, pod *facts.Pod) (failures []facts.Series) {
	for _, waiting := range v.Waiting {
		if waiting.Pod == pod {
			return waiting.Failures(v, facts.ResizeFailed)
		}
	}
	for _, s := range v.Log.Series {
		if (s.Kind == facts.ExpandFailed || s.Cause == facts.ResizeFailed) && s.Pod.UID == pod.DirUID && v.IsLive(s) && v.Health[facts.StorageLookupsProbe].Failure == "" {
			failures = append(failures, s)
		}
	}
	return failures
}

func findResizeStuckInCluster(v *rule.View) (findings []rule.Finding) {
	c := v.Cluster
	for _, volume := range c.Volumes {
		if volume.PVC.Resize.Step == 0 {
			continue
		}
		e := expansion{Resize: volume.PVC.Resize, volume: volume.Name, claim: facts.Object{Resource: facts.Claims, Namespace: volume.PVC.Namespace, Name: volume.PVC.Name}}
		var node string
		for i, pod := range c.Pods {
			if pod.Namespace == e.claim.Namespace && slices.Contains(pod.Claims(), e.claim.Name) && pod.State == facts.PodStarted {
				e.pods, node = append(e.pods, &c.Pods[i].Pod), pod.Node
			}
		}
		// A filesystem that no pod has is grown when it is next mounted.
		if e.Step == facts.ResizeAtNode && len(e.pods) == 0 && e.Error == "" {
			continue
		}
		if f, ok := e.finding(c.Time, node); ok && c.Time.Sub(f.Since) >= rule.RaceSpan {
			findings = append(findings, f)
		}
	}
	return findings
}

func (e *expansion) finding(now time.Time, node string) (rule.Finding, bool) {
	if e.Since.IsZero() || (e.Error == "" && e.Step != facts.ResizeUntouched && now.Sub(e.Since) < slowAfter) {
		return rule.Finding{}, false
	}
	f := rule.Finding{Subject: e.volume, Since: e.Since, Volumes: []string{e.volume}, Objects: []facts.Object{e.claim}, Evidence: e.Error}
	var behind string
	switch e.Step {
	case facts.ResizeUntouched:
		behind = "The controller is behind: no resizer has taken it on."
		f.Next, f.Then = "check that the driver's external-resizer runs, and read its log.", "Some drivers expand only a volume that no pod uses."
	case facts.ResizeAtController:
		behind = "The controller is behind: it has not enlarged the disk."
		f.Command = rule.Shell("kubectl", "describe", "pvc", "--namespace", e.claim.Namespace, e.claim.Name)
		f.Next, f.Then = "read the claim's Events ("+f.Command+").", "Read the log of the driver's external-resizer, and look at the volume in the storage system."
	default:
		behind = "The node is behind: the disk is larger, but the kubelet has not grown the filesystem."
		f.Next, f.Then = strings.TrimSpace("read the log of the driver's pod on node "+node)+".", "The kubelet retries by itself."
	}
	sizes := ""
	if e.Wanted != "" {
		sizes = fmt.Sprintf(" from %s to %s", e.Has, e.Wanted)
	}
	f.Brief = rule.Brief{Cause: fmt.Sprintf("the expansion of volume %s%s does not finish.", e.volume, sizes), Verdict: behind}
	for _, pod := range rule.WithoutRepeats(e.pods) {
		summary := fmt.Sprintf("the expansion of this pod's volume %s%s does not finish. %s", e.volume, sizes, behind)
		f.Pods = append(f.Pods, rule.AffectedPod{PodRef: pod.PodRef, Volumes: f.Volumes, Summary: summary, Brief: f.Brief, Evidence: e.Error})
	}
	f.Summary = fmt.Sprintf("the expansion of volume %s%s does not finish. %s", e.volume, sizes, behind)
	if len(f.Pods) > 0 {
		f.Elaborate(fmt.Sprintf("It is a volume of %s.", rule.NamePods(f.Pods)))
	}
	return f, true
}

func readResizeError(e *rule.LoggedError) {
	e.Subject, e.Summary = e.Signal.Variant, "a volume's expansion does not finish. The node is behind: the kubelet fails to grow the filesystem"
	if e.Signal.Variant == atController {
		e.Summary = "a volume's expansion does not finish. The controller is behind: it fails to enlarge the disk"
	}
}
