package journal

import (
	"bufio"
	"encoding/binary"
	"encoding/gob"
	"errors"
	"io"
	"iter"
	"slices"
	"time"
)

// readerEnv holds a request as JSON, and marks a process as the reader.
const readerEnv = "NODESLEUTH_JOURNAL_READER"

const (
	// idlePeriod is the longest that a live reader goes without sending a batch.
	idlePeriod = 20 * time.Second
	// checkGap is the least time between two checks that the reader follows the right files.
	checkGap = 5 * time.Second
)

// request tells the reader what to follow.
type request struct {
	Source source
	// Others are the names of more units, whose lines are marked.
	Others []string
	After  position
}

// source is one unit's lines in one machine's directory.
type source struct {
	Dir  string
	Unit Unit
}

// position is the place just after an entry. The cursor is exact while the entry's file exists.
// The time and the count stay valid after journald has copied the entry from /run to /var.
type position struct {
	Cursor string
	Micros uint64
	// AtMicros counts the entries already read that are stamped Micros.
	AtMicros int
}

// batch is what the reader sends on its standard output.
type batch struct {
	summary
	// Lines has the encoding of each line, one after another.
	Lines []byte
	// entries counts those that the reader has stepped over for it. It is not sent.
	entries int
}

// summary is encoded with gob, and its lines follow as they are. gob would take a tenth of the CPU that a line costs.
type summary struct {
	// Own counts the lines of the source's unit, and Size the bytes of all.
	Own, Size int
	// Suppressed is how many of the unit's lines journald says that it dropped.
	Suppressed uint64
	// End is the position after the last entry read, from any unit.
	End position
	// CaughtUp is true if there was nothing more to read. Idle is true if the unit has also been silent for settlePeriod.
	CaughtUp, Idle bool
	// Failure is set in the reader's last batch.
	Failure string
}

type line struct {
	Micros uint64
	Text   string
	// Other is the unit, if it is one of the request's Others.
	Other string
	// Cut is true if journald ended the entry at its length limit or at a NUL, and not at a newline.
	Cut bool
}

// lineHeader is the size of what precedes a line's Other and its Text: Micros, the lengths of the two, and Cut.
const lineHeader = 8 + 4 + 4 + 1

func (b *batch) add(l line) {
	var cut byte
	if l.Cut {
		cut = 1
	}
	if l.Other == "" {
		b.Own++
	}
	order := binary.NativeEndian
	header := order.AppendUint32(order.AppendUint32(order.AppendUint64(b.Lines, l.Micros), uint32(len(l.Other))), uint32(len(l.Text)))
	b.Lines = append(append(append(header, cut), l.Other...), l.Text...)
	b.Size = len(b.Lines)
}

// lines returns those that were added, with texts of their own.
func (b *batch) lines() iter.Seq[line] {
	return func(yield func(line) bool) {
		order := binary.NativeEndian
		for rest := b.Lines; len(rest) > 0; {
			other := lineHeader + int(order.Uint32(rest[8:]))
			end := other + int(order.Uint32(rest[12:]))
			if !yield(line{Micros: order.Uint64(rest), Cut: rest[lineHeader-1] != 0, Other: string(rest[lineHeader:other]), Text: string(rest[other:end])}) {
				return
			}
			rest = rest[end:]
		}
	}
}

// sender returns a function that writes a batch to the pipe.
func sender(pipe io.Writer) func(batch) error {
	buffered := bufio.NewWriter(pipe)
	summaries := gob.NewEncoder(buffered)
	return func(b batch) error {
		err := summaries.Encode(b.summary)
		_, _ = buffered.Write(b.Lines) // Flush returns its error.
		return errors.Join(err, buffered.Flush())
	}
}

// receiver returns a function that reads the next batch, which is valid until the next call.
func receiver(pipe io.Reader) func() (batch, error) {
	buffered := bufio.NewReader(pipe) // gob reads no more than it needs from one of these.
	summaries := gob.NewDecoder(buffered)
	var buffer []byte
	return func() (b batch, err error) {
		if err := summaries.Decode(&b.summary); err != nil {
			return b, err
		}
		buffer = slices.Grow(buffer[:0], b.Size)
		b.Lines = buffer[:b.Size]
		_, err = io.ReadFull(buffered, b.Lines)
		return b, err
	}
}
