package diagnose

import (
	"slices"
	"sync"
	"time"

	"github.com/nodesleuth/nodesleuth/probes/facts"
)

// view is a snapshot with its parts joined, as one rule sees it.
type view struct {
	*facts.Snapshot
	now time.Time
	// waiting are the pods that have yet to start, less those that a root cause explains.
	waiting []*waitingPod

	podByDirUID map[string]*facts.Pod
	// explained holds the UIDs of the pods that a root cause explains.
	explained map[string]bool
	// outage is kubeletsOutage, worked out once for all the reasons that ask.
	outage func() (outage, bool)
}

// waitingPod is a pod that has not started, with what the node shows of it.
type waitingPod struct {
	*facts.Pod
	// since is when its wait began, in this boot.
	since time.Time
	// needsVolumes is false once the kubelet has gone on to the sandbox.
	needsVolumes bool
	// setUp names the volumes that are ready, as facts.VolumeMount.Name does.
	setUp []string
	// series are the errors that name the pod or an object it needs, oldest first.
	series []facts.Series
}

func newView(snapshot *facts.Snapshot, now time.Time) *view {
	v := &view{Snapshot: snapshot, now: now, podByDirUID: snapshot.Pods.ByDirUID()}
	v.outage = sync.OnceValues(func() (outage, bool) { return kubeletsOutage(v) })
	waitingByDirUID := map[string]*waitingPod{}
	for i := range snapshot.Pods.Items {
		pod := &snapshot.Pods.Items[i]
		// The kubelet runs a static pod without the API, and logs it under another UID.
		if pod.Mirror || (pod.Stage != facts.PodCreating && pod.Stage != facts.PodConfiguring) {
			continue
		}
		progress := snapshot.Mounts.Progress[pod.DirUID]
		waiting := &waitingPod{
			Pod:          pod,
			since:        latest(pod.Admitted, snapshot.Node.Booted),
			needsVolumes: pod.Stage == facts.PodCreating && !progress.Sandbox,
			setUp:        slices.Clone(progress.ConfigMaps),
		}
		for _, series := range snapshot.Log.Series {
			if waiting.isConcernedBy(series) {
				series.First = latest(series.First, waiting.since)
				waiting.series = append(waiting.series, series)
			}
		}
		v.waiting, waitingByDirUID[pod.DirUID] = append(v.waiting, waiting), waiting
	}
	for _, mount := range snapshot.Mounts.Volumes {
		if waiting := waitingByDirUID[mount.PodDirUID]; waiting != nil && mount.GivesVolume() && !slices.Contains(waiting.setUp, mount.Name) {
			waiting.setUp = append(waiting.setUp, mount.Name)
		}
	}
	return v
}

// without returns the view less the pods of the findings that have one of the reasons.
func (v *view) without(findings []Finding, reasons []Reason) *view {
	explained := map[string]bool{}
	for _, finding := range findings {
		if !finding.EventsOnly && slices.Contains(reasons, finding.Reason) {
			for _, pod := range finding.Pods {
				explained[pod.UID] = true
			}
			for _, uid := range v.lastUsers(finding) {
				explained[uid] = true
			}
		}
	}
	narrowed := *v
	narrowed.explained = explained
	narrowed.waiting = slices.DeleteFunc(slices.Clone(v.waiting), func(pod *waitingPod) bool { return explained[pod.UID] })
	return &narrowed
}

// isLive reports whether the kubelet can still be expected to repeat the series.
func (v *view) isLive(series facts.Series) bool {
	return v.now.Sub(series.Time) <= series.Kind.MaxQuiet()
}

// volumeUse is a pod that has a volume mounted.
type volumeUse struct {
	pod   *facts.Pod
	mount facts.VolumeMount
}

// usesOf returns the uses of the devices, in the order of the pods' names, less those that a root cause explains.
func (v *view) usesOf(devices ...facts.DeviceNumber) []volumeUse {
	var uses []volumeUse
	for _, mount := range v.Mounts.Volumes {
		if pod := v.podByDirUID[mount.PodDirUID]; pod != nil && !v.explained[pod.UID] && mount.GivesVolume() && slices.Contains(devices, mount.Device) {
			uses = append(uses, volumeUse{pod: pod, mount: mount})
		}
	}
	slices.SortStableFunc(uses, func(a, b volumeUse) int { return comparePods(a.pod.PodRef, b.pod.PodRef) })
	return slices.CompactFunc(uses, func(a, b volumeUse) bool { return a.pod == b.pod })
}

// onlyInline reports whether there are uses, and the pods' own specs define them all.
func onlyInline(uses []volumeUse) bool {
	return len(uses) > 0 && !slices.ContainsFunc(uses, func(use volumeUse) bool { return !isInline(use.pod, use.mount.Name) })
}

// isInline reports whether a name that the kubelet uses is that of a volume
// without a claim. Anyone who can create a pod can make such a volume fail.
func isInline(pod *facts.Pod, name string) bool {
	return slices.ContainsFunc(pod.Volumes, func(volume facts.Volume) bool { return volume.Name == name && volume.Claim == "" })
}

func (p *waitingPod) isConcernedBy(series facts.Series) bool {
	if series.Time.Before(p.since) {
		return false // About an earlier pod of the same name, or another user of the object.
	}
	if series.Kind != facts.ReflectorFailed {
		return series.Pod.Matches(p.PodRef)
	}
	return slices.Contains(p.Needs, series.Object) ||
		slices.ContainsFunc(p.Volumes, func(volume facts.Volume) bool { return slices.Contains(volume.Needs, series.Object) })
}

// lacks reports whether the pod may still be waiting for the named volume.
func (p *waitingPod) lacks(name string) bool {
	if !p.needsVolumes || slices.Contains(p.setUp, name) {
		return false
	}
	if isInline(p.Pod, name) {
		return true
	}
	// A claim's volume is mounted under its PersistentVolume's name, which the
	// spec does not give. It is known to be there only when all of them are.
	return len(slices.DeleteFunc(slices.Clone(p.setUp), func(ready string) bool { return isInline(p.Pod, ready) })) < len(p.Claims())
}

// isSuperseded reports whether a later error about the same volume shows that the kubelet got past series.
func (p *waitingPod) isSuperseded(series facts.Series, volume string) bool {
	return slices.ContainsFunc(p.series, func(later facts.Series) bool {
		// An unsynced cache is only the echo of its reflector's error.
		return later.Time.After(series.Time) && later.Volume == volume && later.Cause != series.Cause &&
			later.Cause != facts.CacheNotSynced && later.Kind != facts.OwnershipSlow
	})
}

func latest(first time.Time, rest ...time.Time) time.Time {
	return slices.MaxFunc(append(rest, first), time.Time.Compare)
}

// earliest treats a zero time as unset.
func earliest(a, b time.Time) time.Time {
	if a.IsZero() || b.Before(a) {
		return b
	}
	return a
}
