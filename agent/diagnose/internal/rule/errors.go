package rule

import (
	"slices"

	"github.com/nodesleuth/nodesleuth/probes/facts"
)

// Fits reports whether an error fits the Patterns of the reason whose rule has this view.
func (v *View) Fits(series facts.Series) bool { return series.Pattern == string(v.reason) }

// Errors returns the live series that fit the reason's Patterns, the latest last.
// A pod's own text can be in them, so they must not raise a condition by themselves.
func (v *View) Errors() (errors []facts.Series) {
	for _, series := range v.Log.Series {
		if v.Fits(series) && v.IsLive(series) {
			errors = append(errors, series)
		}
	}
	return errors
}

// PodError returns the pod's SyncError if it fits the reason's Patterns.
func (v *View) PodError(pod *facts.Pod) (facts.Series, bool) {
	series, ok := v.SyncError(pod)
	return series, ok && v.Fits(series)
}

// SyncError returns the error with which the kubelet's latest attempt to start or stop the pod ended, if it may still be current.
func (v *View) SyncError(pod *facts.Pod) (facts.Series, bool) {
	since := Latest(pod.Admitted, pod.Deletion.Asked, v.Node.Booted)
	for _, series := range slices.Backward(v.Log.Series) {
		// The kubelet logs a static pod under the UID of its directory.
		if series.Kind == facts.PodSyncFailed && series.Pod.Matches(facts.PodRef{Namespace: pod.Namespace, Name: pod.Name, UID: pod.DirUID}) {
			series.First = Latest(series.First, since)
			return series, v.IsLive(series) && !series.Time.Before(since)
		}
	}
	return facts.Series{}, false
}

// LastEvent returns the latest of Kubernetes' own Events on the pod that has one of the reasons or, with none given, is a Warning.
func (v *View) LastEvent(pod *facts.Pod, reasons ...string) (last facts.PodEvent, ok bool) {
	for _, event := range v.Events {
		if event.PodUID == pod.UID && !event.Time.Before(last.Time) && (slices.Contains(reasons, event.Reason) || (len(reasons) == 0 && event.Warning)) {
			last, ok = event, true
		}
	}
	return last, ok
}
