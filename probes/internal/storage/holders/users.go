package holders

import (
	"cmp"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/nodesleuth/nodesleuth/probes/facts"
	"github.com/nodesleuth/nodesleuth/probes/internal/procdir"
	"github.com/nodesleuth/nodesleuth/probes/internal/sysfs"
	"github.com/nodesleuth/nodesleuth/probes/quote"
)

// Wanted is a volume, in all the forms in which it can be used.
type Wanted struct {
	Devices []facts.VolumeDevice
	// Passthrough are the character devices that take commands for them.
	Passthrough []facts.DeviceNumber
	// Library, if set, is the start of the name of a library with which a process can use the volume without a device.
	Library string
	// Shares are its mounts that have no device of their own: those of a network filesystem, or of a directory.
	Shares []facts.VolumeMount
	// Own are the kubelet's mounts that the caller knows of.
	Own []facts.VolumeMount
	// Unmounted has the IDs of its mounts that have left the table. A lazy unmount keeps its ID while it is used.
	Unmounted []int
}

func (w Wanted) hasNumber(number facts.DeviceNumber) bool {
	return slices.ContainsFunc(w.Devices, func(d facts.VolumeDevice) bool { return d.Number == number })
}

func (w Wanted) hasPath(path string) bool {
	return slices.ContainsFunc(w.Devices, func(d facts.VolumeDevice) bool { return "/dev/"+d.Name == path })
}

func (w Wanted) isLive() bool {
	return slices.ContainsFunc(w.Devices, func(d facts.VolumeDevice) bool { return d.Filesystem != "" })
}

func (w Wanted) isMountedBy(m *procdir.Mount) bool {
	switch {
	case w.hasNumber(procdir.DeviceOf(m)), m.FSType == "btrfs" && w.hasPath(m.Source):
		return true
	case strings.HasSuffix(m.FSType, "tmpfs"): // A device that is bound from /dev.
		return w.hasPath("/dev" + strings.TrimSuffix(m.Root, "//deleted"))
	}
	return slices.ContainsFunc(w.Shares, func(share facts.VolumeMount) bool {
		// The source must match too, since the kernel reuses the number. A source without a path, such as "ceph-fuse", identifies nothing.
		return procdir.DeviceOf(m) == share.Device && strings.Contains(share.Source, "/") && procdir.Within(m.Source, share.Source) && procdir.Within(m.Root, share.Root)
	})
}

// UserFinder finds every user of a volume, whereas Probe finds what keeps one mount busy. It is safe for concurrent use.
type UserFinder struct{ scanner scanner }

// NewUserFinder is for the host whose /proc is under hostRoot.
func NewUserFinder(hostRoot string) *UserFinder { return &UserFinder{scanner{hostRoot: hostRoot}} }

// userSearch is the state of one Find.
type userSearch struct {
	search
	wanted Wanted
	// mounts has the mounts of every namespace, by ID.
	mounts map[int]mountUse
	// nodes are the files that are one of the devices, in any namespace's /dev.
	nodes                    []inode
	users, detached, clients target
}

type mountUse struct {
	filesystem facts.DeviceNumber
	isVolume   bool
	// mayHaveNodes says that a file that is open on this mount may be a device file of the volume.
	mayHaveNodes bool
}

// Find reads the mounts of every namespace, and the open files and mappings of every process.
func (f *UserFinder) Find(ofKubelet facts.Mounts, wanted Wanted) facts.VolumeUsers {
	onNode := len(wanted.Devices)+len(wanted.Shares) > 0
	if !onNode && wanted.Library == "" {
		return facts.VolumeUsers{}
	}
	s := &userSearch{wanted: wanted, mounts: map[int]mountUse{}}
	namespaces := s.listNamespaces(filepath.Join(f.scanner.hostRoot, "proc"))
	kubeletNS := procdir.Dir(filepath.Dir(ofKubelet.Root)).Link("ns/mnt")
	// The kubelet's namespace is missing if this /proc is not the host's, or hides processes.
	s.partial = s.partial || !slices.ContainsFunc(namespaces, func(ns *namespace) bool { return ns.id == kubeletNS })
	if onNode {
		s.inNamespaces(namespaces, kubeletNS, ofKubelet.Dir)
	}
	f.scanner.inMappings(&s.search, namespaces, s.mapsVolume)
	slices.SortStableFunc(s.users.holders, func(a, b facts.Holder) int { return cmp.Compare(a.Hold, b.Hold) })
	return facts.VolumeUsers{HolderScan: facts.HolderScan{Holders: s.users.holders, Partial: s.partial}, Detached: s.detached.holders, Clients: s.clients.holders}
}

func (s *userSearch) inNamespaces(namespaces []*namespace, kubeletNS, kubeletDir string) {
	peers := peerGroups{}
	var ofKubelet []placedMount
	for _, ns := range namespaces {
		reader, table, ok := ns.read()
		s.partial = s.partial || !ok
		peers.learn(table)
		if found := s.inMounts(reader, table); ns.id == kubeletNS {
			ofKubelet = place(table, found)
		} else if len(found) > 0 {
			heldBy(ns.processes[0], facts.MountNamespace, &s.users)
		}
	}
	for _, m := range peers.originals(ofKubelet, kubeletDir) {
		if !slices.ContainsFunc(s.wanted.Own, func(own facts.VolumeMount) bool { return own.MountID == m.ID }) {
			s.users.add(facts.Holder{Hold: facts.OtherMount, Name: quote.Clean(m.Mountpoint)})
		}
	}
	for _, ns := range namespaces {
		for _, p := range ns.processes {
			s.noteRefusal(sysfs.EachName(p.Path("fdinfo"), func(fd string) { s.inDescriptor(p, fd) }))
		}
	}
}

// inMounts returns the volume's mounts.
func (s *userSearch) inMounts(reader process, table procdir.Mounts) (found procdir.Mounts) {
	for _, m := range table {
		isVolume := s.wanted.isMountedBy(m)
		isDevOrRoot := m.FSType == "devtmpfs" || (m.FSType == "tmpfs" && m.Mountpoint == "/dev") || (m.FSType == "overlay" && m.Mountpoint == "/")
		// A runtime puts a raw volume's device file in /dev or the container's root. One elsewhere matters only if it is a
		// character device, because the kernel counts the opens of a block device for us.
		mayHaveNodes := isDevOrRoot || (len(s.wanted.Passthrough) > 0 && allowsDeviceFiles(m))
		s.mounts[m.ID] = mountUse{filesystem: procdir.DeviceOf(m), isVolume: isVolume, mayHaveNodes: mayHaveNodes}
		if isDevOrRoot && m.Mountpoint == "/dev" {
			s.inDev(reader.Path("root/dev"))
		} else if isVolume {
			found = append(found, m)
		}
	}
	return found
}

// read prefers the table of a process that has not changed its root. It reports false if a running process's table could not be read.
func (ns *namespace) read() (reader process, table procdir.Mounts, ok bool) {
	ok = true
	for _, p := range ns.processes {
		seen, err := p.Mounts()
		if err != nil {
			ok = ok && p.Link("ns/mnt") == ""
			continue
		}
		if reader, table = p, append(table, seen...); p.Link("root") == "/" {
			return p, seen, true
		}
	}
	return reader, table, ok
}

// threadOf finds a live thread of a process whose first thread has exited. The process's own directory shows nothing then.
func threadOf(p process) (thread process, id string) {
	_ = sysfs.EachName(p.Path("task"), func(tid string) { // Most often all of it has exited.
		if id == "" && tid != strconv.Itoa(p.pid) {
			thread = process{procdir.Dir(p.Path("task/" + tid)), p.pid}
			id = thread.Link("ns/mnt")
		}
	})
	return thread, id
}
