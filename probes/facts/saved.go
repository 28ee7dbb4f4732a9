package facts

import "time"

// SavedLog is what saved or pasted logs say of one node.
type SavedLog struct {
	// Node is empty if the lines do not name it. Input, the name of the file, then distinguishes the node from others.
	Node, Input string
	// Kubelet, Runtime and Kernel cover every message of each, harmless or not. Events count as the kubelet's.
	Kubelet, Runtime, Kernel Span
	// LeastMinor is the oldest minor version of Kubernetes that can have written the kubelet's messages, or 0.
	LeastMinor int
	// Runs are in the order of their first lines.
	Runs []Run
}

// Around returns the messages among which a run would have been repeated. A runtime can be silent for hours, so the kubelet's count for it too.
func (l SavedLog) Around(run Run) Span {
	span := l.Kubelet
	if run.Signal.Runtime != "" {
		span.Add(l.Runtime)
	}
	return span
}

// Span is a number of lines and their times. A line without a date has the zero time plus its uptime, if it gave one. See IsDated.
type Span struct {
	First, Last time.Time
	Count       int
}

// A time before firstDate is an uptime. Only a damaged line has one after lastDate.
var firstDate, lastDate = time.Unix(0, 0), time.Unix(1<<34, 0)

// IsDated reports whether a saved line's time is a date.
func IsDated(t time.Time) bool { return t.After(firstDate) && t.Before(lastDate) }

// Length is the time from the first line to the last.
func (s Span) Length() time.Duration {
	if IsDated(s.First) != IsDated(s.Last) {
		return 0
	}
	return s.Last.Sub(s.First)
}

// Add extends the span with more lines, from any time. It prefers dates to uptimes.
func (s *Span) Add(more Span) {
	switch {
	case more.Count == 0:
	case s.Count == 0, s.Last.Before(more.Last) && IsDated(more.Last) && !IsDated(s.Last):
		s.First, s.Last = more.First, more.Last
	case more.Last.After(s.Last):
		s.Last = more.Last
		fallthrough
	default:
		if more.First.Before(s.First) && IsDated(more.First) == IsDated(s.First) {
			s.First = more.First
		}
	}
	s.Count += more.Count
}

// Run is one error, repeated without a long silence. It is the kubelet's, the runtime's or the kernel's.
type Run struct {
	Span
	// Signal is that of the first line. For the kernel's lines, only its Error is set.
	Signal Signal
	Kernel KernelSignal
	// Backoff is the longest wait before a retry that the lines give. It doubles from 500 ms, so the operation has failed for about as long.
	Backoff time.Duration
	// AtStart says that it began as the kubelet started.
	AtStart bool
	// Ended says that a later line shows the recovery, at EndedAt.
	Ended   bool
	EndedAt time.Time
	// Unlisted counts the lines of smaller runs with the same kind and cause, which were dropped for lack of room.
	Unlisted Span
}
