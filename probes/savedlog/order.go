package savedlog

import (
	"bufio"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"
	"time"
)

// batchSize is how many bytes of lines are put in order at a time.
const batchSize = 8 << 20

// heldLine is a line that waits for its turn. Its fields are exported so that it can wait in a file.
type heldLine struct {
	At                           time.Time
	Form                         stampForm
	Host, Stream, Tag, PID, Text string
	Partial                      bool
	// IsText is true of a line of plain text, with those that continue it. It has only Text.
	IsText bool
}

// lineOrder puts an export's lines in the order in which they were written, since a recovery or the rest of a message counts only after its start.
type lineOrder struct {
	batch []heldLine
	size  int
	// trend counts the lines that are newer than the one before, less those that are older.
	trend int
	last  stamp
	// newer has the batches of a long export that starts with its newest line, each at one of the offsets.
	newer   *os.File
	offsets []int64
	err     error
}

// stampOf returns the time that a line gives for itself.
func stampOf(line string) stamp {
	e := cutPrefixes(normalize(line))
	switch {
	case e.stamp.form != noStamp:
	case isKlog(e.text):
		h, _ := cutHeader(e.text)
		return h.stamp
	case isLogrus(e.text):
		return parseStamp(strings.TrimPrefix(e.text, `time="`))
	case isJSON(e.text):
		if when, ok := firstJSONField(e.text, `"__REALTIME_TIMESTAMP"`, `"ts"`, `"time"`); ok {
			return parseStamp(when)
		} else if inner, ok := unwrapJSON(e); ok {
			return stampOf(inner.text)
		}
	}
	return e.stamp
}

// isNewestFirst reports whether a text's times run backwards, as those of journalctl --reverse and logcli do.
func isNewestFirst(head string) bool {
	const enough = 40
	if strings.Contains(head, "__REALTIME_TIMESTAMP=") || strings.Contains(head, " [s=") { // An entry takes several lines.
		return false
	}
	var last stamp
	var newer, older int
	for line := range strings.Lines(head) {
		at := stampOf(strings.TrimRight(line, "\r\n"))
		if at.form == noStamp {
			continue
		}
		if at.form == last.form && at.at.Before(last.at) {
			older++
		} else if at.form == last.form && at.at.After(last.at) {
			newer++
		}
		if last = at; newer+older == enough {
			break
		}
	}
	return older > 1 && older > 4*newer
}

// hold keeps a line of an export.
func (s *inputState) hold(e entry) {
	o, at := &s.order, e.stamp
	if at.form == noStamp {
		at = stampOf(e.text)
	}
	if at.form != noStamp {
		if at.form == o.last.form {
			o.trend += at.at.Compare(o.last.at)
		}
		o.last = at
	}
	if len(e.text) > MaxLine {
		e.text = e.text[:MaxLine]
		s.lines.overlong++
	}
	s.addToBatch(heldLine{At: e.stamp.at, Form: e.stamp.form, Host: e.host, Stream: e.stream, Tag: e.tag, PID: e.pid, Text: e.text, Partial: e.partial})
}

// holdText keeps a line of a text that starts with its newest. It reports false for a line that has no time and continues none.
func (s *inputState) holdText(line string) bool {
	o := &s.order
	switch last := len(o.batch) - 1; {
	case stampOf(line).form != noStamp:
	case last < 0, !o.batch[last].IsText:
		return false
	case len(o.batch[last].Text) < maxMessage/8:
		o.batch[last].Text += "\n" + line
		o.size += len(line)
		return true
	}
	o.trend--
	s.addToBatch(heldLine{Text: line, IsText: true})
	return true
}

func (s *inputState) addToBatch(line heldLine) {
	const overhead = 128
	o := &s.order
	if o.size >= batchSize {
		if o.trend < 0 {
			o.putAside()
		} else {
			s.releaseBatch()
		}
	}
	o.batch, o.size = append(o.batch, line), o.size+len(line.Text)+overhead
}

func (o *lineOrder) putAside() {
	if o.newer == nil && o.err == nil {
		o.newer, o.err = os.CreateTemp("", "nodesleuth-*.lines")
	}
	if o.err == nil {
		offset, err := o.newer.Seek(0, io.SeekCurrent)
		out := bufio.NewWriter(o.newer)
		encoder := json.NewEncoder(out)
		for i := 0; i < len(o.batch) && err == nil; i++ {
			err = encoder.Encode(o.batch[i])
		}
		o.offsets, o.err = append(o.offsets, offset), errors.Join(err, out.Flush())
	}
	o.batch, o.size = o.batch[:0], 0
}

// releaseAll reads the lines that are still held.
func (s *inputState) releaseAll() error {
	o := &s.order
	s.releaseBatch()
	if o.newer != nil {
		defer func() { _, _ = o.newer.Close(), os.Remove(o.newer.Name()) }()
		end, err := o.newer.Seek(0, io.SeekCurrent)
		o.err = cmp.Or(o.err, err)
		for _, start := range slices.Backward(o.offsets) {
			for decoder := json.NewDecoder(io.NewSectionReader(o.newer, start, end-start)); o.err == nil && decoder.More(); {
				var line heldLine
				o.err = decoder.Decode(&line)
				o.batch = append(o.batch, line)
			}
			s.releaseBatch()
			end = start
		}
	}
	if o.err != nil {
		return fmt.Errorf("it starts with its newest line, and the temporary file that turns it round cannot be used: %w", o.err)
	}
	return nil
}

func (s *inputState) releaseBatch() {
	o := &s.order
	if o.trend < 0 {
		slices.Reverse(o.batch)
	}
	if !slices.ContainsFunc(o.batch, func(line heldLine) bool { return line.Form == noStamp }) {
		slices.SortStableFunc(o.batch, func(a, b heldLine) int {
			if a.Host != b.Host {
				return cmp.Compare(a.Host, b.Host)
			}
			return a.At.Compare(b.At)
		})
	}
	for _, line := range o.batch {
		if line.IsText {
			for text := range strings.SplitSeq(line.Text, "\n") {
				s.addText(text)
			}
			continue
		}
		s.addEntry(withinRecord(entry{
			stamp: stamp{line.Form, line.At}, host: line.Host, stream: line.Stream, tag: line.Tag, pid: line.PID, text: line.Text, partial: line.Partial, prefixed: true,
		}))
		s.pending.fromJournal = true
	}
	clear(o.batch)
	o.batch, o.size = o.batch[:0], 0
}
