package holders

import (
	"cmp"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/moby/sys/mountinfo"

	"github.com/nodesleuth/nodesleuth/probes/facts"
	"github.com/nodesleuth/nodesleuth/probes/quote"
)

type (
	mount      = mountinfo.Info
	mountTable []*mount
)

// under returns the mount that a path is on, or nil.
func (t mountTable) under(path string) (found *mount) {
	for _, m := range t {
		if within(path, m.Mountpoint) && (found == nil || len(m.Mountpoint) >= len(found.Mountpoint)) {
			found = m
		}
	}
	return found
}

// at returns the topmost mount on a path, or nil.
func (t mountTable) at(path string) *mount {
	if m := t.under(path); m != nil && m.Mountpoint == path {
		return m
	}
	return nil
}

func within(path, dir string) bool {
	rest, ok := strings.CutPrefix(path, strings.TrimSuffix(dir, "/"))
	return ok && path != "" && (rest == "" || rest[0] == '/')
}

func deviceOf(m *mount) facts.DeviceNumber { return facts.DeviceNumber{Major: m.Major, Minor: m.Minor} }

// namespace is a mount namespace.
type namespace struct {
	id string
	// processes is ordered by pid.
	processes []process
	// table has only the mounts that may hold a quarry, and those that cover a part of one.
	table mountTable
}

func (s *search) listNamespaces(procDir string) []*namespace {
	var namespaces []*namespace
	byID := map[string]*namespace{}
	err := eachName(procDir, func(name string) {
		pid, err := strconv.Atoi(name)
		if err != nil {
			return
		}
		p := process{dir: filepath.Join(procDir, name), pid: pid}
		id, err := os.Readlink(filepath.Join(p.dir, "ns/mnt"))
		if s.note(err); os.IsNotExist(err) {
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

// inMounts finds the mounts through which a quarry can be held, and those that hold it by being there.
func (s *search) inMounts(namespaces []*namespace, home string, kubelets mountTable, kubeletDir string) {
	peers, found := peerGroups{}, make([][]placedMount, len(namespaces))
	for i, ns := range namespaces {
		found[i] = s.readMounts(ns, peers)
	}
	for _, q := range s.quarries {
		// These are the mounts that the kubelet or an operator can unmount. Their copies go with them.
		mounts := place(kubelets, slices.DeleteFunc(slices.Clone(kubelets), func(m *mount) bool { return m != q.mount && !q.sharesFilesystem(m) }))
		own := slices.IndexFunc(mounts, func(m placedMount) bool { return m.mount == q.mount })
		goesWithOwn := func(m placedMount) bool { return own >= 0 && peers.goesWith(m, mounts[own]) }
		for _, m := range peers.originals(mounts, kubeletDir) {
			if !goesWithOwn(m) {
				q.add(facts.Holder{Hold: facts.OtherMount, Name: quote.Clean(m.Mountpoint)})
			}
		}
		for _, m := range kubelets {
			if q.mount != nil && m.Parent == q.mount.ID {
				q.add(facts.Holder{Hold: facts.OtherMount, Name: quote.Clean(m.Mountpoint)})
			}
		}
		for i, ns := range namespaces {
			for _, m := range found[i] {
				if !goesWithOwn(m) && !q.sharesFilesystem(m.mount) {
					continue
				}
				s.byMountID[m.ID] = append(s.byMountID[m.ID], q)
				if ns.id != home && !slices.ContainsFunc(mounts, func(original placedMount) bool { return peers.goesWith(m, original) }) {
					heldBy(ns.processes[0], facts.MountNamespace, q)
				}
			}
		}
	}
}

// readMounts returns the namespace's mounts of the quarries' filesystems. It keeps little else, as a table can have thousands.
func (s *search) readMounts(ns *namespace, peers peerGroups) []placedMount {
	// A process that has changed its root sees only a part of the table.
	reader := max(0, slices.IndexFunc(ns.processes, func(p process) bool { return p.link("root") == "/" }))
	table, err := ns.processes[reader].mounts()
	s.note(err)
	peers.learn(table)
	var found mountTable
	for _, m := range table {
		for _, q := range s.quarries {
			if q.node.name != "" && deviceOf(m) == q.node.filesystem {
				q.node.mountIDs = append(q.node.mountIDs, m.ID)
			}
		}
		if slices.ContainsFunc(s.quarries, func(q *quarry) bool { return q.sharesFilesystem(m) || q.hasRootOf(m) }) {
			found = append(found, m)
		}
	}
	placed := place(table, found)
	ns.table = slices.DeleteFunc(table, func(m *mount) bool { return found.under(m.Mountpoint) == nil })
	return placed
}

// heldThrough returns the quarries that are held by the use of a path in a namespace.
func (s *search) heldThrough(table mountTable, path string) []*quarry {
	if m := table.under(path); m != nil {
		return s.byMountID[m.ID]
	}
	return nil
}

// hasRootOf reports whether m shows what the kubelet's mount does, as each copy of it must.
func (q *quarry) hasRootOf(m *mount) bool {
	return q.mount != nil && deviceOf(m) == deviceOf(q.mount) && m.Root == q.mount.Root
}

// sharesFilesystem minds the mounts' roots and sources, as the volumes of one NFS export have one device number.
func (q *quarry) sharesFilesystem(m *mount) bool {
	if !q.Whole || deviceOf(m) != q.Device {
		return false
	}
	return q.Device.Major != 0 || (q.mount != nil && within(m.Root, q.mount.Root) && within(m.Source, q.mount.Source))
}
