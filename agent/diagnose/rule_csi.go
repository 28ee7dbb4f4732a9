package diagnose

import (
	"fmt"
	"time"

	"github.com/nodesleuth/nodesleuth/probes/facts"
)

func csiDriverUnavailable(v *view, pod *waitingPod) (blockage, bool) {
	failure, ok := pod.firstFailure(v, causesOf[CSIDriverUnavailable]...)
	driver := pod.driverOf(failure)
	return blockage{
		shared:    driver,
		workloads: pod.isAtFault(failure),
		replicas:  inlineOf(driver),
		since:     pod.failingSince(failure, v),
		because:   fmt.Sprintf("CSI driver %s, which volume %s needs, %s.", driver, failure.Volume, driverState(failure.Cause)),
		evidence:  failure.Error,
		next:      "check that the driver's pod runs on this node, tolerates its taints, and uses the kubelet's root directory.",
	}, ok
}

// inlineOf is the subject of a driver's inline volumes. They are one cause, but anyone can name a driver that does not exist.
func inlineOf(driver string) string { return "inline/" + driver }

func driverState(cause facts.Cause) string {
	if cause == facts.DriverSocketDead {
		return "does not answer on its socket"
	}
	return "is not registered with the kubelet"
}

// csiCallLimit is how long the kubelet gives a call to a driver.
const csiCallLimit = 2 * time.Minute

func csiOperationStuck(v *view, pod *waitingPod) (blockage, bool) {
	failure, ok := pod.firstFailure(v, causesOf[CSIOperationStuck]...)
	if !ok {
		return mayBeInFirstCall(v, pod)
	}
	since := failure.First
	if failure.Cause == facts.CallTimedOut {
		since = latest(pod.since, since.Add(-csiCallLimit))
	}
	driver := pod.driverOf(failure)
	b := blockage{
		shared:    driver,
		workloads: pod.isAtFault(failure),
		replicas:  inlineOf(driver),
		since:     since,
		because:   fmt.Sprintf("a call to CSI driver %s for volume %s does not return.", driver, failure.Volume),
		evidence:  failure.Error,
		next:      "read the log of the driver's pod on this node from before that time, and look for a map, mount, mkfs or fsck that hangs in it.",
	}
	// The first error says the most. It is not repeated once the driver refuses the retries.
	for _, series := range pod.series {
		if series.Cause == facts.CallTimedOut && series.Volume == failure.Volume && series.First.Before(failure.First) {
			b.since, b.evidence = latest(pod.since, series.First.Add(-csiCallLimit)), series.Error
		}
	}
	if len(pod.failures(v, facts.CallStillRunning)) > 0 {
		b.because += ` Its "already exists" errors are only the retries.`
	}
	return b, true
}

// mayBeInFirstCall holds back the vaguer reasons while the kubelet's first call may still be running, in silence.
func mayBeInFirstCall(v *view, pod *waitingPod) (blockage, bool) {
	const slack = 30 * time.Second
	for _, volume := range pod.bound(v) {
		attachment := volume.Attachment
		since := latest(pod.since, attachment.Since)
		if (attachment.State == facts.Attached || attachment.State == facts.AttachNotNeeded) &&
			v.now.Sub(since) < csiCallLimit+slack && len(pod.failures(v)) == 0 {
			return blockage{shared: volume.Driver, since: since, tentative: true}, true
		}
	}
	return blockage{}, false
}

// volumeMetadataCorrupt matters only when the pod leaves: that is when the kubelet reads the file.
func volumeMetadataCorrupt(v *view) []Finding {
	var findings []Finding
	for _, broken := range v.Mounts.BadMetadata {
		finding := Finding{
			Subject: broken.Mount.PodDirUID + "/" + broken.Mount.Name,
			Since:   broken.Since,
			Volumes: []string{broken.Mount.Name},
			Summary: fmt.Sprintf("the kubelet cannot unmount volume %s of a pod that is gone, because %s is %s.", broken.Mount.Name, broken.Path, broken.Fault),
			Next: "write that file again, with the driverName and volumeHandle of the PersistentVolume, as in another volume's. " +
				"Remove no directory there: the volume is still mounted.",
		}
		if pod := v.podByDirUID[broken.Mount.PodDirUID]; pod != nil {
			because := fmt.Sprintf("cannot finish because the kubelet cannot unmount its volume %s: %s is %s.", broken.Mount.Name, broken.Path, broken.Fault)
			finding.Summary = fmt.Sprintf("pod %s %s", pod, because)
			finding.Pods = []AffectedPod{{PodRef: pod.PodRef, Summary: "this pod " + because}}
			finding.Tentative = !pod.Stopped
		}
		findings = append(findings, finding)
	}
	return findings
}
