package savedlog

import (
	"fmt"
	"io"
	"strings"
)

// MaxLine is the length in bytes at which a line is cut.
const MaxLine = 256 << 10

// scanner splits its input into lines. Unlike bufio.Scanner, it goes on after a line that is too long,
// and can take binary fields. A line shares memory with its neighbours, so clone any part that is kept.
type scanner struct {
	from io.Reader
	// buffer is longer than MaxLine.
	buffer []byte
	unread string
	// err is why there is no more to read.
	err      error
	overlong int
	fills    int
	// served starts with the servedSize bytes of the last Read. inLine is true if they did not end a line.
	served     string
	servedSize int
	inLine     bool
}

// fill reads until the buffer is full, and reports whether there was more.
func (s *scanner) fill() bool {
	if s.err != nil {
		return false
	}
	had := copy(s.buffer, s.unread)
	n := had
	for s.err == nil && n < len(s.buffer) {
		var read int
		read, s.err = s.from.Read(s.buffer[n:])
		n += read
	}
	if n > had {
		s.unread, s.fills = string(s.buffer[:n]), s.fills+1
		// Its lines end in CR alone. The last may yet be followed by an LF.
		if last := n - 1; !has(s.unread, '\n') {
			s.unread = strings.ReplaceAll(s.unread[:last], "\r", "\n") + s.unread[last:]
		}
	}
	return n > had
}

// failure is nil unless a read has failed.
func (s *scanner) failure() error {
	if s.err == io.EOF { //nolint:errorlint // A Reader must not wrap it, and a decompressor's wrapped one means damage.
		return nil
	}
	return s.err
}

func (s *scanner) peek() string {
	s.fill()
	return s.unread
}

// next returns a line without its LF, CRLF or CR. It ignores NULs between a CR and its LF, as normalize does elsewhere.
func (s *scanner) next() (string, bool) {
	end := strings.IndexByte(s.unread, '\n')
	if end < 0 && s.fill() {
		end = strings.IndexByte(s.unread, '\n')
	}
	line := s.unread
	if end >= 0 {
		line = line[:end]
	}
	if cr := strings.IndexByte(line, '\r'); cr >= 0 {
		if strings.Trim(line[cr:], "\r\x00") != "" || end < 0 {
			end = cr
		}
		line = line[:cr]
	}
	switch {
	case end >= 0:
		s.unread = s.unread[end+1:]
	case len(line) > MaxLine:
		s.overlong++
		line = line[:MaxLine]
		s.skipLine()
	default:
		s.unread = ""
		return line, line != ""
	}
	return line, true
}

func (s *scanner) skipLine() {
	for found := false; !found; {
		if _, s.unread, found = strings.Cut(s.unread, "\n"); !found && !s.fill() {
			return
		}
	}
}

// take consumes the next n bytes, and returns at most MaxLine of them.
func (s *scanner) take(n uint64) string {
	if n > uint64(len(s.unread)) {
		s.fill()
	}
	taken := s.unread[:min(n, uint64(len(s.unread)), MaxLine)]
	if len(taken) == MaxLine {
		s.overlong++
	}
	for n > uint64(len(s.unread)) {
		n, s.unread = n-uint64(len(s.unread)), ""
		if !s.fill() {
			return taken
		}
	}
	s.unread = s.unread[n:]
	return taken
}

// peekLine returns the next line, or as much of it as the buffer holds.
func (s *scanner) peekLine() (line string, isWhole bool) {
	end := strings.IndexByte(s.unread, '\n')
	if end < 0 {
		s.fill()
		end = strings.IndexByte(s.unread, '\n')
	}
	if end < 0 {
		end = len(s.unread)
	}
	if cr := strings.IndexByte(s.unread[:end], '\r'); cr >= 0 {
		end = cr
	}
	return s.unread[:end], end <= MaxLine
}

// Read serves a decoder. It gives at most a line at a time, so that what follows a document can be given back, and it
// leaves out NULs and colours.
func (s *scanner) Read(buffer []byte) (n int, err error) {
	for n == 0 {
		if s.unread == "" && !s.fill() {
			return 0, s.err
		}
		piece := s.unread[:min(len(s.unread), len(buffer))]
		if end := strings.IndexByte(piece, '\n'); end >= 0 {
			piece = piece[:end+1]
		} else if colour := strings.LastIndexByte(piece, 0x1b); colour > 0 {
			piece = piece[:colour]
		}
		s.served, s.servedSize, s.unread = s.unread, len(piece), s.unread[len(piece):]
		s.inLine = !strings.HasSuffix(piece, "\n")
		if has(piece, 0) || has(piece, 0x1b) {
			piece, s.servedSize = withoutColour(strings.ReplaceAll(piece, "\x00", "")), 0
		}
		n = copy(buffer, piece)
	}
	return n, nil
}

// giveBack returns the last n bytes of the last Read.
func (s *scanner) giveBack(n int) {
	if n > 0 && n <= s.servedSize {
		s.unread = s.served[s.servedSize-n:]
	}
}

// endLine consumes the rest of the line in which the last Read ended.
func (s *scanner) endLine() {
	if s.inLine {
		s.skipLine()
	}
}

// skipAny consumes those bytes, and returns the next. That is 0 at the end.
func (s *scanner) skipAny(set string) byte {
	for s.unread = strings.TrimLeft(s.unread, set); s.unread == ""; s.unread = strings.TrimLeft(s.unread, set) {
		if !s.fill() {
			return 0
		}
	}
	return s.unread[0]
}

// A position is a place in the buffer.
type position struct {
	unread string
	fills  int
}

func (s *scanner) mark() position { return position{s.unread, s.fills} }

// isWithin reports whether no more than a line of that length has been consumed since p.
func (s *scanner) isWithin(p position, length int) bool {
	return p.fills == s.fills && len(p.unread)-len(s.unread) <= length+len("\r\n")
}

// rewind goes back to p, and reports false if the buffer has moved on since.
func (s *scanner) rewind(p position) bool {
	if p.fills == s.fills {
		s.unread = p.unread
	}
	return p.fills == s.fills
}

var errHugeRecord = fmt.Errorf("a record is larger than %d MiB", maxRecord>>20)

// recordLimit stops a decoder that has read too much for one record, as after a quote that is never closed.
type recordLimit struct {
	from io.Reader
	size int
}

func (l *recordLimit) nextRecord() { l.size = 0 }

func (l *recordLimit) Read(buffer []byte) (int, error) {
	if l.size > maxRecord {
		return 0, errHugeRecord
	}
	n, err := l.from.Read(buffer)
	l.size += n
	return n, err
}
