package rule

import (
	"slices"
	"time"

	"github.com/nodesleuth/nodesleuth/probes/facts"
)

// View is a snapshot with its parts joined, as one rule sees it.
type View struct {
	*facts.Snapshot
	Now time.Time
	// Waiting has the pods that have yet to start. It leaves out those that a root cause explains, and those at other stages.
	Waiting []*WaitingPod

	// AllWaiting has every pod that has yet to start. A rule may use it as evidence, but must not blame its pods.
	AllWaiting []*WaitingPod

	PodByDirUID map[string]*facts.Pod
	// Explained holds the UIDs of the pods that a root cause explains.
	Explained map[string]bool
	// Earlier has the findings of the reasons that come before this one.
	Earlier []Finding

	podByUID     map[string]*facts.Pod
	waitingByUID map[string]*WaitingPod
	// positions is a cache that all of a snapshot's views share.
	positions map[string]Position
	// reason is the one whose rule has the view, and stages are its own.
	reason Reason
	stages []Stage
}

// NewView joins the snapshot's pods to their errors and mounts. It does not change the snapshot.
func NewView(snapshot *facts.Snapshot, now time.Time) *View {
	v := &View{Snapshot: snapshot, Now: now, PodByDirUID: snapshot.Pods.ByDirUID(), podByUID: map[string]*facts.Pod{}, waitingByUID: map[string]*WaitingPod{}, positions: map[string]Position{}}
	waitingByDirUID := map[string]*WaitingPod{}
	for i := range snapshot.Pods.Items {
		pod := &snapshot.Pods.Items[i]
		v.podByUID[pod.UID] = pod
		// The kubelet runs a static pod without the API, and logs it under another UID.
		if pod.Mirror || (pod.State != facts.PodCreating && pod.State != facts.PodConfiguring) {
			continue
		}
		progress := snapshot.Mounts.Progress[pod.DirUID]
		waiting := &WaitingPod{
			Pod:          pod,
			Since:        Latest(pod.Admitted, snapshot.Node.Booted),
			NeedsVolumes: pod.State == facts.PodCreating && !progress.Sandbox,
			SetUp:        slices.Clone(progress.ConfigMaps),
		}
		for _, series := range snapshot.Log.Series {
			if waiting.isConcernedBy(series) {
				series.First = Latest(series.First, waiting.Since)
				waiting.Series = append(waiting.Series, series)
			}
		}
		v.Waiting, v.waitingByUID[pod.UID], waitingByDirUID[pod.DirUID] = append(v.Waiting, waiting), waiting, waiting
	}
	v.AllWaiting = v.Waiting
	for _, mount := range snapshot.Mounts.Volumes {
		if waiting := waitingByDirUID[mount.PodDirUID]; waiting != nil && mount.GivesVolume() && !slices.Contains(waiting.SetUp, mount.Name) {
			waiting.SetUp = append(waiting.SetUp, mount.Name)
		}
	}
	return v
}

// For returns the view for one reason's rule. It leaves out the pods that wait at other stages, and those that a root cause explains.
func (v *View) For(entry *Entry, earlier []Finding) *View {
	own := *v
	own.Earlier, own.reason, own.stages, own.Explained = earlier, entry.Reason, entry.Stages, map[string]bool{}
	for _, finding := range earlier {
		if !finding.EventsOnly && slices.Contains(entry.HiddenBy, finding.Reason) {
			for _, pod := range finding.Pods {
				own.Explained[pod.UID] = true
			}
			for _, uid := range v.lastUsers(finding) {
				own.Explained[uid] = true
			}
		}
	}
	own.Waiting = slices.DeleteFunc(slices.Clone(v.Waiting), func(pod *WaitingPod) bool { return own.Explained[pod.UID] || !own.Blames(pod.Pod) })
	return &own
}

// WithAllUsers returns a view in which no root cause hides the users of a mounted volume.
func (v *View) WithAllUsers() *View {
	all := *v
	all.Explained = nil
	return &all
}

// IsLive reports whether the series is recent enough that its error may still be going on.
func (v *View) IsLive(series facts.Series) bool {
	return v.Now.Sub(series.Time) <= series.Kind.MaxQuiet()
}

// Latest returns the latest of the times.
func Latest(first time.Time, rest ...time.Time) time.Time {
	return slices.MaxFunc(append(rest, first), time.Time.Compare)
}

// Earliest returns the earlier time, or b if a is zero.
func Earliest(a, b time.Time) time.Time {
	if a.IsZero() || b.Before(a) {
		return b
	}
	return a
}

// IsReported reports whether a finding of the reason whose rule has this view is being reported.
func (v *View) IsReported() bool { return !v.Reported.Since[string(v.reason)].IsZero() }
