// Package savedlog reads logs as people save and paste them. For each node, it groups the repeats of an error into a run.
//
// It streams its input in bounded memory, and builds on every platform. It trusts its input more than
// the agent trusts the journal: a pod's text that the kubelet echoed can pass for a message.
//
// It keeps about 8,000 runs and 2,000 nodes. Beyond that it keeps the longest and the newest runs, and still counts the
// lines of the rest.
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

// Options say what to look for, and supply the parts of a time that lines leave out.
type Options struct {
	// Patterns are the wordings to look for, beside those that the reader knows itself.
	Patterns facts.ErrorPatterns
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

// Summary describes how an Input was read.
type Summary struct {
	// Lines counts the lines that are not blank. Recognised counts Events, and the messages of the kubelet, the runtime and the kernel.
	Lines, Recognised int
	// Warnings are sentences about what was lost or guessed.
	Warnings []string
	// Unverified quotes the first Events in nodesleuth's name. Anyone may have written them, so they are not judged.
	Unverified []string
}

// Reader reads any number of inputs. It is not safe for concurrent use.
type Reader struct {
	options Options
	table   *runTable
}

// NewReader returns a Reader that has read nothing.
func NewReader(options Options) *Reader {
	return &Reader{options: options, table: newRunTable(options.Patterns)}
}

// Logs returns what has been read for each node, in the order in which the nodes first appeared.
func (r *Reader) Logs() []facts.SavedLog { return r.table.logs() }

// inputState is the state of the Input that is being read.
type inputState struct {
	Summary
	table    *runTable
	lines    *scanner
	calendar calendar
	// unnamed is the node of lines that name none.
	unnamed nodeID
	// fields is the journal entry that is being read, and pending is the message that is being joined.
	fields   journalEntry
	pending  message
	runtime  runtimeInput
	events   eventContext
	prefixes prefixCache
	// partial is the start of a line that a runtime or journald has split.
	partial   []byte
	pagerCuts int
	lastWidth int
}

// Read reads an Input to its end. For a journal file it returns a *JournalFile.
func (r *Reader) Read(in Input) (Summary, error) {
	text, err := decode(in)
	if err != nil {
		return Summary{}, err
	}
	s := &inputState{table: r.table, lines: newScanner(text)}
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
	s.flushRuntime()

	if err := s.lines.err; isDamage(err) {
		s.warn(true, "it is damaged or cut short (%v), and was read only up to there", err)
	} else if !errors.Is(err, io.EOF) {
		return s.Summary, err
	}
	s.warn(s.lines.overlong > 0, "%s longer than %d KiB, and cut there", linesAre(s.lines.overlong), MaxLine>>10)
	s.warn(s.pagerCuts > 0, "%s cut short by a pager or a terminal, which can hide the cause: save the log with journalctl --no-pager --full >FILE", linesAre(s.pagerCuts))
	s.warn(r.table.tooManyNodes, "there are more than %d nodes, and the rest are taken for one", maxNodes)
	s.Warnings = append(s.Warnings, s.calendar.guesses()...)
	return s.Summary, nil
}

func (s *inputState) warn(applies bool, format string, args ...any) {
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

func (s *inputState) addLine(line string) {
	if line != "" {
		s.Lines++
	}
	if s.addField(line) {
		return
	}
	line = normalize(line)
	if isCutByPager(line, s.lastWidth) {
		s.pagerCuts++
	}
	s.lastWidth = len(line)
	whole := line
	for more := true; more; {
		e := s.prefixes.cutPrefixes(line)
		e.text, line, more = cutRunOn(e)
		s.addEntry(e)
	}
	s.pending.fromJournal = s.pending.fromJournal || strings.HasPrefix(whole, "data: {") // json-sse
}
