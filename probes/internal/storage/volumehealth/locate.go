package volumehealth

import (
	"os"
	"path"
	"slices"
	"strconv"
	"strings"

	"github.com/moby/sys/mountinfo"
	"golang.org/x/sys/unix"

	"github.com/nodesleuth/nodesleuth/probes/facts"
	"github.com/nodesleuth/nodesleuth/probes/internal/cgroup"
)

// place is where a thread waits.
type place struct {
	// devices has the filesystem that it waits for or, if that is guessed, each that it may wait for.
	devices []facts.DeviceNumber
	guessed bool
	// prompt says that a healthy filesystem would have answered its call at once.
	prompt bool
}

type mountTable []*mountinfo.Info

func (t thread) mounts() mountTable {
	table, _ := mountinfo.GetMountsFromReader(strings.NewReader(t.text("mountinfo")), nil)
	return table
}

func deviceOf(mount *mountinfo.Info) facts.DeviceNumber {
	return facts.DeviceNumber{Major: mount.Major, Minor: mount.Minor}
}

// under returns the mount that an absolute path is on, going by its text, or nil.
func (t mountTable) under(name string) (found *mountinfo.Info) {
	for _, mount := range t {
		if strings.HasPrefix(name+"/", strings.TrimSuffix(mount.Mountpoint, "/")+"/") && (found == nil || len(mount.Mountpoint) >= len(found.Mountpoint)) {
			found = mount
		}
	}
	return found
}

func (t mountTable) withID(id string) *mountinfo.Info {
	for _, mount := range t {
		if strconv.Itoa(mount.ID) == id {
			return mount
		}
	}
	return nil
}

// locator works out which filesystem a thread waits for. It serves for one pass.
type locator struct {
	guard   *guard
	mounted volumes
	// connection reads FUSE's counters.
	connection func(facts.DeviceNumber) connection
	// tables is by mount namespace and root directory.
	tables map[string]mountTable
}

func (l *locator) locate(t thread) place {
	sleep, call := t.sleep(), parseSystemCall(l.guard.text(t, "syscall"))
	patience := call.patience()
	if patience == endless {
		return place{}
	}
	pod, _ := cgroup.Place(t.text("cgroup"))
	table := l.table(t, pod)
	found := place{prompt: call.known && patience != lengthy && (patience == prompt || sleep != sleepUnnamed)}
	var candidates []facts.DeviceNumber
	if sleep == sleepOnFUSE || sleep == sleepOnPage {
		candidates = l.busyFUSE(table, sleep == sleepOnFUSE)
	}
	if sleep == sleepOnFUSE && len(candidates) == 1 {
		found.devices = candidates
		return found
	}
	// Through a link, a path leads elsewhere than its text says.
	if mount := l.target(t, call, table); mount != nil && (sleep != sleepOnFUSE || isFUSE(mount.FSType)) {
		if uses := l.mounted[deviceOf(mount)]; len(uses) > 0 && uses[0].isRemote() {
			found.devices = []facts.DeviceNumber{deviceOf(mount)}
		}
		return found
	}
	// Unless it is in FUSE and the counters narrow them down, a thread speaks only for its own pod's volumes.
	return place{guessed: true, devices: slices.DeleteFunc(candidates, func(device facts.DeviceNumber) bool {
		own := pod != "" && slices.ContainsFunc(l.mounted[device], func(v volume) bool { return v.PodDirUID == pod })
		return !own && (sleep != sleepOnFUSE || !l.connection(device).known)
	})}
}

// table adds, for a thread outside the pods, the volumes that have left the host's.
func (l *locator) table(t thread, pod string) mountTable {
	namespace, err := os.Readlink(string(t) + "/ns/mnt")
	root, _ := os.Readlink(string(t) + "/root")
	table, known := l.tables[namespace+root]
	if !known || err != nil {
		table = t.mounts()
		l.tables[namespace+root] = table
	}
	var gone mountTable
	for _, mounts := range l.mounted {
		for _, v := range mounts {
			// A CSI driver unmounts from a pod, at the kubelet's own paths.
			if v.unmounted && (pod == "" || table.under(v.Path) != table.under("/")) {
				gone = append(gone, &mountinfo.Info{ID: v.MountID, Major: v.Device.Major, Minor: v.Device.Minor, Mountpoint: v.Path, FSType: v.FSType})
			}
		}
	}
	return slices.Concat(table, gone)
}

// busyFUSE returns the FUSE filesystems that have requests waiting and, if asked, those that may have.
func (l *locator) busyFUSE(table mountTable, orUnknown bool) []facts.DeviceNumber {
	var devices []facts.DeviceNumber
	for _, mount := range table {
		if device := deviceOf(mount); isFUSE(mount.FSType) && !slices.Contains(devices, device) {
			if c := l.connection(device); c.waiting > 0 || (orUnknown && !c.known) {
				devices = append(devices, device)
			}
		}
	}
	return devices
}

// target returns the mount that a call names, or nil. A call on files starts with a descriptor, a path, or AT_FDCWD and a path.
func (l *locator) target(t thread, call systemCall, table mountTable) *mountinfo.Info {
	const maxDescriptor = 1 << 20
	address := call.args[0]
	switch {
	case !call.known:
		return nil
	case int32(address) == unix.AT_FDCWD:
		address = call.args[1]
	case address < maxDescriptor:
		return table.withID(field(t.text("fdinfo/"+strconv.FormatUint(address, 10)), "mnt_id"))
	}
	name := l.guard.pathAt(t, address)
	if name == "" {
		return nil
	}
	if !path.IsAbs(name) {
		dir, _ := os.Readlink(string(t) + "/cwd")
		name = dir + "/" + name
	}
	return table.under(path.Clean(name))
}
