package threads

import (
	"os"
	"strings"
	"sync"
	"time"

	"github.com/nodesleuth/nodesleuth/probes/internal/procdir"
)

const (
	lockedAfter = 200 * time.Millisecond
	maxLocked   = 8
)

// Guard puts a time limit on the reads of /proc that take a lock of the target process, which a hung process may hold.
// The kernel ends such a read when the agent exits. The zero value is ready for use.
type Guard struct {
	mu sync.Mutex
	// reading has the directories of the processes that have a read under way.
	reading map[string]bool
}

// read returns "" if the time is up. It starts no second read of a process until the first has ended.
func (g *Guard) read(dir procdir.Dir, read func() string) string {
	process, _, _ := strings.Cut(string(dir), "/task/")
	if !g.begin(process) {
		return ""
	}
	result := make(chan string, 1)
	go func() {
		text := read()
		g.mu.Lock()
		delete(g.reading, process)
		g.mu.Unlock()
		result <- text
	}()
	select {
	case text := <-result:
		return text
	case <-time.After(lockedAfter):
		return ""
	}
}

func (g *Guard) begin(process string) bool {
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.reading[process] || len(g.reading) >= maxLocked {
		return false
	}
	if g.reading == nil {
		g.reading = map[string]bool{}
	}
	g.reading[process] = true
	return true
}

// Text is procdir.Dir.Text, and empty if the time is up.
func (g *Guard) Text(dir procdir.Dir, name string) string {
	return g.read(dir, func() string { return dir.Text(name) })
}

// pathAt returns the string that a system call was given.
func (g *Guard) pathAt(t Thread, address uint64) string {
	return g.read(t.Dir, func() string {
		memory, err := os.Open(t.Path("mem"))
		if err != nil {
			return ""
		}
		defer func() { _ = memory.Close() }()
		buffer := make([]byte, 512)
		n, _ := memory.ReadAt(buffer, int64(address)) // It is short at the end of a mapping.
		path, _, _ := strings.Cut(string(buffer[:n]), "\x00")
		return path
	})
}
