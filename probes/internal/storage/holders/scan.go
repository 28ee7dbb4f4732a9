package holders

import (
	"cmp"
	"os"
	"path/filepath"
	"slices"
	"sync/atomic"

	"github.com/nodesleuth/nodesleuth/probes/facts"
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
	sysDir   string
	quarries []*quarry
	// byMountID gives the quarries that are held by whatever uses a mount. IDs are unique across namespaces.
	byMountID map[int][]*quarry
	partial   bool
}

// quarry is a target, and what has been found of it.
type quarry struct {
	facts.HoldTarget
	// mount is the kubelet's. It is nil if the path is not mounted.
	mount   *mount
	node    deviceNode
	holders []facts.Holder
}

// kubeletView is where the targets' paths are: in the mount namespace of the process at proc, and below dir.
type kubeletView struct{ proc, dir string }

func (s *scanner) scan(view kubeletView, targets []facts.HoldTarget) map[facts.HoldTarget]facts.HolderScan {
	kubelet := process{dir: view.proc}
	table, err := kubelet.mounts()
	search := &search{sysDir: filepath.Join(s.hostRoot, "sys"), byMountID: map[int][]*quarry{}, partial: err != nil}
	for _, target := range targets {
		q := &quarry{HoldTarget: target, mount: table.at(target.Path)}
		if target.Whole {
			q.node = findNode(search.sysDir, kubelet, target.Device)
		}
		search.quarries = append(search.quarries, q)
	}

	namespaces := search.listNamespaces(filepath.Join(s.hostRoot, "proc"))
	search.inMounts(namespaces, kubelet.link("ns/mnt"), table, view.dir)
	for _, ns := range namespaces {
		for _, p := range ns.processes {
			search.inProcess(p, ns)
		}
	}
	search.inDevices(table, s.kernel)
	s.inMappings(search, namespaces, search.mappedBy)

	scans := map[facts.HoldTarget]facts.HolderScan{}
	for _, q := range search.quarries {
		slices.SortFunc(q.holders, func(a, b facts.Holder) int {
			return cmp.Or(cmp.Compare(a.Hold, b.Hold), cmp.Compare(a.Process.PID, b.Process.PID), cmp.Compare(a.Name, b.Name))
		})
		scans[q.HoldTarget] = facts.HolderScan{Holders: q.holders, Partial: search.partial}
	}
	return scans
}

func (q *quarry) add(holder facts.Holder) {
	if len(q.holders) < maxHolders {
		q.holders = append(q.holders, holder)
	}
}

// heldBy keeps only the most telling hold of each process.
func heldBy(p process, hold facts.Hold, quarries ...*quarry) {
	for _, q := range quarries {
		if i := slices.IndexFunc(q.holders, func(h facts.Holder) bool { return h.Process.PID == p.pid }); i >= 0 {
			q.holders[i].Hold = min(q.holders[i].Hold, hold)
		} else if holder, alive := p.identify(hold); alive {
			q.add(holder)
		}
	}
}

// note records a refusal. Any other error is from a process that has exited.
func (s *search) note(err error) {
	s.partial = s.partial || os.IsPermission(err)
}

// eachName lists a directory without a call on any of its entries.
func eachName(path string, do func(name string)) error {
	dir, err := os.Open(path)
	if err != nil {
		return err
	}
	defer func() { _ = dir.Close() }()
	for {
		names, _ := dir.Readdirnames(512) // An error ends the list, as its end does.
		if len(names) == 0 {
			return nil
		}
		for _, name := range names {
			do(name)
		}
	}
}
