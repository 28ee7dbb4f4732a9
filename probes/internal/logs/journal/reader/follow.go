//go:build linux && cgo

package reader

import (
	"errors"
	"fmt"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/coreos/go-systemd/v22/sdjournal"

	"github.com/nodesleuth/nodesleuth/probes/resident"
)

const (
	// Each batch wakes the parent, which costs as much as a hundred lines. A whole batch fits in the pipe.
	maxBatchEntries, maxBatchBytes = 4096, 768 << 10
	// settlePeriod lets journald finish writing a message of several lines.
	settlePeriod = 250 * time.Millisecond

	// After unmapAfter bytes, the pages that libsystemd has mapped are let go, and after unmapAtRest if the unit has been silent for IdlePeriod.
	// An entry takes about entrySize beside its message.
	unmapAfter, unmapAtRest, entrySize = 1 << 20, 128 << 10, 256

	lineBreak     = "_LINE_BREAK"
	unitPrefix    = sdjournal.SD_JOURNAL_FIELD_SYSTEMD_UNIT + "="
	journaldField = unitPrefix + JournaldUnit
)

// follower walks every entry and picks out the unit's. A match would be quicker, but with a match
// libsystemd skips the rest of a file at its first damaged entry. Without one it skips only the damage.
type follower struct {
	journal *sdjournal.Journal
	dir     string
	// unitField is the whole of "_SYSTEMD_UNIT=NAME".
	unitField string
	others    []string
	at        Position
	// replaying is true after a seek, while the next entries may be ones that were read before.
	// replayed counts the entries with the time at.Micros that have been skipped since.
	replaying bool
	replayed  int
	// hasCuts is true once journald has cut any line. Until then no entry is checked for a cut, which costs as much as reading it.
	hasCuts bool
	buffer  []byte
}

// read sends batches until something fails. It never returns nil.
func read(req Request, send func(Batch) error) error {
	runtime.LockOSThread() // A handle belongs to one thread for life.
	r, err := open(req)
	if err != nil {
		return err
	}
	var lastLine, checked time.Time
	var newest uint64
	var active lastEntry
	// mapped counts the bytes of the journal that were read since its pages were last unmapped. The first backlog always counts.
	mapped := unmapAfter
	for {
		b, err := r.next()
		if err != nil {
			return err
		}
		if b.Own > 0 {
			lastLine = time.Now()
		}
		b.Idle = b.CaughtUp && time.Since(lastLine) >= settlePeriod
		if err := send(b); err != nil {
			return err
		}
		mapped += b.Size + b.entries*entrySize
		if b.Idle && (mapped >= unmapAfter || (mapped >= unmapAtRest && time.Since(lastLine) >= IdlePeriod)) {
			mapped, r.buffer = 0, nil
			resident.Release()
		}
		switch {
		case !b.CaughtUp:
		case r.at.Micros < newest:
			return errors.New("the journal has entries that its reader no longer sees, as when its directory is replaced")
		case time.Since(checked) >= CheckGap:
			// A new handle shows the newest entry, which the next pass must reach.
			checked, newest = time.Now(), active.of(filepath.Join(r.dir, ActiveFile))
			err = r.wait(0)
		case b.Idle:
			newest, err = 0, r.wait(IdlePeriod)
		default:
			newest, err = 0, r.wait(settlePeriod)
		}
		if err != nil {
			return err
		}
	}
}

func (r *follower) wait(timeout time.Duration) error {
	if errno := -r.journal.Wait(timeout); errno > 0 && syscall.Errno(errno) != syscall.EINTR {
		return fmt.Errorf("cannot watch the journal; check the fs.inotify limits: %w", syscall.Errno(errno))
	}
	return nil
}

// next reads up to one batch, which is valid until the next call.
func (r *follower) next() (Batch, error) {
	b, before := Batch{encoded: r.buffer[:0]}, r.at
	defer func() { r.buffer = b.encoded }()
	for entries := 0; entries < maxBatchEntries && b.Size < maxBatchBytes; entries++ {
		moved, err := r.journal.Next()
		if err != nil {
			return Batch{}, Unreadable(err)
		}
		if moved == 0 {
			b.CaughtUp = true
			break
		}
		// An entry whose fields cannot be read is damaged, and is passed over.
		b.entries++
		micros, err := r.journal.GetRealtimeUsec()
		if err != nil || !r.advance(micros) {
			continue
		}
		var other string
		if unit, _ := r.journal.GetData(sdjournal.SD_JOURNAL_FIELD_SYSTEMD_UNIT); unit != r.unitField {
			if unit == journaldField {
				b.Suppressed += r.suppressed()
			}
			if other = strings.TrimPrefix(unit, unitPrefix); !slices.Contains(r.others, other) {
				continue
			}
		}
		if field, err := r.journal.GetData(sdjournal.SD_JOURNAL_FIELD_MESSAGE); err == nil {
			b.add(Line{Micros: micros, Text: field[len("MESSAGE="):], Other: other, Cut: r.hasCuts && r.isCut()})
		}
	}
	// journald stores a field's value before any entry that has it, so no cut in this batch is missed. The batch is then read again.
	if len(b.encoded) > 0 && !r.hasCuts && r.mayHaveCuts() {
		r.hasCuts, r.at = true, before
		return Batch{Summary: Summary{End: before}}, r.seek()
	}
	if r.at != before {
		r.at.Cursor, _ = r.journal.GetCursor() // Without a cursor, a seek goes by the time.
	}
	b.End = r.at
	return b, nil
}

// suppressed returns the count in journald's notice that it dropped the unit's lines. An old journald names the unit by its cgroup.
func (r *follower) suppressed() uint64 {
	var count uint64
	var unit string
	message, _ := r.journal.GetDataValue(sdjournal.SD_JOURNAL_FIELD_MESSAGE)
	if _, err := fmt.Sscanf(message, "Suppressed %d messages from %s", &count, &unit); err != nil || unitPrefix+filepath.Base(unit) != r.unitField {
		return 0
	}
	return count
}

func (r *follower) isCut() bool {
	why, _ := r.journal.GetDataValue(lineBreak) // A Line that ends in a newline has no such field.
	return cuts(why)
}

func (r *follower) mayHaveCuts() bool {
	whys, err := r.journal.GetUniqueValues(lineBreak)
	return err != nil || slices.ContainsFunc(whys, cuts)
}

func cuts(why string) bool { return why == "line-max" || why == "nul" }

// advance moves the position past the current entry, and reports whether that entry is new.
func (r *follower) advance(micros uint64) bool {
	if r.replaying {
		if micros < r.at.Micros {
			return false
		}
		if micros == r.at.Micros && r.replayed < r.at.AtMicros {
			r.replayed++
			return false
		}
		r.replaying = false
	}
	if micros != r.at.Micros {
		r.at = Position{Micros: micros}
	}
	r.at.AtMicros++
	return true
}
