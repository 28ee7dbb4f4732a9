package journal

import "time"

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

// batch is what the reader sends on its standard output, encoded with gob.
type batch struct {
	Lines []line
	// Suppressed is how many of the unit's lines journald says that it dropped.
	Suppressed uint64
	// End is the position after the last entry read, from any unit.
	End position
	// CaughtUp is true if there was nothing more to read. Idle is true if the unit has also been silent for settlePeriod.
	CaughtUp, Idle bool
	// Failure is set in the reader's last batch.
	Failure string
}

// ownLines counts the lines of the source's unit.
func (b batch) ownLines() (count int) {
	for _, l := range b.Lines {
		if l.Other == "" {
			count++
		}
	}
	return count
}

type line struct {
	Micros uint64
	Text   string
	// Other is the unit, if it is one of the request's Others.
	Other string
	// Cut is true if journald ended the entry at its length limit or at a NUL, and not at a newline.
	Cut bool
}
