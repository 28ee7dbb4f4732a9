package diagnose

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/nodesleuth/nodesleuth/probes/facts"
)

const (
	// complaintSpan is longer than the complaints of a runtime's restart last.
	complaintSpan = 8 * time.Second
	// complaintQuiet is three of the kubelet's checks of its runtime.
	complaintQuiet = 15 * time.Second
	// firstRelistPatience is how long a kubelet that has just started may take to list the containers.
	firstRelistPatience = 90 * time.Second
)

// RuntimeDoubts says what the rules want checked: the Node's Ready condition, and a socket if the path is not empty.
func RuntimeDoubts(log facts.Log, now time.Time) (node bool, socket string) {
	for _, s := range log.Series {
		switch s.Kind {
		case facts.RuntimeRefused:
			socket = s.Socket
		case facts.RuntimeDown, facts.PLEGStalled, facts.NetworkNotReady, facts.CgroupDriverRefused:
			node = node || (now.Sub(s.Time) <= s.Kind.MaxQuiet() && lasts(s))
		}
	}
	return node, socket
}

// lasts tells a fault from the lines of a start or a restart.
func lasts(s facts.Series) bool {
	if s.Kind == facts.PLEGStalled && s.Stalled == 0 {
		return s.Time.Sub(s.First) >= firstRelistPatience
	}
	return s.Time.Sub(s.First) >= complaintSpan
}

// complaint returns the latest series of a kind that names no pod. It is zero if there is none.
func (v *view) complaint(kind facts.SignalKind) facts.Series {
	for _, s := range slices.Backward(v.Log.Series) {
		if s.Kind == kind && s.Pod == (facts.PodRef{}) {
			return s
		}
	}
	return facts.Series{}
}

func (v *view) isRepeating(s facts.Series) bool { return v.now.Sub(s.Time) <= complaintQuiet }

func containerRuntimeUnavailable(v *view) []Finding {
	refused, down, socket := v.complaint(facts.RuntimeRefused), v.complaint(facts.RuntimeDown), v.Runtime.Socket
	var finding Finding
	switch {
	case socket.Closed && (v.isRepeating(refused) || v.Runtime.KubeletStopped):
		finding = Finding{
			Since: refused.First, Tentative: !v.isLive(refused) || !lasts(refused), Evidence: refused.Error,
			Summary: fmt.Sprintf("the container runtime is not running: nothing listens on %s.", socket.Path),
			Next:    "see why the runtime stopped (systemctl status containerd, or crio), and start it.",
		}
	case v.now.Sub(refused.Time) <= complaintSpan && lasts(refused):
		// An old kubelet can take 2 minutes to connect again.
		finding = Finding{
			Since: refused.First, Tentative: !v.Runtime.Readiness.RuntimeDown, Evidence: refused.Error,
			Summary: fmt.Sprintf("the kubelet fails to connect to the container runtime at %s.", refused.Socket),
			Next:    "check that the runtime stays up (systemctl status containerd, or crio), and that crictl info answers.",
		}
	case v.isRepeating(down) && down.Time.Sub(refused.Time) > complaintQuiet:
		finding = Finding{
			Since: down.First, Tentative: !v.Runtime.Readiness.RuntimeDown || !lasts(down), Evidence: down.Error,
			Summary: "the container runtime does not answer the kubelet's status check, or fails it.",
			Next:    "run crictl info and read the runtime's log; look for a stopped process, or one in state D.",
		}
	default:
		return nil
	}
	holdUp(&finding, "its node's container runtime is unavailable", v.awaitingKubelet(finding.Since))
	finding.Summary += " No pod here can start, stop or restart."
	return []Finding{finding}
}

// runtimeLastFailed is the last time at which the runtime itself was at fault, which explains any other complaint.
func (v *view) runtimeLastFailed() time.Time {
	return latest(v.complaint(facts.RuntimeRefused).Time, v.complaint(facts.RuntimeDown).Time)
}

func plegUnhealthy(v *view) []Finding {
	stalled, failed := v.complaint(facts.PLEGStalled), v.runtimeLastFailed()
	if !v.isRepeating(stalled) || (stalled.Stalled == 0 && !lasts(stalled)) || stalled.Time.Sub(failed) <= complaintQuiet {
		return nil
	}
	finding := Finding{
		Since:     latest(earliest(stalled.First, stalled.Time.Add(-stalled.Stalled)), failed).Truncate(time.Second),
		Tentative: !v.Runtime.Readiness.PLEGStalled || !lasts(stalled),
		Summary:   "the kubelet has not been able to list this node's containers (PLEG), though the runtime passes its status check.",
		Evidence:  "PLEG is not healthy",
		Next:      "see whether crictl pods and crictl ps -a fail or are slow, and look for a container whose crictl inspect hangs, or a process in state D.",
	}
	if relist := v.complaint(facts.RelistFailed); v.isLive(relist) {
		finding.Evidence += ": " + relist.Error
	}
	holdUp(&finding, "its node's kubelet cannot list the containers (PLEG is not healthy)", v.awaitingKubelet(finding.Since))
	finding.Summary += " No pod here can start, stop or restart."
	return []Finding{finding}
}

func networkPluginNotReady(v *view) []Finding {
	down, failed := v.complaint(facts.NetworkNotReady), v.runtimeLastFailed()
	if !v.isRepeating(down) || !down.Time.After(failed) {
		return nil
	}
	finding := Finding{
		Since:    down.First,
		Summary:  "the container runtime has no working network plugin (CNI), so only pods on the host's network can start.",
		Evidence: down.Error,
		Next:     "check the network plugin's pod on this node, and that it has written its file in /etc/cni/net.d.",
	}
	agreed := v.Runtime.Readiness.NetworkNotReady
	if agreed && !v.Runtime.Readiness.PLEGStalled {
		finding.Evidence = cmp.Or(v.Runtime.Readiness.Message, down.Error)
	}
	waiting := slices.DeleteFunc(v.awaitingKubelet(finding.Since), func(pod *facts.Pod) bool { return pod.HostNetwork || pod.Stage != facts.PodCreating })
	// Every new node is without a network until the plugin's pod has started.
	finding.Tentative = !agreed || !lasts(down) || (len(waiting) == 0 && v.now.Sub(v.Node.Booted) < bootDelay)
	holdUp(&finding, "its node's network plugin (CNI) is not ready", waiting)
	return []Finding{finding}
}

// awaitingKubelet returns the pods that have yet to start or to go, less those
// whose volumes were in trouble before since, or cannot work as they are written.
func (v *view) awaitingKubelet(since time.Time) []*facts.Pod {
	var pods []*facts.Pod
	for _, pod := range v.waiting {
		if !slices.ContainsFunc(pod.series, func(s facts.Series) bool {
			return isOfVolume(s) && v.isLive(s) && (s.First.Before(since) || isSpecs(s.Cause))
		}) {
			pods = append(pods, pod.Pod)
		}
	}
	for i, pod := range v.Pods.Items {
		if pod.Stage == facts.PodLeaving && (!pod.Stopped || pod.DeleteBy.After(since)) {
			pods = append(pods, &v.Pods.Items[i])
		}
	}
	slices.SortFunc(pods, func(a, b *facts.Pod) int { return comparePods(a.PodRef, b.PodRef) })
	return pods
}

func isOfVolume(s facts.Series) bool {
	return s.Kind == facts.MountFailed || s.Kind == facts.VolumeLookupFailed || s.Kind == facts.VolumeWaitTimedOut
}

// holdUp gives a finding the pods that wait because of it.
func holdUp(finding *Finding, because string, pods []*facts.Pod) {
	for _, pod := range pods {
		summary := "this pod waits because " + because + "."
		if pod.Stage == facts.PodLeaving {
			summary = "this pod stays Terminating because " + because + "."
		}
		finding.Pods = append(finding.Pods, AffectedPod{PodRef: pod.PodRef, Summary: summary, Evidence: finding.Evidence})
	}
	if len(pods) > 0 {
		finding.Summary += fmt.Sprintf(" That holds up %s.", namePods(finding.Pods))
	}
}
