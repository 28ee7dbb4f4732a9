package holders

import (
	"path"
	"slices"
	"strings"
)

// An unmount propagates from the mount's parent: to the parent's peers, to their slaves, and so on down. In each of
// those it takes away whatever is mounted on the same directory, and fails if that is in use. Neither the path of
// such a copy nor its own peer group tells it from a bind mount that stays.

// placedMount is a mount, and where it is attached.
type placedMount struct {
	*mount
	// spot is its directory, as a path in its parent's filesystem.
	spot string
	// group is the parent's peer group, and master is the group whose slave the parent is. Either may be empty.
	group, master string
}

// place takes some of a table's mounts.
func place(table, some mountTable) []placedMount {
	placed := make([]placedMount, len(some))
	for i, m := range some {
		placed[i].mount = m
		if j := slices.IndexFunc(table, func(parent *mount) bool { return parent.ID == m.Parent }); j >= 0 {
			parent := table[j]
			placed[i].spot = path.Join(parent.Root, strings.TrimPrefix(m.Mountpoint, parent.Mountpoint))
			placed[i].group, placed[i].master = groupsOf(parent)
		}
	}
	return placed
}

func groupsOf(m *mount) (group, master string) {
	for field := range strings.FieldsSeq(m.Optional) {
		switch tag, id, _ := strings.Cut(field, ":"); tag {
		case "shared":
			group = id
		case "master":
			master = id
		}
	}
	return group, master
}

// peerGroups gives the master of each group that has one. Their IDs are the same in every namespace.
type peerGroups map[string]string

func (g peerGroups) learn(table mountTable) {
	for _, m := range table {
		if group, master := groupsOf(m); group != "" && master != "" {
			g[group] = master
		}
	}
}

// goesWith reports whether unmounting original also unmounts m.
func (g peerGroups) goesWith(m, original placedMount) bool {
	if m.ID == original.ID {
		return true
	}
	if original.group == "" || m.spot != original.spot {
		return false
	}
	// IDs are reused, so tables that were read at different times could make a cycle.
	for master, steps := m.master, 0; master != "" && steps <= len(g); master, steps = g[master], steps+1 {
		if master == original.group {
			return true
		}
	}
	return m.group == original.group
}

// originals leaves out the mounts that go with another. Of those that go with each other, it keeps one below dir if it can.
func (g peerGroups) originals(mounts []placedMount, dir string) (kept []placedMount) {
	for _, m := range mounts {
		if !slices.ContainsFunc(kept, func(k placedMount) bool {
			return g.goesWith(m, k) && (!g.goesWith(k, m) || within(k.Mountpoint, dir) || !within(m.Mountpoint, dir))
		}) {
			kept = append(slices.DeleteFunc(kept, func(k placedMount) bool { return g.goesWith(k, m) }), m)
		}
	}
	return kept
}
