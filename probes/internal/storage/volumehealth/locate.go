package volumehealth

import (
	"slices"

	"github.com/nodesleuth/nodesleuth/probes/facts"
	"github.com/nodesleuth/nodesleuth/probes/internal/cgroup"
	"github.com/nodesleuth/nodesleuth/probes/internal/procdir"
	"github.com/nodesleuth/nodesleuth/probes/internal/threads"
)

// location is where a thread waits.
type location struct {
	// devices has the filesystem that it waits for. If guessed is set, it has each one that the thread may wait for.
	devices []facts.DeviceNumber
	guessed bool
	// quick says that a healthy filesystem would have answered its call at once.
	quick bool
}

// locator works out which filesystem a thread waits for. A new one is made for each pass.
type locator struct {
	guard   *threads.Guard
	mounted volumes
	// connection reads FUSE's counters.
	connection func(facts.DeviceNumber) connection
	// tables caches the mount tables, by mount namespace and root directory.
	tables map[string]procdir.Mounts
}

func (l *locator) locate(t threads.Thread) location {
	sleep, call := t.Sleep(), l.guard.Call(t)
	callKind := call.Kind()
	if callKind == threads.Endless {
		return location{}
	}
	pod, _ := cgroup.Place(t.Text("cgroup"))
	table := l.table(t, pod)
	found := location{quick: call.Known && callKind != threads.Slow && (callKind == threads.Quick || sleep != threads.SleepUnnamed)}
	var candidates []facts.DeviceNumber
	if sleep == threads.SleepOnFUSE || sleep == threads.SleepOnPage {
		candidates = l.busyFUSE(table, sleep == threads.SleepOnFUSE)
	}
	if sleep == threads.SleepOnFUSE && len(candidates) == 1 {
		found.devices = candidates
		return found
	}
	// A path with a symlink in it may lead to another mount than its text says, so a thread that sleeps in FUSE must name a FUSE mount.
	if _, mount := l.guard.Target(t, call, table); mount != nil && (sleep != threads.SleepOnFUSE || isFUSE(mount.FSType)) {
		if uses := l.mounted[procdir.DeviceOf(mount)]; len(uses) > 0 && uses[0].isRemote() {
			found.devices = []facts.DeviceNumber{procdir.DeviceOf(mount)}
		}
		return found
	}
	// A guess is limited to the volumes of the thread's own pod, unless the thread sleeps in FUSE and the counters show which mounts are busy.
	return location{guessed: true, devices: slices.DeleteFunc(candidates, func(device facts.DeviceNumber) bool {
		own := pod != "" && slices.ContainsFunc(l.mounted[device], func(v volume) bool { return v.PodDirUID == pod })
		return !own && (sleep != threads.SleepOnFUSE || !l.connection(device).known)
	})}
}

// table returns the thread's mount table. If the thread may be unmounting volumes, it adds those that have already left the table.
func (l *locator) table(t threads.Thread, pod string) procdir.Mounts {
	namespace, root := t.Link("ns/mnt"), t.Link("root")
	table, known := l.tables[namespace+root]
	if !known || namespace == "" {
		table, _ = t.Mounts() // The thread may have exited.
		l.tables[namespace+root] = table
	}
	var gone procdir.Mounts
	for _, mounts := range l.mounted {
		for _, v := range mounts {
			// A CSI driver unmounts from a pod, at the kubelet's own paths.
			if v.unmounted && (pod == "" || table.Under(v.Path) != table.Under("/")) {
				gone = append(gone, &procdir.Mount{ID: v.MountID, Major: v.Device.Major, Minor: v.Device.Minor, Mountpoint: v.Path, FSType: v.FSType})
			}
		}
	}
	return slices.Concat(table, gone)
}

// busyFUSE returns the FUSE filesystems that have requests waiting. With orUnknown, it includes those whose counters cannot be read.
func (l *locator) busyFUSE(table procdir.Mounts, orUnknown bool) []facts.DeviceNumber {
	var devices []facts.DeviceNumber
	for _, mount := range table {
		if device := procdir.DeviceOf(mount); isFUSE(mount.FSType) && !slices.Contains(devices, device) {
			if c := l.connection(device); c.waiting > 0 || (orUnknown && !c.known) {
				devices = append(devices, device)
			}
		}
	}
	return devices
}
