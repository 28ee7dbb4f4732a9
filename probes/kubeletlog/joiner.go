package kubeletlog

import "time"

const (
	// maxMessage bounds a rejoined message. What lies beyond is dropped.
	maxMessage = 64 << 10
	// maxLineGap is how much later than its header a continuation may be stamped.
	maxLineGap = 2 * time.Second
)

// Joiner rejoins the messages that journald split at their newlines: only the
// first line of each has a klog header. It is not safe for concurrent use.
type Joiner struct {
	emit func(at time.Time, message string)

	at    time.Time
	first string
	rest  []byte
}

// NewJoiner returns a Joiner that passes each whole message to emit.
func NewJoiner(emit func(at time.Time, message string)) *Joiner {
	return &Joiner{emit: emit}
}

// Add takes the next line. One that neither starts nor continues a message is ignored.
func (j *Joiner) Add(at time.Time, line string) {
	if _, isText := cutHeader(line); isText || isJSON(line) {
		j.Flush()
		j.at, j.first = at, line[:min(len(line), maxMessage)]
		return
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
	j.first, j.rest = "", j.rest[:0]
}
