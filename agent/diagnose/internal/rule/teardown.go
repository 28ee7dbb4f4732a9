package rule

import (
	"cmp"
	"slices"
	"strings"
	"time"

	"github.com/nodesleuth/nodesleuth/probes/facts"
)

const (
	// ScanAfter is how long a teardown runs before its holders are searched for, or twice as long as it keeps failing.
	// A normal one has ended by then, and the search for a stuck one ends before its Event.
	ScanAfter = 6 * time.Second
	// ScanTimeout is how long a finding waits for its scan.
	ScanTimeout = 30 * time.Second
)

// Teardown is a leftover mount that the kubelet fails to remove, or should have removed by now.
type Teardown struct {
	facts.Leftover
	Since time.Time
	// Failure is zero if the kubelet has logged none.
	Failure facts.Series
}

// Failed reports whether the kubelet has logged a failure.
func (t Teardown) Failed() bool { return t.Failure.Kind != 0 }

// Teardowns returns the leftovers that are overdue or have a recent failure in the log.
func Teardowns(leftovers []facts.Leftover, log facts.Log, now time.Time) []Teardown {
	failures := slices.DeleteFunc(slices.Clone(log.Series), func(s facts.Series) bool {
		return s.Kind != facts.UnmountFailed || now.Sub(s.Time) > s.Kind.MaxQuiet()
	})
	var found []Teardown
	for _, leftover := range leftovers {
		t := Teardown{Leftover: leftover}
		// A call that hangs logs nothing, or only when it gives up.
		if !t.Due.IsZero() && !t.Due.After(now) && (!t.Unmounted || t.DirRemains) {
			t.Since = t.Due
		}
		if failure, ok := failureOf(leftover, failures, leftovers); ok {
			t.Failure, t.Since = failure, Earliest(t.Since, Latest(failure.First, t.Needed))
			t.Name = cmp.Or(t.Name, failure.Volume)
		}
		if !t.Since.IsZero() {
			found = append(found, t)
		}
	}
	return found
}

// failureOf returns the latest failure that names the leftover. If none does, it returns the latest that fits its pod or its plugin.
func failureOf(l facts.Leftover, failures []facts.Series, all []facts.Leftover) (loose facts.Series, ok bool) {
	for _, s := range slices.Backward(failures) {
		ofPod := s.Pod.UID != "" && s.Pod.UID == l.PodDirUID
		ofDevice := s.Pod.UID == "" && s.Time.After(l.Needed) && (l.Kind == facts.Staged || (l.Kind == facts.Block && l.Unmounted))
		ofPlugin := s.Driver == l.Plugin || (l.Plugin == "kubernetes.io/csi" && !strings.Contains(s.Driver, "/"))
		switch {
		case !ofPod && !ofDevice:
		case s.Volume == l.Name, strings.HasSuffix(s.Volume, l.PodDirUID+"-"+l.Name) && ofPod, strings.Contains(s.Error, l.Path+":"):
			return s, true
		case ok || !ofPlugin:
		case ofPod:
			// The log has the name in the pod's spec, and the path has the PersistentVolume's.
			loose, ok = s, !l.Pod.HasInlineVolume(l.Name) && !l.Pod.HasInlineVolume(s.Volume)
		case l.Name == "" && strings.Contains(l.Path, "/"+s.Driver+"/"):
			// A staging path has only a hash. The name was in the pod's mount, which went before the agent started.
			loose, ok = s, !slices.ContainsFunc(all, func(other facts.Leftover) bool { return other.Name == s.Volume })
		}
	}
	return loose, ok
}

// IsUnfinished reports whether the node itself shows that the teardown has not ended.
func (t Teardown) IsUnfinished(v *View) bool {
	holders := v.Holders.Scans[t.Target()].Holders
	switch {
	case !t.Unmounted:
		return true
	case !t.Failed():
		return slices.ContainsFunc(holders, func(h facts.Holder) bool { return h.Hold == facts.Unmounting })
	}
	return t.DirRemains || len(holders) > 0 || slices.ContainsFunc(v.RBD.Devices, func(d facts.RBDDevice) bool { return slices.Contains(d.Stack(), t.Device) })
}
