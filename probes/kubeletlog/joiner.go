package kubeletlog

import (
	"strings"
	"time"
)

const (
	// maxMessage bounds a rejoined message. What lies beyond is dropped.
	maxMessage = 64 << 10
	// maxLineGap is how much later than its header a continuation may be stamped.
	maxLineGap = 2 * time.Second
	// burst is longer than journald takes over one write, and shorter than a kubelet takes to restart.
	burst = 100 * time.Millisecond
)

// Joiner rejoins the messages that journald split at their newlines: only the
// first line of each has a klog header. It is not safe for concurrent use.
type Joiner struct {
	emit func(at time.Time, message string)

	at            time.Time
	first, writer string
	rest          []byte
	// imitated says that the message in hand has a line that only looks like a header.
	imitated bool
}

// NewJoiner returns a Joiner that passes each whole message to emit.
func NewJoiner(emit func(at time.Time, message string)) *Joiner {
	return &Joiner{emit: emit}
}

// Add takes the next line. One that neither starts nor continues a message is ignored.
func (j *Joiner) Add(at time.Time, line string) {
	if writer, ok := writerOf(line); ok {
		// The kubelet echoes a pod's text, newlines and all. A pod does not know
		// the kubelet's pid, and gets one guess at it.
		j.imitated = j.first != "" && at.Sub(j.at).Abs() <= burst && (j.imitated || writer != j.writer)
		if !j.imitated {
			j.Flush()
			j.at, j.first, j.writer = at, line[:min(len(line), maxMessage)], writer
			return
		}
	}
	room := maxMessage - len(j.first) - len(j.rest) - 1
	if j.first != "" && room > 0 && at.Sub(j.at) <= maxLineGap {
		j.rest = append(append(j.rest, '\n'), line[:min(len(line), room)]...)
	}
}

// Flush emits the message in hand. Call it when the log has gone quiet.
func (j *Joiner) Flush() {
	if j.first != "" {
		j.emit(j.at, j.first+string(j.rest))
	}
	j.first, j.rest, j.imitated = "", j.rest[:0], false
}

// writerOf gives the pid in a line's header. A JSON line has none.
func writerOf(line string) (pid string, startsMessage bool) {
	if _, isText := cutHeader(line); !isText {
		return "", isJSON(line)
	}
	pid, _, _ = strings.Cut(strings.TrimLeft(line[1+len(headerShape):], " "), " ")
	return pid, true
}
