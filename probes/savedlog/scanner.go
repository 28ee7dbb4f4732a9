package savedlog

import (
	"io"
	"strings"
)

// MaxLine is the length in bytes at which a line is cut.
const MaxLine = 256 << 10

// scanner splits its input into lines. Unlike bufio.Scanner, it goes on after a line that is too long,
// and can take binary fields. A line shares memory with its neighbours, so clone any part that is kept.
type scanner struct {
	from   io.Reader
	buffer []byte
	unread string
	// err is why there is no more to read.
	err      error
	overlong int
}

func newScanner(from io.Reader) *scanner {
	return &scanner{from: from, buffer: make([]byte, MaxLine+1)}
}

// fill reads until the buffer is full, and reports whether there was more.
func (s *scanner) fill() bool {
	had := copy(s.buffer, s.unread)
	n := had
	for s.err == nil && n < len(s.buffer) {
		var read int
		read, s.err = s.from.Read(s.buffer[n:])
		n += read
	}
	if n > had {
		s.unread = string(s.buffer[:n])
	}
	return n > had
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
