// Package savedlog reads logs as people save and paste them, and folds their errors into runs, by node.
//
// It streams, in bounded memory, and builds anywhere. It trusts its input more than the agent trusts
// the journal: a pod's text that the kubelet echoed can pass for a message.
package savedlog

import (
	"errors"
	"fmt"
	"io"
	"path"
	"path/filepath"
	"strings"
	"time"

	"github.com/nodesleuth/nodesleuth/probes/facts"
)

// Options say what lines may leave out.
type Options struct {
	// Year is that of each input's first line. If it is 0, it is guessed.
	Year int
	// Zone is that of times without one. If it is nil, it is guessed.
	Zone *time.Location
}

// Input is one file or stream.
type Input struct {
	io.Reader
	Name string
	// Saved is when it was written, as far as is known. Years and the ages of Events are counted back from it.
	Saved time.Time
}

// Account says how an Input was read.
type Account struct {
	// Lines counts those that are not blank, and Recognised the messages of a kubelet or a kernel, and the Events.
	Lines, Recognised int
	// Warnings are sentences about what was lost or guessed.
	Warnings []string
	// Unverified quotes the first Events in nodesleuth's name. Anyone may have written them, so they are not judged.
	Unverified []string
}

// Reader gathers any number of inputs. It is not safe for concurrent use.
type Reader struct {
	options Options
	tally   *tally
}

// NewReader returns a Reader that has read nothing.
func NewReader(options Options) *Reader { return &Reader{options: options, tally: newTally()} }

// Logs returns what has been read, in the order in which the nodes first came up.
func (r *Reader) Logs() []facts.SavedLog { return r.tally.logs() }

// reading is the state of one Input.
type reading struct {
	Account
	tally    *tally
	lines    *scanner
	calendar calendar
	// unnamed is the node of lines that name none.
	unnamed nodeID
	// fields is the journal entry in hand, and pending the message.
	fields   journalEntry
	pending  message
	events   eventContext
	prefixes prefixMemo
	// partial is the start of a line that a runtime or journald has split.
	partial   []byte
	pagerCuts int
	lastWidth int
}

// Read reads an Input to its end. For a journal file it returns a *JournalFile.
func (r *Reader) Read(in Input) (Account, error) {
	text, err := decode(in)
	if err != nil {
		return Account{}, err
	}
	s := &reading{tally: r.tally, lines: newScanner(text)}
	head := s.lines.peek()
	s.calendar = newCalendar(r.options, in.Saved, head)
	s.events.onlyNode = onlyKubeletIn(head)
	if s.unnamed.name = nodeNamedIn(head); s.unnamed.name == "" {
		// The rotated files of a log are of one node.
		stem, _, _ := strings.Cut(filepath.Base(in.Name), ".log")
		s.unnamed.input = path.Join(filepath.ToSlash(filepath.Dir(in.Name)), stem)
	}
	for line, ok := s.lines.next(); ok; line, ok = s.lines.next() {
		s.addLine(line)
	}
	s.endFields()
	s.flush()

	if err := s.lines.err; isDamage(err) {
		s.warn(true, "it is damaged or cut short (%v), and was read only up to there", err)
	} else if !errors.Is(err, io.EOF) {
		return s.Account, err
	}
	s.warn(s.lines.overlong > 0, "%s longer than %d KiB, and cut there", linesAre(s.lines.overlong), MaxLine>>10)
	s.warn(s.pagerCuts > 0, "%s cut short by a pager or a terminal, which can hide the cause: save the log with journalctl --no-pager --full >FILE", linesAre(s.pagerCuts))
	s.warn(r.tally.tooManyNodes, "there are more than %d nodes, and the rest are taken for one", maxNodes)
	s.Warnings = append(s.Warnings, s.calendar.guesses()...)
	return s.Account, nil
}

func (s *reading) warn(applies bool, format string, args ...any) {
	if applies {
		s.Warnings = append(s.Warnings, fmt.Sprintf(format, args...))
	}
}

func linesAre(n int) string {
	if n == 1 {
		return "1 line is"
	}
	return fmt.Sprintf("%d lines are", n)
}

func (s *reading) addLine(line string) {
	if line != "" {
		s.Lines++
	}
	if s.addField(line) {
		return
	}
	line = tidy(line)
	if isCutByPager(line, s.lastWidth) {
		s.pagerCuts++
	}
	s.lastWidth = len(line)
	whole := line
	for more := true; more; {
		e := s.prefixes.peel(line)
		e.text, line, more = cutRunOn(e)
		s.addEntry(e)
	}
	s.pending.ofJournal = s.pending.ofJournal || strings.HasPrefix(whole, "data: {") // json-sse
}
