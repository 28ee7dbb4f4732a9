package kubeletlog

import "time"

const (
	// maxMessage bounds a rejoined message. What lies beyond is dropped.
	maxMessage = 64 << 10
	// maxLineGap is how much later than the line before it a continuation may be stamped.
	maxLineGap = 2 * time.Second
)

// Joiner rejoins the messages that were split at their newlines: only the
// first line of each has a klog header. It is not safe for concurrent use.
type Joiner struct {
	// Layout may be set before the first line.
	Layout Layout

	emit func(at time.Time, message string)
	gate *gatekeeper

	at time.Time
	// Most messages are one line, which is not copied.
	first string
	rest  []byte
}

// NewJoiner returns a Joiner that passes each whole message to emit.
func NewJoiner(emit func(at time.Time, message string)) *Joiner {
	return &Joiner{emit: emit, gate: newGatekeeper()}
}

// Add takes the next line, and the time at which it was received.
// One that neither starts nor continues a message of the kubelet's is ignored.
func (j *Joiner) Add(at time.Time, line string) {
	part, ok := j.Layout.pieceOf(line)
	switch {
	case !ok:
	case part.resumesLine:
		j.extend(at, "", part.text)
	case j.gate.startsMessage(at, part.text):
		j.Flush()
		j.at, j.first = at, part.text[:min(len(part.text), maxMessage)]
		// Talos holds lines back before it writes them out. A JSON line's own time needs no guess at a zone.
		if lag := at.Sub(j.gate.written); isJSON(part.text) && lag > 0 && lag < maxLag {
			j.at = j.gate.written
		}
	case !j.gate.imitated: // What follows an imitation is the pod's text, or a message that cannot be told from it.
		j.extend(at, "\n", part.text)
	}
}

func (j *Joiner) extend(at time.Time, separator, text string) {
	room := maxMessage - len(j.first) - len(j.rest) - len(separator)
	if j.first != "" && room > 0 && at.Sub(j.gate.received) <= maxLineGap {
		j.rest = append(append(j.rest, separator...), text[:min(len(text), room)]...)
	}
}

// Flush emits the message in hand. Call it when the log has gone quiet.
func (j *Joiner) Flush() {
	if j.first != "" {
		if message := j.first + string(j.rest); j.Layout != Shared || !isNeighbours(message) {
			j.emit(j.at, message)
		}
	}
	j.first, j.rest = "", j.rest[:0]
}
