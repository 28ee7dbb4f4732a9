package holders

import (
	"path"
	"slices"
	"strings"

	"github.com/nodesleuth/nodesleuth/probes/internal/procdir"
)

// An unmount propagates from the mount's parent: to the parent's peers, to their slaves, and so on down. In each of
// those it takes away whatever is mounted on the same directory, and fails if that is in use. Neither the path of
// such a copy nor its own peer group tells it from a bind mount that stays.

// placedMount is a mount, and where it is attached.
type placedMount struct {
	*procdir.Mount
	// dir is its directory, as a path in its parent's filesystem.
	dir string
	// group is the parent's peer group, and master is the group whose slave the parent is. Either may be empty.
	group, master string
}

// place finds where some of a table's mounts are attached.
func place(table, some procdir.Mounts) []placedMount {
	placed := make([]placedMount, len(some))
	for i, m := range some {
		placed[i].Mount = m
		if parent := table.WithID(m.Parent); parent != nil {
			placed[i].dir = path.Join(parent.Root, strings.TrimPrefix(m.Mountpoint, parent.Mountpoint))
			placed[i].group, placed[i].master = groupsOf(parent)
		}
	}
	return placed
}

func groupsOf(m *procdir.Mount) (group, master string) {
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

// peerGroups maps each peer group to its master, if it has one. A group's ID is the same in every namespace.
type peerGroups map[string]string

func (g peerGroups) learn(table procdir.Mounts) {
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
	if original.group == "" || m.dir != original.dir {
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

// originals leaves out each mount that would be unmounted with another. Among peers, it prefers to keep one below dir.
func (g peerGroups) originals(mounts []placedMount, dir string) (kept []placedMount) {
	for _, m := range mounts {
		if !slices.ContainsFunc(kept, func(k placedMount) bool {
			return g.goesWith(m, k) && (!g.goesWith(k, m) || procdir.Within(k.Mountpoint, dir) || !procdir.Within(m.Mountpoint, dir))
		}) {
			kept = append(slices.DeleteFunc(kept, func(k placedMount) bool { return g.goesWith(k, m) }), m)
		}
	}
	return kept
}
