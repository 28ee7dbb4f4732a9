package holders

import (
	"cmp"
	"os"
	"path/filepath"
	"slices"
	"strconv"

	"github.com/nodesleuth/nodesleuth/probes/facts"
	"github.com/nodesleuth/nodesleuth/probes/internal/procdir"
	"github.com/nodesleuth/nodesleuth/probes/internal/sysfs"
	"github.com/nodesleuth/nodesleuth/probes/quote"
)

// namespace is a mount namespace.
type namespace struct {
	id string
	// processes is ordered by pid.
	processes []process
	// table has only the mounts that may hold a target, and those that are mounted on top of them.
	table procdir.Mounts
}

func (s *search) listNamespaces(procDir string) []*namespace {
	var namespaces []*namespace
	byID := map[string]*namespace{}
	err := sysfs.EachName(procDir, func(name string) {
		pid, err := strconv.Atoi(name)
		if err != nil {
			return
		}
		p := process{procdir.Dir(filepath.Join(procDir, name)), pid}
		id, err := os.Readlink(p.Path("ns/mnt"))
		if s.noteRefusal(err); os.IsNotExist(err) {
			p, id = threadOf(p)
		}
		if id == "" {
			return
		}
		if byID[id] == nil {
			byID[id] = &namespace{id: id}
			namespaces = append(namespaces, byID[id])
		}
		byID[id].processes = append(byID[id].processes, p)
	})
	s.partial = s.partial || err != nil
	for _, ns := range namespaces {
		slices.SortFunc(ns.processes, func(a, b process) int { return cmp.Compare(a.pid, b.pid) })
	}
	return namespaces
}

// inMounts finds the mounts through which a process can hold a target, and those that keep it busy by themselves.
func (s *search) inMounts(namespaces []*namespace, kubeletNS string, ofKubelet procdir.Mounts, kubeletDir string) {
	peers, found := peerGroups{}, make([][]placedMount, len(namespaces))
	for i, ns := range namespaces {
		found[i] = s.readMounts(ns, peers)
	}
	for _, t := range s.targets {
		// These are the mounts that the kubelet or an operator can unmount. Their copies go with them.
		mounts := place(ofKubelet, slices.DeleteFunc(slices.Clone(ofKubelet), func(m *procdir.Mount) bool { return m != t.mount && !t.sharesFilesystem(m) }))
		own := slices.IndexFunc(mounts, func(m placedMount) bool { return m.Mount == t.mount })
		goesWithOwn := func(m placedMount) bool { return own >= 0 && peers.goesWith(m, mounts[own]) }
		for _, m := range peers.originals(mounts, kubeletDir) {
			if !goesWithOwn(m) {
				t.add(facts.Holder{Hold: facts.OtherMount, Name: quote.Clean(m.Mountpoint)})
			}
		}
		for _, m := range ofKubelet {
			if t.mount != nil && m.Parent == t.mount.ID {
				t.add(facts.Holder{Hold: facts.OtherMount, Name: quote.Clean(m.Mountpoint)})
			}
		}
		for i, ns := range namespaces {
			for _, m := range found[i] {
				if !goesWithOwn(m) && !t.sharesFilesystem(m.Mount) {
					continue
				}
				s.byMountID[m.ID] = append(s.byMountID[m.ID], t)
				if ns.id != kubeletNS && !slices.ContainsFunc(mounts, func(original placedMount) bool { return peers.goesWith(m, original) }) {
					heldBy(ns.processes[0], facts.MountNamespace, t)
				}
			}
		}
	}
}

// readMounts returns the namespace's mounts of the targets' filesystems. It keeps little else, since a table can have thousands.
func (s *search) readMounts(ns *namespace, peers peerGroups) []placedMount {
	// A process that has changed its root sees only a part of the table.
	reader := max(0, slices.IndexFunc(ns.processes, func(p process) bool { return p.Link("root") == "/" }))
	table, err := ns.processes[reader].Mounts()
	s.noteRefusal(err)
	peers.learn(table)
	var found procdir.Mounts
	for _, m := range table {
		for _, t := range s.targets {
			if t.node.name != "" && procdir.DeviceOf(m) == t.node.filesystem {
				t.node.mountIDs = append(t.node.mountIDs, m.ID)
			}
		}
		if slices.ContainsFunc(s.targets, func(t *target) bool { return t.sharesFilesystem(m) || t.hasRootOf(m) }) {
			found = append(found, m)
		}
	}
	placed := place(table, found)
	ns.table = slices.DeleteFunc(table, func(m *procdir.Mount) bool { return found.Under(m.Mountpoint) == nil })
	return placed
}

// heldThrough returns the targets that a process holds by using a path in its namespace.
func (s *search) heldThrough(table procdir.Mounts, path string) []*target {
	if m := table.Under(path); m != nil {
		return s.byMountID[m.ID]
	}
	return nil
}

// hasRootOf reports whether m mounts the same directory as the kubelet's mount, as each copy of that mount does.
func (t *target) hasRootOf(m *procdir.Mount) bool {
	return t.mount != nil && procdir.DeviceOf(m) == procdir.DeviceOf(t.mount) && m.Root == t.mount.Root
}

// sharesFilesystem also compares roots and sources, since all volumes of one NFS export have the same device number.
func (t *target) sharesFilesystem(m *procdir.Mount) bool {
	if !t.Whole || procdir.DeviceOf(m) != t.Device {
		return false
	}
	return t.Device.Major != 0 || (t.mount != nil && procdir.Within(m.Root, t.mount.Root) && procdir.Within(m.Source, t.mount.Source))
}
