package holders

import (
	"bufio"
	"os"
	"strings"
	"time"

	"github.com/nodesleuth/nodesleuth/probes/facts"
	"github.com/nodesleuth/nodesleuth/probes/internal/procdir"
)

const mappingsTimeout = 2 * time.Second

type mapping struct {
	process process
	targets []*target
}

// inMappings is the only step that can block. It needs a process's memory lock, which a page fault on a hung mount may hold.
// So it reads in a goroutine, of which there is at most one. The wait is killable, and does not delay the agent's exit.
func (s *scanner) inMappings(search *search, namespaces []*namespace, mappedBy func(process, procdir.Mounts) []*target) {
	if !s.readingMaps.CompareAndSwap(false, true) {
		search.partial = true
		return
	}
	found, abandoned := make(chan mapping), make(chan struct{})
	defer close(abandoned)
	go func() {
		defer close(found)
		defer s.readingMaps.Store(false)
		for _, ns := range namespaces {
			for _, p := range ns.processes {
				select {
				case found <- mapping{p, mappedBy(p, ns.table)}:
				case <-abandoned:
					return
				}
			}
		}
	}()
	for {
		select {
		case m, more := <-found:
			if !more {
				return
			}
			heldBy(m.process, facts.MappedFile, m.targets...)
		case <-time.After(mappingsTimeout):
			search.partial = true
			return
		}
	}
}

func (s *search) mappedBy(p process, table procdir.Mounts) (targets []*target) {
	if len(table) == 0 {
		return nil
	}
	var previous string
	for line := range p.mappings {
		if _, path, ok := strings.Cut(line, " /"); ok && path != previous {
			previous, targets = path, append(targets, s.heldThrough(table, "/"+path)...)
		}
	}
	return targets
}

// mappings yields the lines of the file maps. procfs would hold all of them in memory, and a tenant chooses how many there are.
func (p process) mappings(yield func(line string) bool) {
	file, err := os.Open(p.Path("maps"))
	if err != nil {
		return // A refusal was already noted for the process's namespace.
	}
	defer func() { _ = file.Close() }()
	for lines := bufio.NewScanner(file); lines.Scan(); {
		if !yield(lines.Text()) {
			return
		}
	}
}
