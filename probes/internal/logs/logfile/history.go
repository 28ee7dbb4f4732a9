package logfile

import (
	"io"
	"slices"
	"time"

	"github.com/nodesleuth/nodesleuth/probes/internal/logs/kubeletlog"
)

const (
	// maxHistoryBytes and maxHistoryLines bound how much of the existing log is read at the start.
	maxHistoryBytes = 8 << 20
	maxHistoryLines = 50_000
	// maxWriteLag is how long after its own time a file's last line may have been written.
	maxWriteLag = time.Minute
)

// history holds the latest lines of a log, within the bounds.
type history struct {
	lines []string
	size  int
}

func (h *history) add(line string) {
	h.lines, h.size = append(h.lines, line), h.size+len(line)
	for h.size > maxHistoryBytes || len(h.lines) > maxHistoryLines {
		h.size -= len(h.lines[0])
		h.lines[0], h.lines = "", h.lines[1:]
	}
}

// readHistory delivers the lines since Config.Since, from the last rotated file and from the open one.
func (t *Tailer) readHistory(path string) error {
	info, err := t.file.Stat()
	if err != nil {
		return err
	}
	var past history
	written := info.ModTime()
	t.position.offset = max(0, info.Size()-maxHistoryBytes)
	if before, ok := lastRotated(path); ok && t.position.offset == 0 && before.written.After(t.config.Since) {
		before.from(0, func(content io.Reader) {
			var position cursor
			_ = position.read(content, past.add) // A damaged file still gives its first lines.
		})
		if info.Size() == 0 {
			written = before.written
		}
	}
	midLine := t.position.offset > 0
	if _, err := t.position.readTo(t.file, info.Size(), func(line string) {
		if !midLine {
			past.add(line)
		}
		midLine = false
	}); err != nil {
		return err
	}
	replay(past.lines, t.config.Since, written, t.deliver)
	return nil
}

// replay delivers the lines from since on. Each gets its own time, or else that of the line before it.
func replay(lines []string, since, written time.Time, deliver func(time.Time, string)) {
	times := ownTimes(lines, written)
	first := len(lines)
	for i, own := range slices.Backward(times) {
		if own.IsZero() {
			continue
		}
		if own.Before(since) {
			break
		}
		first = i
	}
	var at time.Time
	for i := first; i < len(lines); i++ {
		if times[i].After(at) {
			at = times[i]
		}
		deliver(at, lines[i])
	}
}

// ownTimes returns the time in each line's header, or zero where it cannot be trusted. A pod's text can hold
// a header, but the kubelet repeats that text at each retry, and real headers seldom share a microsecond.
func ownTimes(lines []string, written time.Time) []time.Time {
	zone := zoneOf(lines, written)
	times := make([]time.Time, len(lines))
	seen := map[int64]int{}
	for i, line := range lines {
		if clock, ok := kubeletlog.ClockOf(line); ok {
			times[i] = clock.In(zone, written)
			seen[times[i].UnixMicro()]++
		}
	}
	for i, own := range times {
		// A file's time is only as fine as the kernel's tick.
		if seen[own.UnixMicro()] > 1 || own.After(written.Add(time.Second)) {
			times[i] = time.Time{}
		}
	}
	return times
}

// zoneOf derives the writer's zone from its last line, which was written when the file last changed.
// It returns UTC if no line fits that time.
func zoneOf(lines []string, written time.Time) time.Duration {
	for _, line := range slices.Backward(lines) {
		if clock, ok := kubeletlog.ClockOf(line); ok {
			if zone := clock.Zone(written); written.Sub(clock.In(zone, written)).Abs() <= maxWriteLag {
				return zone
			}
		}
	}
	return 0
}
