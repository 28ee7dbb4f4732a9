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
	// maxLag is the longest believable time from a line's writing to its receipt. Beyond it, the two clocks are unrelated.
	maxLag = time.Minute
	// shortPause is longer than journald takes between two lines of one write, unless it is preempted.
	shortPause = 2 * time.Millisecond
	// restartPause is shorter than a kubelet takes to restart.
	restartPause = 100 * time.Millisecond
	// maxHonestLines bounds a message that is not padding, which would give a guess at the time longer to come true.
	maxHonestLines = 100
	maxExposed     = 1024
)

// gatekeeper tells the kubelet's headers from those in a pod's text, which printf messages echo with its newlines.
//
// Nothing marks where a write ended, and a pod can learn the pid. But its text was fixed before
// the kubelet came to log it, so it must guess that moment, and it gets one guess.
type gatekeeper struct {
	// The last header that was believed, and its line.
	pid               string
	written, received time.Time
	line              string

	// Of the lines since: when the last came, how many there are, and whether one was an imitation.
	latest   time.Time
	lines    int
	imitated bool

	// exposed holds wrong guesses. The kubelet retries on a known schedule, so one could be aimed at a later echo.
	exposed *simplelru.LRU[origin, struct{}]
}

func newGatekeeper() *gatekeeper {
	exposed, _ := simplelru.NewLRU[origin, struct{}](maxExposed, nil) // Fails only for a size below 1.
	return &gatekeeper{exposed: exposed}
}

// startsMessage must see every line, in order.
func (g *gatekeeper) startsMessage(at time.Time, line string) bool {
	head, isHeader := readHeader(line)
	var written time.Time
	if isHeader {
		written = head.written(at)
	}
	starts := isHeader && g.believes(at, head, written)
	switch {
	case starts:
		*g = gatekeeper{pid: head.pid, written: written, received: at, line: line, exposed: g.exposed}
	case isHeader && !g.imitated:
		head.pid = strings.Clone(head.pid)
		g.exposed.Add(head, struct{}{})
		g.imitated = true
		fallthrough
	default:
		g.lines++
	}
	g.latest = at
	return starts
}

func (g *gatekeeper) believes(at time.Time, head origin, written time.Time) bool {
	if _, exposed := g.exposed.Get(head); exposed {
		return false
	}
	pause := at.Sub(g.latest).Abs()
	return g.line == "" || (pause > maxLineGap && !g.imitated) || g.fits(at, head, written, pause) || (g.lines == 0 && isClosed(g.line))
}

func (g *gatekeeper) fits(at time.Time, head origin, written time.Time, pause time.Duration) bool {
	lag := g.received.Sub(g.written)
	if lag < -maxLag || lag > maxLag { // As in a saved log, fed in with made-up times.
		return pause >= restartPause || (head.pid == g.pid && !g.imitated)
	}
	if written.After(at.Add(jitter + max(0, -lag))) {
		return false
	}
	switch {
	case head.pid != g.pid:
		return pause >= restartPause && written.After(g.latest)
	case g.imitated || g.lines > maxHonestLines:
		return pause >= shortPause && written.After(g.latest)
	default:
		// The longer lines wait to be received, the longer they may have waited to be written.
		return written.After(g.written.Add(-jitter - max(0, lag)))
	}
}

// isClosed reports whether a line is a whole message with no place for a raw newline: JSON, or
// a structured message whose every value is quoted or a number. A pod can close a quote or a
// bracket in any other kind of message, so their balance proves nothing.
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
