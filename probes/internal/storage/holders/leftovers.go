package holders

import (
	"cmp"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/nodesleuth/nodesleuth/probes/facts"
	"github.com/nodesleuth/nodesleuth/probes/internal/sysfs"
)

// tracker remembers what the mount table and the API forget: which pod had a mount, and since when it has not been needed.
// The zero value is ready for use.
type tracker struct {
	lastPass time.Time
	passes   int
	byPath   map[string]*tracked
}

// tracked is a mount. Its exported fields are as in facts.Leftover, and Seen is zero while it is needed.
type tracked struct {
	facts.VolumeMount
	Seen, Needed, Due     time.Time
	Unmounted, DirRemains bool
	// pod is never nil. A node has hundreds of mounts, so those that are needed share the snapshot's.
	pod *facts.Pod
	// used says that a pod had this staged mount, and that none has asked for it since.
	used bool
	// lastEvidence is the last pass at which it was mounted, had a holder, or was named in an error.
	lastEvidence time.Time
	// mountedAt is the number of the last pass that found it in the mount table.
	mountedAt int
}

var unseenPod facts.Pod

func (m *tracked) leftover() facts.Leftover {
	return facts.Leftover{VolumeMount: m.VolumeMount, Pod: *m.pod, Seen: m.Seen, Needed: m.Needed, Due: m.Due, Unmounted: m.Unmounted, DirRemains: m.DirRemains}
}

// Observe returns the leftovers, sorted by path. The scans are those of the last pass.
func (t *tracker) Observe(s *facts.Snapshot, scans map[facts.HoldTarget]facts.HolderScan, now time.Time) []facts.Leftover {
	if !s.Health[facts.PodsProbe].Working || !s.Health[facts.MountsProbe].Working {
		return nil
	}
	if t.byPath == nil {
		t.byPath = map[string]*tracked{}
	}
	pods, users := s.Pods.ByDirUID(), make(map[facts.DeviceNumber]string, len(s.Mounts.Volumes))
	for _, mount := range s.Mounts.Volumes {
		if mount.Kind != facts.Staged {
			users[mount.Device] = mount.PodDirUID
		}
	}

	t.passes++
	for _, mount := range s.Mounts.Volumes {
		m := t.byPath[mount.Path]
		if m == nil || m.Unmounted {
			m = &tracked{pod: &unseenPod}
			t.byPath[mount.Path] = m
		}
		mount.Name = cmp.Or(mount.Name, m.Name)
		m.VolumeMount, m.lastEvidence, m.mountedAt = mount, now, t.passes
		if mount.Kind != facts.Staged {
			t.followPod(m, pods[mount.PodDirUID], now)
		} else if user, ok := users[mount.Device]; ok {
			m.markNeeded(pods[user])
			m.used = true
		} else {
			t.followStaged(m, s.Pods.Items, now)
		}
	}

	var leftovers []facts.Leftover
	for path, m := range t.byPath {
		if m.mountedAt != t.passes && (!t.followUnmounted(m, s, pods, now) || !m.mayRemain(s, scans, now)) {
			delete(t.byPath, path)
		} else if !m.Seen.IsZero() {
			leftovers, m.pod = append(leftovers, m.leftover()), new(*m.pod) // A copy does not keep the whole of an old snapshot.
		}
	}
	t.lastPass = now
	slices.SortFunc(leftovers, func(a, b facts.Leftover) int { return cmp.Compare(a.Path, b.Path) })
	return leftovers
}

// mayRemain reports whether something may be left of a mount that has gone from the table.
func (m *tracked) mayRemain(s *facts.Snapshot, scans map[facts.HoldTarget]facts.HolderScan, now time.Time) bool {
	l := m.leftover()
	scan, scanned := scans[l.Target()]
	held := len(scan.Holders) > 0
	if held || isLogged(l, s.Log) {
		m.lastEvidence = now
	}
	// Once a device has been seen free, or mounted again, its number may be another volume's.
	mapped := slices.ContainsFunc(s.RBD.Devices, func(d facts.RBDDevice) bool { return d.Device == m.Device })
	mayBeBusy := l.Target().Whole && (held || mapped || !scanned) &&
		!slices.ContainsFunc(s.Mounts.Volumes, func(v facts.VolumeMount) bool { return v.Device == m.Device })
	return (m.DirRemains || mayBeBusy) && now.Sub(m.lastEvidence) <= facts.UnmountFailed.MaxQuiet()
}

func (m *tracked) markNeeded(by *facts.Pod) {
	m.Seen, m.Needed, m.Due = time.Time{}, time.Time{}, time.Time{}
	if by != nil {
		m.pod = by
	}
}

func (t *tracker) markUnneeded(m *tracked, now time.Time) {
	if m.Seen.IsZero() {
		m.Seen, m.Needed = now, t.lastPass
	}
}

// followPod takes nil for a pod that is gone. A pod that was deleted by force may still be running, so its mounts get no Due time.
func (t *tracker) followPod(m *tracked, pod *facts.Pod, now time.Time) {
	switch {
	case pod == nil:
		t.markUnneeded(m, now)
	case pod.Stopped && !pod.DeleteBy.IsZero() && !pod.Mirror:
		t.markUnneeded(m, now)
		if m.Due.IsZero() || !m.pod.DeleteBy.Equal(pod.DeleteBy) {
			m.Due = slices.MaxFunc([]time.Time{pod.DeleteBy, now}, time.Time.Compare)
		}
		m.pod = pod
	case pod.State == facts.PodFinished:
		t.markUnneeded(m, now)
		m.pod = pod
	default:
		m.markNeeded(pod)
	}
}

// followStaged handles a staged mount that no pod has mounted. That is also its state just before a pod mounts it.
func (t *tracker) followStaged(m *tracked, pods []facts.Pod, now time.Time) {
	t.markUnneeded(m, now)
	if slices.ContainsFunc(pods, func(pod facts.Pod) bool { return pod.State == facts.PodCreating && shareClaim(pod, *m.pod) }) {
		m.used, m.Due = false, time.Time{}
	} else if m.used {
		m.Due = m.Seen
	}
}

func shareClaim(a, b facts.Pod) bool {
	return a.Namespace == b.Namespace && slices.ContainsFunc(a.Volumes, func(volume facts.Volume) bool {
		return volume.Claim != "" && slices.ContainsFunc(b.Volumes, func(other facts.Volume) bool { return other.Claim == volume.Claim })
	})
}

// followUnmounted reports false for a mount that its pod still needs.
func (t *tracker) followUnmounted(m *tracked, s *facts.Snapshot, pods map[string]*facts.Pod, now time.Time) bool {
	if m.Kind == facts.Staged {
		t.followStaged(m, s.Pods.Items, now)
	} else if t.followPod(m, pods[m.PodDirUID], now); m.Seen.IsZero() {
		return false
	}
	if !m.Unmounted || m.DirRemains {
		m.Unmounted, m.DirRemains = true, dirRemains(s.Mounts.Root, m.Path)
	}
	return true
}

// dirRemains lists the directory above, since the path itself may be mounted again at any time.
func dirRemains(root, path string) bool {
	// ceph-csi mounts one level down, and removes that level before it unmaps.
	if above := filepath.Dir(path); strings.HasSuffix(above, "/globalmount") {
		path = above
	}
	return slices.Contains(sysfs.Names(filepath.Join(root, filepath.Dir(path))), filepath.Base(path))
}

func isLogged(l facts.Leftover, log facts.Log) bool {
	return slices.ContainsFunc(log.Series, func(s facts.Series) bool {
		return s.Kind == facts.UnmountFailed && (s.Volume == l.Name || (s.Pod.UID != "" && s.Pod.UID == l.PodDirUID))
	})
}
