package kubeletlog

import (
	"strconv"
	"strings"
	"time"

	"github.com/hashicorp/golang-lru/v2/simplelru"
)

const (
	// jitter is how far threads that log side by side, and journald, may disagree about the order of events.
	jitter = 50 * time.Millisecond
	// maxLag is the longest believable delay from writing a line to receiving it. A longer one means that the clocks are unrelated.
	maxLag = time.Minute
	// shortPause is longer than journald takes between two lines of one write, unless it is preempted.
	shortPause = 2 * time.Millisecond
	// restartPause is shorter than a kubelet takes to restart.
	restartPause = 100 * time.Millisecond
	// maxRealLines is more lines than a real message needs. A pod could pad its text with more, to delay a forged header until
	// its time is plausible.
	maxRealLines = 100
	maxForgeries = 1024
)

// headerFilter tells the kubelet's headers from forged ones. The kubelet echoes a pod's text with its
// newlines, so a pod can put a header of its own at the start of a line.
//
// The log does not show where a write ended, and a pod can learn the kubelet's pid. But the pod's text is
// fixed before the kubelet logs it, so the pod must guess that moment. It gets one guess for each message.
type headerFilter struct {
	// These describe the last header that was accepted.
	pid               string
	written, received time.Time
	line              string

	// These describe the lines after that header: when the last came, how many there are, and whether one was forged.
	latest time.Time
	lines  int
	forged bool

	// forgeries holds the forged headers seen so far. The kubelet retries on a known schedule, so a wrong guess could fit a later echo.
	forgeries *simplelru.LRU[origin, struct{}]
	reader    *headerReader
}

func newHeaderFilter() *headerFilter {
	forgeries, _ := simplelru.NewLRU[origin, struct{}](maxForgeries, nil) // Fails only for a size below 1.
	return &headerFilter{forgeries: forgeries, reader: new(headerReader)}
}

// startsMessage reports whether the line has a real header. It must be called for every line, in order.
func (f *headerFilter) startsMessage(at time.Time, line string) bool {
	// A new kubelet writes these before its first header. They must not hide the pause that shows the restart.
	if strings.HasPrefix(line, "Flag --") && at.Sub(f.latest) >= restartPause {
		return false
	}
	head, isHeader := f.reader.read(line)
	var written time.Time
	if isHeader {
		written = head.written(at)
	}
	starts := isHeader && f.accepts(at, head, written)
	switch {
	case starts:
		*f = headerFilter{pid: head.pid, written: written, received: at, line: line, forgeries: f.forgeries, reader: f.reader}
	case isHeader && !f.forged:
		head.pid = strings.Clone(head.pid)
		f.forgeries.Add(head, struct{}{})
		f.forged = true
		fallthrough
	default:
		f.lines++
	}
	f.latest = at
	return starts
}

func (f *headerFilter) accepts(at time.Time, head origin, written time.Time) bool {
	if f.forgeries.Len() > 0 {
		if _, seen := f.forgeries.Get(head); seen {
			return false
		}
	}
	pause := at.Sub(f.latest).Abs()
	return f.line == "" || (pause > maxLineGap && !f.forged) || f.isPlausible(at, head, written, pause) || (f.lines == 0 && isClosed(f.line))
}

func (f *headerFilter) isPlausible(at time.Time, head origin, written time.Time, pause time.Duration) bool {
	lag := f.received.Sub(f.written)
	if lag < -maxLag || lag > maxLag { // The two clocks cannot be compared.
		return pause >= restartPause || (head.pid == f.pid && !f.forged)
	}
	if written.After(at.Add(jitter + max(0, -lag))) {
		return false
	}
	switch {
	case head.pid != f.pid:
		return pause >= restartPause && written.After(f.latest)
	case f.forged || f.lines > maxRealLines:
		return pause >= shortPause && written.After(f.latest)
	default:
		// Lines that are slow to be received may also have been slow to be written.
		return written.After(f.written.Add(-jitter - max(0, lag)))
	}
}

// isClosed reports whether a line is a complete message that cannot contain a raw newline. That holds for
// JSON, and for a structured message whose values are all quoted or numbers. In any other message a pod
// can close a quote or a bracket itself, so balanced ones prove nothing.
func isClosed(line string) bool {
	if isJSON(line) {
		return true
	}
	rest, _ := cutHeader(line)
	for {
		value, err := strconv.QuotedPrefix(rest)
		if err != nil || value[0] != '"' {
			value, _, _ = strings.Cut(rest, " ")
			if _, err := strconv.Atoi(value); err != nil || strings.HasSuffix(line[:len(line)-len(rest)], "] ") {
				return false
			}
		}
		if rest = rest[len(value):]; rest == "" {
			return true
		}
		key, next, ok := strings.Cut(rest, "=")
		if !ok || strings.LastIndexByte(key, ' ') != 0 {
			return false
		}
		rest = next
	}
}
