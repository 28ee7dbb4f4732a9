package threads

import (
	"strconv"
	"strings"
	"time"

	"github.com/nodesleuth/nodesleuth/probes/internal/procdir"
)

// Tick is the unit of a start time in /proc, on every architecture that runs Kubernetes.
const Tick = 10 * time.Millisecond

// Stat is part of /proc/PID/stat. Its Name is not fit to quote.
type Stat struct {
	Name   string
	Parent int
	// Start is in ticks from the boot.
	Start uint64
}

// Stat reports false if the process has ended or the time is up. procfs cannot be used, since its read has no time limit.
func (g *Guard) Stat(process procdir.Dir) (stat Stat, ok bool) {
	// The fields are counted from the end of the name, which may have spaces and brackets.
	const parentField, startField = 1, 19
	text := g.Text(process, "stat")
	open, end := strings.IndexByte(text, '('), strings.LastIndexByte(text, ')')
	fields := strings.Fields(text[end+1:])
	if open < 0 || end < open || len(fields) <= startField {
		return stat, false
	}
	stat.Name = text[open+1 : end]
	stat.Parent, _ = strconv.Atoi(fields[parentField])
	stat.Start, _ = strconv.ParseUint(fields[startField], 10, 64)
	return stat, true
}
