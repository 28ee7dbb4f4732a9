package holders

import (
	"bufio"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/nodesleuth/nodesleuth/probes/facts"
)

const mappingsTimeout = 2 * time.Second

type mapping struct {
	process  process
	quarries []*quarry
}

// inMappings is the one step that can wait: for a process's memory lock, which a
// page fault on a hung mount may hold. So it runs apart, and only one at a time.
// The wait is killable, and does not hold up the agent's exit.
func (s *scanner) inMappings(search *search, namespaces []*namespace, mappedBy func(process, mountTable) []*quarry) {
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
			heldBy(m.process, facts.MappedFile, m.quarries...)
		case <-time.After(mappingsTimeout):
			search.partial = true
			return
		}
	}
}

func (s *search) mappedBy(p process, table mountTable) (quarries []*quarry) {
	if len(table) == 0 {
		return nil
	}
	file, err := os.Open(filepath.Join(p.dir, "maps"))
	if err != nil {
		return nil
	}
	defer func() { _ = file.Close() }()
	var previous string
	for lines := bufio.NewScanner(file); lines.Scan(); {
		if _, path, ok := strings.Cut(lines.Text(), " /"); ok && path != previous {
			previous, quarries = path, append(quarries, s.heldThrough(table, "/"+path)...)
		}
	}
	return quarries
}
