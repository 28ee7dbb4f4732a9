package diagnose

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/nodesleuth/nodesleuth/probes/facts"
)

const (
	// scanAfter spares a normal teardown the scan, and has a stuck one's holders ready for its Event.
	scanAfter = 6 * time.Second
	// scanPatience is how long a finding waits for its scan.
	scanPatience = 30 * time.Second
)

// teardown is a leftover that the kubelet fails to take down, or should have by now.
type teardown struct {
	facts.Leftover
	since time.Time
	// failure is zero if the kubelet has logged none.
	failure facts.Series
}

func (t teardown) failed() bool { return t.failure.Kind != 0 }

// StuckTargets returns the leftovers whose holders the rules want to know.
func StuckTargets(leftovers []facts.Leftover, log facts.Log, now time.Time) []facts.HoldTarget {
	var targets []facts.HoldTarget
	for _, t := range teardowns(leftovers, log, now) {
		if now.Sub(t.since) >= scanAfter {
			targets = append(targets, t.Target())
		}
	}
	return targets
}

func teardowns(leftovers []facts.Leftover, log facts.Log, now time.Time) []teardown {
	failures := slices.DeleteFunc(slices.Clone(log.Series), func(s facts.Series) bool {
		return s.Kind != facts.UnmountFailed || now.Sub(s.Time) > s.Kind.MaxQuiet()
	})
	var found []teardown
	for _, leftover := range leftovers {
		t := teardown{Leftover: leftover}
		// A call that hangs logs nothing, or only when it gives up.
		if !t.Due.IsZero() && !t.Due.After(now) && (!t.Unmounted || t.DirRemains) {
			t.since = t.Due
		}
		if failure, ok := failureOf(leftover, failures, leftovers); ok {
			t.failure, t.since = failure, earliest(t.since, latest(failure.First, t.Needed))
			t.Name = cmp.Or(t.Name, failure.Volume)
		}
		if !t.since.IsZero() {
			found = append(found, t)
		}
	}
	return found
}

// failureOf returns the latest failure that names the leftover, or else the latest that can only be loosely tied to it.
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
			loose, ok = s, !isInline(&l.Pod, l.Name) && !isInline(&l.Pod, s.Volume)
		case l.Name == "" && strings.Contains(l.Path, "/"+s.Driver+"/"):
			// A staging path has only a hash, and the pod's mount that had the name went before the agent started.
			loose, ok = s, !slices.ContainsFunc(all, func(other facts.Leftover) bool { return other.Name == s.Volume })
		}
	}
	return loose, ok
}

// volumeUnmountStuck gives one finding for each PersistentVolume, and one for each inline volume.
func volumeUnmountStuck(v *view) []Finding {
	bySubject := map[string][]teardown{}
	for _, t := range teardowns(v.Holders.Leftovers, v.Log, v.now) {
		if v.explained[t.Pod.UID] || !t.isUnfinished(v) {
			continue
		}
		subject := cmp.Or(t.Name, t.Path)
		if t.isWorkloads(v) {
			subject = t.PodDirUID + "/" + subject
		} else if t.mayBeInline() {
			subject += " " + unseenKey
		}
		bySubject[subject] = append(bySubject[subject], t)
	}
	var findings []Finding
	for subject, group := range bySubject {
		slices.SortStableFunc(group, func(a, b teardown) int { return a.since.Compare(b.since) })
		// Another pod that is just leaving the same volume is not stuck yet.
		if young := slices.IndexFunc(group, func(t teardown) bool { return v.now.Sub(t.since) < eventDelay }); young > 0 {
			group = group[:young]
		}
		findings = append(findings, unmountFinding(v, subject, group))
	}
	return findings
}

// isUnfinished reports whether the node itself shows that the teardown has not ended.
func (t teardown) isUnfinished(v *view) bool {
	holders := v.Holders.Scans[t.Target()].Holders
	switch {
	case !t.Unmounted:
		return true
	case !t.failed():
		return slices.ContainsFunc(holders, func(h facts.Holder) bool { return h.Hold == facts.Unmounting })
	}
	return t.DirRemains || len(holders) > 0 || slices.ContainsFunc(v.RBD.Devices, func(d facts.RBDDevice) bool { return slices.Contains(d.Stack(), t.Device) })
}

// isWorkloads takes a volume of a pod that was never seen for inline, unless it cannot be.
func (t teardown) isWorkloads(v *view) bool {
	if t.Pod.UID != "" {
		return isInline(&t.Pod, t.Name)
	}
	return !t.Target().Whole && t.Plugin != "kubernetes.io/local-volume" &&
		!slices.ContainsFunc(v.Mounts.Volumes, func(m facts.VolumeMount) bool { return m.Kind == facts.Staged && m.Device == t.Device })
}

// mayBeInline is for the rest of those: an in-tree plugin stages an inline volume as it does a claim's.
func (t teardown) mayBeInline() bool {
	return t.Pod.UID == "" && t.Kind != facts.Block && t.Plugin != "kubernetes.io/csi" && t.Plugin != "kubernetes.io/local-volume"
}

// unmountFinding takes the teardowns of one volume, the oldest first.
func unmountFinding(v *view, subject string, group []teardown) Finding {
	first := group[0]
	finding := Finding{Subject: subject, Since: first.since, EventsOnly: first.mayBeInline()}
	if first.Name != "" {
		finding.Volumes = []string{first.Name}
	}
	if first.isWorkloads(v) {
		finding.Owner = OwnerWorkload
	}
	var targets []facts.HoldTarget
	for _, t := range group {
		targets, finding.Evidence = append(targets, t.Target()), cmp.Or(finding.Evidence, t.failure.Error)
	}
	held := v.holdersOf(targets...)
	finding.Tentative = !held.scanned && v.now.Sub(latest(first.since, first.Seen)) < scanPatience
	finding.Next = held.next()

	state := "volume " + cmp.Or(first.Name, first.Path) + " " + first.state()
	if finding.Evidence == "" {
		state += ", and the kubelet has logged no cause"
	}
	for _, t := range group {
		pod := v.podByDirUID[t.PodDirUID]
		if pod != nil && !slices.ContainsFunc(finding.Pods, func(p AffectedPod) bool { return p.UID == pod.UID }) {
			finding.Pods = append(finding.Pods, AffectedPod{
				PodRef:   pod.PodRef,
				Summary:  fmt.Sprintf("this pod has stopped, but its %s. %s", state, held.describe(v, false)),
				Evidence: t.failure.Error,
			})
		}
	}
	slices.SortFunc(finding.Pods, func(a, b AffectedPod) int { return comparePods(a.PodRef, b.PodRef) })

	switch n := len(finding.Pods); {
	case n > 0:
		finding.Summary = fmt.Sprintf("%s %s %s.", namePods(finding.Pods), agree(n, "has stopped, but its", "have stopped, but their"), state)
	case first.Pod.UID != "":
		finding.Summary = fmt.Sprintf("%s. Its last user was pod %s.", state, first.Pod)
	default:
		finding.Summary = fmt.Sprintf("%s. No pod needs it.", state)
	}
	finding.Summary += " " + held.describe(v, true)
	return finding
}

func (t teardown) state() string {
	switch {
	case t.Unmounted && t.Target().Whole:
		return fmt.Sprintf("has left the mount table without being released (device %s)", t.Device)
	case t.Unmounted:
		return "has left the mount table without being released"
	case t.Kind == facts.Staged:
		return "stays staged on this node"
	case t.Kind == facts.Block:
		return "stays mapped"
	}
	return "stays mounted"
}
