package holders

import (
	"cmp"
	"os"
	"path/filepath"
	"slices"
	"sync/atomic"

	"github.com/nodesleuth/nodesleuth/probes/facts"
	"github.com/nodesleuth/nodesleuth/probes/internal/procdir"
	"github.com/nodesleuth/nodesleuth/probes/internal/storage/blockdev"
)

// maxHolders bounds what is kept for one target.
const maxHolders = 100

type scanner struct {
	hostRoot string
	kernel   blockdev.Reader
	// readingMaps is set while a goroutine reads mappings, which may outlast its scan.
	readingMaps atomic.Bool
}

// search is the state of one scan.
type search struct {
	sysDir  string
	targets []*target
	// byMountID has the targets that any user of a mount holds. Mount IDs are unique across namespaces.
	byMountID map[int][]*target
	partial   bool
}

// target is a HoldTarget, with what has been found of it so far.
type target struct {
	facts.HoldTarget
	// mount is the kubelet's. It is nil if the path is not mounted.
	mount   *procdir.Mount
	node    deviceNode
	holders []facts.Holder
}

// kubeletView locates the targets' paths: they are in the mount namespace of the process at proc, below dir.
type kubeletView struct{ proc, dir string }

func (s *scanner) scan(view kubeletView, wanted []facts.HoldTarget) map[facts.HoldTarget]facts.HolderScan {
	kubelet := procdir.Dir(view.proc)
	table, err := kubelet.Mounts()
	search := &search{sysDir: filepath.Join(s.hostRoot, "sys"), byMountID: map[int][]*target{}, partial: err != nil}
	for _, each := range wanted {
		t := &target{HoldTarget: each}
		if m := table.Under(t.Path); m != nil && m.Mountpoint == t.Path {
			t.mount = m
		}
		if t.Whole {
			t.node = findNode(search.sysDir, kubelet, t.Device)
		}
		search.targets = append(search.targets, t)
	}

	namespaces := search.listNamespaces(filepath.Join(s.hostRoot, "proc"))
	search.inMounts(namespaces, kubelet.Link("ns/mnt"), table, view.dir)
	for _, ns := range namespaces {
		for _, p := range ns.processes {
			search.inProcess(p, ns)
		}
	}
	search.inDevices(table, s.kernel)
	s.inMappings(search, namespaces, search.mappedBy)

	scans := map[facts.HoldTarget]facts.HolderScan{}
	for _, t := range search.targets {
		slices.SortFunc(t.holders, func(a, b facts.Holder) int {
			return cmp.Or(cmp.Compare(a.Hold, b.Hold), cmp.Compare(a.Process.PID, b.Process.PID), cmp.Compare(a.Name, b.Name))
		})
		scans[t.HoldTarget] = facts.HolderScan{Holders: t.holders, Partial: search.partial}
	}
	return scans
}

func (t *target) add(holder facts.Holder) {
	if len(t.holders) < maxHolders {
		t.holders = append(t.holders, holder)
	}
}

// heldBy adds a process as a holder. Of several holds by one process, it keeps the first in the order of facts.Hold.
func heldBy(p process, hold facts.Hold, targets ...*target) {
	for _, t := range targets {
		if i := slices.IndexFunc(t.holders, func(h facts.Holder) bool { return h.Process.PID == p.pid }); i >= 0 {
			t.holders[i].Hold = min(t.holders[i].Hold, hold)
		} else if holder, alive := p.identify(hold); alive {
			t.add(holder)
		}
	}
}

// noteRefusal marks the scan as partial if permission was denied. Any other error comes from a process that has exited.
func (s *search) noteRefusal(err error) {
	s.partial = s.partial || os.IsPermission(err)
}
