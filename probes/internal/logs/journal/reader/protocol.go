package reader

import (
	"bufio"
	"encoding/binary"
	"encoding/gob"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"iter"
	"slices"
	"time"
)

const (
	// ActiveFile is the file that journald writes to.
	ActiveFile = "system.journal"
	// JournaldUnit is journald's own.
	JournaldUnit = "systemd-journald.service"
)

const (
	// IdlePeriod is the longest that a live reader goes without sending a batch.
	IdlePeriod = 20 * time.Second
	// CheckGap is the least time between two checks that the reader follows the right files.
	CheckGap = 5 * time.Second
)

// Request tells the reader what to follow.
type Request struct {
	Source Source
	// Others are the names of more units, whose lines are marked.
	Others []string
	After  Position
}

// Source is one unit's lines in one machine's directory.
type Source struct {
	Dir  string
	Unit Unit
}

// Unit is the systemd unit to follow.
type Unit struct {
	Name string
	// Certain is true if the unit is known to log to the journal.
	// A journal without its lines then means a quiet unit, and not a wrong name.
	Certain bool
}

// Position is the place just after an entry. The cursor is exact while the entry's file exists.
// The time and the count stay valid after journald has copied the entry from /run to /var.
type Position struct {
	Cursor string
	Micros uint64
	// AtMicros counts the entries already read that are stamped Micros.
	AtMicros int
}

// Batch is what the reader sends on its standard output.
type Batch struct {
	Summary
	// encoded has each line, one after another.
	encoded []byte
	// entries counts those that the reader has stepped over for it. It is not sent.
	entries int
}

// Summary is encoded with gob, and its lines follow as they are. gob would take a tenth of the CPU that a line costs.
type Summary struct {
	// Own counts the lines of the source's unit, and Size the bytes of all.
	Own, Size int
	// Suppressed is how many of the unit's lines journald says that it dropped.
	Suppressed uint64
	// End is the position after the last entry read, from any unit.
	End Position
	// CaughtUp is true if there was nothing more to read. Idle is true if the unit has also been silent for settlePeriod.
	CaughtUp, Idle bool
	// Failure is set in the reader's last batch.
	Failure string
}

// Line is one entry's message.
type Line struct {
	Micros uint64
	Text   string
	// Other is the unit, if it is one of the request's Others.
	Other string
	// Cut is true if journald ended the entry at its length limit or at a NUL, and not at a newline.
	Cut bool
}

// lineHeader is the size of what precedes a line's Other and its Text: Micros, the lengths of the two, and Cut.
const lineHeader = 8 + 4 + 4 + 1

func (b *Batch) add(l Line) {
	var cut byte
	if l.Cut {
		cut = 1
	}
	if l.Other == "" {
		b.Own++
	}
	order := binary.NativeEndian
	header := order.AppendUint32(order.AppendUint32(order.AppendUint64(b.encoded, l.Micros), uint32(len(l.Other))), uint32(len(l.Text)))
	b.encoded = append(append(append(header, cut), l.Other...), l.Text...)
	b.Size = len(b.encoded)
}

// Lines returns those that were added, with texts of their own.
func (b *Batch) Lines() iter.Seq[Line] {
	return func(yield func(Line) bool) {
		order := binary.NativeEndian
		for rest := b.encoded; len(rest) > 0; {
			other := lineHeader + int(order.Uint32(rest[8:]))
			end := other + int(order.Uint32(rest[12:]))
			if !yield(Line{Micros: order.Uint64(rest), Cut: rest[lineHeader-1] != 0, Other: string(rest[lineHeader:other]), Text: string(rest[other:end])}) {
				return
			}
			rest = rest[end:]
		}
	}
}

// sender returns a function that writes a batch to the pipe.
func sender(pipe io.Writer) func(Batch) error {
	buffered := bufio.NewWriter(pipe)
	summaries := gob.NewEncoder(buffered)
	return func(b Batch) error {
		err := summaries.Encode(b.Summary)
		_, _ = buffered.Write(b.encoded) // Flush returns its error.
		return errors.Join(err, buffered.Flush())
	}
}

// Receiver returns a function that reads the next batch, which is valid until the next call.
func Receiver(pipe io.Reader) func() (Batch, error) {
	buffered := bufio.NewReader(pipe) // gob reads no more than it needs from one of these.
	summaries := gob.NewDecoder(buffered)
	var buffer []byte
	return func() (b Batch, err error) {
		if err := summaries.Decode(&b.Summary); err != nil {
			return b, err
		}
		if b.Idle {
			buffer = nil // It may have grown in a burst.
		}
		buffer = slices.Grow(buffer[:0], b.Size)
		b.encoded = buffer[:b.Size]
		_, err = io.ReadFull(buffered, b.encoded)
		return b, err
	}
}

// Unreadable explains an error in opening or reading the journal.
func Unreadable(err error) error {
	if errors.Is(err, fs.ErrPermission) {
		return fmt.Errorf("cannot read the journal: run as root or in the group systemd-journal, unconfined by AppArmor and SELinux: %w", err)
	}
	return fmt.Errorf("cannot read the journal: %w", err)
}
