package kubeletlog

import "time"

const (
	// maxMessage bounds a rejoined message. What lies beyond is dropped.
	maxMessage = 64 << 10
	// maxLineGap is the longest delay between two lines of one message.
	maxLineGap = 2 * time.Second
)

// Joiner rejoins the messages that were split at their newlines: only the
// first line of each has a klog header. It is not safe for concurrent use.
type Joiner struct {
	// Layout may be set before the first line.
	Layout Layout

	emit    func(at time.Time, message string)
	headers *headerFilter

	// at is the message's time, and received is when its first line came.
	at, received time.Time
	// first is the message's first line and rest its others. Most messages have one line, which is then not copied.
	first string
	rest  []byte
}

// NewJoiner returns a Joiner that passes each whole message to emit.
func NewJoiner(emit func(at time.Time, message string)) *Joiner {
	return &Joiner{emit: emit, headers: newHeaderFilter()}
}

// Add takes the next line and the time at which it was received.
// It ignores a line that neither starts nor continues a message of the kubelet's.
func (j *Joiner) Add(at time.Time, line string) {
	part, ok := j.Layout.pieceOf(line)
	switch {
	case !ok:
	case part.resumesLine:
		j.extend(at, "", part.text)
	case j.headers.startsMessage(at, part.text):
		j.start(at, part.text)
		// Talos buffers lines before it writes them. A JSON line's own time has a zone, so it is the better one.
		if lag := at.Sub(j.headers.written); isJSON(part.text) && lag > 0 && lag < maxLag {
			j.at = j.headers.written
		}
	case j.headers.forged: // The lines after a forged header are dropped, since they may be the pod's text.
	case (j.first == "" || at.Sub(j.received) > maxLineGap) && isLastWords(part.text):
		j.start(at, part.text)
	default:
		j.extend(at, "\n", part.text)
	}
}

func (j *Joiner) start(at time.Time, line string) {
	j.Flush()
	j.at, j.received, j.first = at, at, line[:min(len(line), maxMessage)]
}

func (j *Joiner) extend(at time.Time, separator, text string) {
	room := maxMessage - len(j.first) - len(j.rest) - len(separator)
	if j.first != "" && room > 0 && at.Sub(j.received) <= maxLineGap {
		j.rest = append(append(j.rest, separator...), text[:min(len(text), room)]...)
	}
}

// Flush emits the pending message. Call it when the log has gone quiet.
func (j *Joiner) Flush() {
	if j.first != "" {
		if message := j.first + string(j.rest); j.Layout != Shared || !isFromOtherComponent(message) {
			j.emit(j.at, message)
		}
	}
	j.first, j.rest = "", j.rest[:0]
}
