package holders

import (
	"cmp"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/nodesleuth/nodesleuth/probes/facts"
	"github.com/nodesleuth/nodesleuth/probes/quote"
)

// Wanted is a volume, in all the forms in which it can be used.
type Wanted struct {
	Devices []facts.VolumeDevice
	// Passthrough are the character devices that take commands for them.
	Passthrough []facts.DeviceNumber
	// Library, if set, starts the name of the library with which a process needs no device.
	Library string
	// Shares are its mounts that have no device to themselves: of a network filesystem, or of a directory.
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

func (w Wanted) isMountedBy(m *mount) bool {
	switch {
	case w.hasNumber(deviceOf(m)), m.FSType == "btrfs" && w.hasPath(m.Source):
		return true
	case strings.HasSuffix(m.FSType, "tmpfs"): // A device that is bound from /dev.
		return w.hasPath("/dev" + strings.TrimSuffix(m.Root, "//deleted"))
	}
	return slices.ContainsFunc(w.Shares, func(share facts.VolumeMount) bool {
		// The number alone soon passes to another filesystem, and a source such as "ceph-fuse" tells none apart.
		return deviceOf(m) == share.Device && strings.Contains(share.Source, "/") && within(m.Source, share.Source) && within(m.Root, share.Root)
	})
}

// UserFinder finds every user of a volume, where Probe finds what keeps one mount busy. It is safe for concurrent use.
type UserFinder struct{ scanner scanner }

// NewUserFinder is for the host whose /proc is under hostRoot.
func NewUserFinder(hostRoot string) *UserFinder { return &UserFinder{scanner{hostRoot: hostRoot}} }

// userSearch is the state of one Find.
type userSearch struct {
	search
	wanted Wanted
	// mounts has those of every namespace, by ID.
	mounts map[int]mountUse
	// nodes are the files that are one of the devices, in any namespace's /dev.
	nodes                    []inode
	users, detached, clients quarry
}

type mountUse struct {
	filesystem facts.DeviceNumber
	isVolume   bool
	// mayHaveNodes says that its open files are worth a look: one may be a device file of the volume.
	mayHaveNodes bool
}

// Find reads the mounts of every namespace, and the open files and mappings of every process.
func (f *UserFinder) Find(kubelets facts.Mounts, wanted Wanted) facts.VolumeUsers {
	onNode := len(wanted.Devices)+len(wanted.Shares) > 0
	if !onNode && wanted.Library == "" {
		return facts.VolumeUsers{}
	}
	s := &userSearch{wanted: wanted, mounts: map[int]mountUse{}}
	namespaces := s.listNamespaces(filepath.Join(f.scanner.hostRoot, "proc"))
	home := process{dir: filepath.Dir(kubelets.Root)}.link("ns/mnt")
	// It is missing from a /proc that is not the host's, or that hides processes.
	s.partial = s.partial || !slices.ContainsFunc(namespaces, func(ns *namespace) bool { return ns.id == home })
	if onNode {
		s.inNamespaces(namespaces, home, kubelets.Dir)
	}
	f.scanner.inMappings(&s.search, namespaces, s.mapsVolume)
	slices.SortStableFunc(s.users.holders, func(a, b facts.Holder) int { return cmp.Compare(a.Hold, b.Hold) })
	return facts.VolumeUsers{HolderScan: facts.HolderScan{Holders: s.users.holders, Partial: s.partial}, Detached: s.detached.holders, Clients: s.clients.holders}
}

func (s *userSearch) inNamespaces(namespaces []*namespace, home, kubeletDir string) {
	peers := peerGroups{}
	var kubelets []placedMount
	for _, ns := range namespaces {
		reader, table, ok := ns.read()
		s.partial = s.partial || !ok
		peers.learn(table)
		if found := s.inMounts(reader, table); ns.id == home {
			kubelets = place(table, found)
		} else if len(found) > 0 {
			heldBy(ns.processes[0], facts.MountNamespace, &s.users)
		}
	}
	for _, m := range peers.originals(kubelets, kubeletDir) {
		if !slices.ContainsFunc(s.wanted.Own, func(own facts.VolumeMount) bool { return own.MountID == m.ID }) {
			s.users.add(facts.Holder{Hold: facts.OtherMount, Name: quote.Clean(m.Mountpoint)})
		}
	}
	for _, ns := range namespaces {
		for _, p := range ns.processes {
			s.note(eachName(filepath.Join(p.dir, "fdinfo"), func(fd string) { s.inDescriptor(p, fd) }))
		}
	}
}

// inMounts returns the volume's mounts.
func (s *userSearch) inMounts(reader process, table mountTable) (found mountTable) {
	for _, m := range table {
		isVolume := s.wanted.isMountedBy(m)
		isDevOrRoot := m.FSType == "devtmpfs" || (m.FSType == "tmpfs" && m.Mountpoint == "/dev") || (m.FSType == "overlay" && m.Mountpoint == "/")
		// A runtime puts a raw volume in one of those. The kernel counts the opens of any other block device file, but not of a character device.
		mayHaveNodes := isDevOrRoot || (len(s.wanted.Passthrough) > 0 && allowsDeviceFiles(m))
		s.mounts[m.ID] = mountUse{filesystem: deviceOf(m), isVolume: isVolume, mayHaveNodes: mayHaveNodes}
		if isDevOrRoot && m.Mountpoint == "/dev" {
			s.inDev(filepath.Join(reader.dir, "root/dev"))
		} else if isVolume {
			found = append(found, m)
		}
	}
	return found
}

// read takes the table from a process that sees all of it, if there is one. It reports false if a process that still runs withheld it.
func (ns *namespace) read() (reader process, table mountTable, ok bool) {
	ok = true
	for _, p := range ns.processes {
		seen, err := p.mounts()
		if err != nil {
			ok = ok && p.link("ns/mnt") == ""
			continue
		}
		if reader, table = p, append(table, seen...); p.link("root") == "/" {
			return p, seen, true
		}
	}
	return reader, table, ok
}

// threadOf finds what is left of a process whose first thread has exited. Its own directory then shows nothing.
func threadOf(p process) (thread process, id string) {
	_ = eachName(filepath.Join(p.dir, "task"), func(tid string) { // Most often all of it has exited.
		if id == "" && tid != strconv.Itoa(p.pid) {
			thread = process{dir: filepath.Join(p.dir, "task", tid), pid: p.pid}
			id, _ = os.Readlink(filepath.Join(thread.dir, "ns/mnt"))
		}
	})
	return thread, id
}
