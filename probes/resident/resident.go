// Package resident lets a process that will rest for long give back the memory that it used to start, or to read a backlog.
package resident

import (
	"fmt"
	"os"
	"runtime/debug"
	"strings"
)

// Release returns the heap's free pages to the kernel, and unmaps the pages of the program's own file and of journal files.
// Those stay in the page cache until the kernel needs the room, and are mapped again when they are used.
func Release() {
	program, _ := os.Executable()
	smaps, _ := os.ReadFile("/proc/self/smaps") // If this fails, the pages merely stay.
	spans := unchanged(string(smaps), func(path string) bool { return path == program || strings.Contains(path, ".journal") })
	debug.FreeOSMemory()
	for _, s := range spans {
		unmap(s)
	}
}

// A Burst lets the heap grow further between collections, while a process makes garbage quickly. The zero value is off.
type Burst struct {
	on    bool
	usual int
}

// burstPercent is the GOGC of a burst.
const burstPercent = 200

// Set begins or ends the burst.
func (b *Burst) Set(on bool) {
	switch {
	case on && !b.on:
		b.usual = debug.SetGCPercent(burstPercent)
	case !on && b.on:
		debug.SetGCPercent(b.usual)
	}
	b.on = on
}

type span struct{ start, end uintptr }

// unchanged returns the read-only mappings of some files, less those with a page that differs from the file, as after a relocation.
func unchanged(smaps string, isWanted func(path string) bool) (spans []span) {
	var current span
	for line := range strings.Lines(smaps) {
		switch fields := strings.Fields(line); {
		case len(fields) >= 5 && !strings.HasSuffix(fields[0], ":"):
			_, err := fmt.Sscanf(fields[0], "%x-%x", &current.start, &current.end)
			if path := strings.Join(fields[5:], " "); err != nil || strings.Contains(fields[1], "w") || !strings.HasPrefix(path, "/") || !isWanted(path) {
				current = span{}
			}
		case len(fields) > 1 && fields[0] == "Anonymous:" && fields[1] == "0" && current != span{}:
			spans = append(spans, current)
		}
	}
	return spans
}
