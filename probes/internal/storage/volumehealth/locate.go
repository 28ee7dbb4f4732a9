package volumehealth

import (
	"path"
	"slices"
	"strconv"

	"golang.org/x/sys/unix"

	"github.com/nodesleuth/nodesleuth/probes/facts"
	"github.com/nodesleuth/nodesleuth/probes/internal/cgroup"
	"github.com/nodesleuth/nodesleuth/probes/internal/procdir"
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
	guard   *guard
	mounted volumes
	// connection reads FUSE's counters.
	connection func(facts.DeviceNumber) connection
	// tables caches the mount tables, by mount namespace and root directory.
	tables map[string]procdir.Mounts
}

func (l *locator) locate(t thread) location {
	sleep, call := t.sleep(), parseSystemCall(l.guard.text(t.Dir, "syscall"))
	callKind := call.callKind()
	if callKind == endless {
		return location{}
	}
	pod, _ := cgroup.Place(t.Text("cgroup"))
	table := l.table(t, pod)
	found := location{quick: call.known && callKind != slow && (callKind == quick || sleep != sleepUnnamed)}
	var candidates []facts.DeviceNumber
	if sleep == sleepOnFUSE || sleep == sleepOnPage {
		candidates = l.busyFUSE(table, sleep == sleepOnFUSE)
	}
	if sleep == sleepOnFUSE && len(candidates) == 1 {
		found.devices = candidates
		return found
	}
	// A path with a symlink in it may lead to another mount than its text says, so a thread that sleeps in FUSE must name a FUSE mount.
	if mount := l.target(t, call, table); mount != nil && (sleep != sleepOnFUSE || isFUSE(mount.FSType)) {
		if uses := l.mounted[procdir.DeviceOf(mount)]; len(uses) > 0 && uses[0].isRemote() {
			found.devices = []facts.DeviceNumber{procdir.DeviceOf(mount)}
		}
		return found
	}
	// A guess is limited to the volumes of the thread's own pod, unless the thread sleeps in FUSE and the counters show which mounts are busy.
	return location{guessed: true, devices: slices.DeleteFunc(candidates, func(device facts.DeviceNumber) bool {
		own := pod != "" && slices.ContainsFunc(l.mounted[device], func(v volume) bool { return v.PodDirUID == pod })
		return !own && (sleep != sleepOnFUSE || !l.connection(device).known)
	})}
}

// table returns the thread's mount table. If the thread may be unmounting volumes, it adds those that have already left the table.
func (l *locator) table(t thread, pod string) procdir.Mounts {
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

// target returns the mount that a call names, or nil. A call on files starts with a descriptor, a path, or AT_FDCWD and a path.
func (l *locator) target(t thread, call systemCall, table procdir.Mounts) *procdir.Mount {
	const maxDescriptor = 1 << 20
	address := call.args[0]
	switch {
	case !call.known:
		return nil
	case int32(address) == unix.AT_FDCWD:
		address = call.args[1]
	case address < maxDescriptor:
		id, err := strconv.Atoi(procdir.Field(t.Text("fdinfo/"+strconv.FormatUint(address, 10)), "mnt_id"))
		if err != nil {
			return nil
		}
		return table.WithID(id)
	}
	name := l.guard.pathAt(t, address)
	if name == "" {
		return nil
	}
	if !path.IsAbs(name) {
		name = t.Link("cwd") + "/" + name
	}
	return table.Under(path.Clean(name))
}
