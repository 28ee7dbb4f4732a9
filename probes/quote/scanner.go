package quote

import (
	"slices"
	"strings"
)

const redacted = "REDACTED"

// hideValues makes one pass over text whose only blanks are spaces and newlines.
func hideValues(text string) string {
	if strings.Contains(text, `\u00`) {
		text = htmlEscapes.Replace(text)
	}
	s := scanner{text: text, budget: lookAheads * (len(text) + 1), frames: []frame{{end: len(text)}}}
	s.scan()
	spans := slices.Concat(s.hidden, knownShapes(text))
	if len(spans) == 0 {
		return text
	}
	slices.SortFunc(spans, func(a, b span) int { return a.start - b.start })
	var out strings.Builder
	done := 0
	for i, hidden := range spans {
		if i == 0 || hidden.start > done {
			out.WriteString(text[done:hidden.start] + redacted)
		}
		done = max(done, hidden.end)
	}
	return out.String() + text[done:]
}

// htmlEscapes undoes the escaping of &, < and > by encoding/json, applied once or twice.
var htmlEscapes = strings.NewReplacer(`\\u0026`, "&", `\\u003c`, "<", `\\u003e`, ">", `\u0026`, "&", `\u003c`, "<", `\u003e`, ">")

type span struct{ start, end int }

// A scanner reads text from left to right, and notes what to hide. No JSON or logfmt parser can do this,
// because an error mixes several syntaxes with prose, does not quote reliably, and may have been cut off.
type scanner struct {
	text string
	// frames are the open quotes and brackets. The first frame is the whole text.
	frames []frame
	hidden []span
	// budget is how many more bytes the scanner may read ahead. When it runs out, the rest of the text is hidden.
	budget int
}

// lookAheads is the budget for each byte of text. A pod's spec, nested and quoted, takes about 10.
const lookAheads = 64

type frameKind int

const (
	inProse frameKind = iota
	inQuotes
	// inElement is a quoted element of a list, until its first space.
	inElement
	inList
	inMap
)

// A frame ends where its closing quote or bracket begins.
type frame struct {
	kind frameKind
	end  int
}

// frameAt returns the innermost frame at i, which must not be before the scanner's position.
func (s *scanner) frameAt(i int) *frame {
	n := len(s.frames) - 1
	for n > 0 && s.frames[n].end < i {
		n--
	}
	return &s.frames[n]
}

// at returns the byte at i, or a newline if i is outside the text.
func (s *scanner) at(i int) byte {
	if i < 0 || i >= len(s.text) {
		return '\n'
	}
	return s.text[i]
}

// skip returns the first index from i whose byte is not one of these.
func (s *scanner) skip(i int, these func(byte) bool) int {
	start := i
	for i < len(s.text) && these(s.text[i]) {
		i++
	}
	s.budget -= i - start
	return i
}

// hide marks a span to be redacted, and returns the index at which to continue.
func (s *scanner) hide(start, end int) int {
	if end > start {
		s.hidden = append(s.hidden, span{start, end})
	}
	return max(start, end)
}

func (s *scanner) scan() {
	for i := 0; i < len(s.text); {
		for s.frames[len(s.frames)-1].end < i {
			s.frames = s.frames[:len(s.frames)-1]
		}
		if s.budget < 0 {
			s.hide(i, len(s.text))
			return
		}
		switch c := s.text[i]; {
		case c == ' ':
			if innermost := s.frameAt(i); innermost.kind == inElement {
				innermost.kind = inQuotes
			}
			i++
		case c == '/' && s.at(i+1) == '/':
			i = s.authority(i + len("//"))
		case isKeyByte(c):
			i = s.word(i)
		case s.quoteMark(i) > 0:
			i = s.openQuote(i)
		case s.isEscapedBlank(i):
			i += len(`\n`)
		case c == '{', c == '[', c == '(':
			i = s.openBracket(i)
		case c == '<':
			i = s.element(i)
		default:
			i++
		}
	}
}

// maxEscapes is enough for a quote within four others.
const maxEscapes = 15

// quoteMark returns the length of the quote mark at i with the backslashes that escape it, or 0.
func (s *scanner) quoteMark(i int) int {
	n := 0
	for n < maxEscapes && s.at(i+n) == '\\' {
		n++
	}
	if isOneOf(s.at(i+n), `"'`) {
		return n + 1
	}
	return 0
}

// skipPrefix skips the u or b before a Python string.
func (s *scanner) skipPrefix(i int) int {
	if isOneOf(s.at(i), "ub") && s.at(i+1) == '\'' {
		return i + 1
	}
	return i
}

func (s *scanner) isEscapedBlank(i int) bool { return s.at(i) == '\\' && isOneOf(s.at(i+1), "nrt") }

// mayFollowCloser tells a closing quote or bracket from one within a password.
func (s *scanner) mayFollowCloser(i int) bool { return isOneOf(s.at(i), " \n,;:.)]}>/=\\\"'`") }

// closingQuote returns the index of the mark that closes the one at open, or -1.
func (s *scanner) closingQuote(open int) int {
	size := s.quoteMark(open)
	mark, escapes := s.text[open+size-1], 0
	for i := open + size; i < len(s.text) && s.budget >= 0; i++ {
		s.budget--
		// Each level of quoting doubles the backslashes of the text within.
		if s.text[i] == mark && escapes%(2*size) == size-1 && s.mayFollowCloser(i+1) {
			return i + 1 - size
		}
		if escapes++; s.text[i] != '\\' {
			escapes = 0
		}
	}
	return -1
}

// mayOpenQuote rules out an apostrophe.
func (s *scanner) mayOpenQuote(i int) bool {
	return s.quoteMark(i) > 0 && isOneOf(s.at(i-1), " \n,:=([{<>")
}

func (s *scanner) openQuote(i int) int {
	if s.mayOpenQuote(i) && s.frameAt(i).end != i {
		kind := inQuotes
		if s.frameAt(i).kind == inList {
			kind = inElement
		}
		if end := s.closingQuote(i); end >= 0 {
			s.frames = append(s.frames, frame{kind, end})
		}
	}
	return i + s.quoteMark(i)
}

// closingBracket returns the index of the bracket that closes the one at open, or -1.
func (s *scanner) closingBracket(open int) int {
	opener := s.text[open]
	closer := ")]}"[strings.IndexByte("([{", opener)]
	for i, depth := open+1, 0; i < len(s.text) && s.budget >= 0; i++ {
		s.budget--
		switch c := s.text[i]; {
		case c == opener:
			depth++
		case c == closer && depth > 0:
			depth--
		case c == closer && (i == open+1 || s.mayFollowCloser(i+1) || opener == '('):
			return i
		case s.mayOpenQuote(i):
			if end := s.closingQuote(i); end >= 0 {
				i = end + s.quoteMark(i) - 1
			}
		}
	}
	return -1
}

func (s *scanner) openBracket(i int) int {
	before, isBrace := s.text[:i], s.text[i] == '{'
	if strings.HasPrefix(s.text[i:], "[string]") || strings.HasSuffix(before, "$") || strings.HasSuffix(before, "ontainers") {
		return i + 1
	}
	// The scheduler puts a taint in braces. It is shown, because it is often the cause.
	if strings.HasSuffix(before, " taint ") {
		return s.skip(i+1, isTagByte)
	}
	kind, end := inList, s.closingBracket(i)
	switch {
	case s.text[i] == '(':
		kind = inProse
	case strings.HasSuffix(before, "map"), isBrace && s.startsEntry(i+1):
		if kind = inMap; end < 0 { // It has been cut off.
			end = s.frameAt(i).end
		}
	case isBrace && end > 0 && !strings.HasSuffix(before, "string") && !s.startsMap(i+1):
		// A Go struct, as %v prints it, has no keys to go by.
		if fields := s.text[i+1 : end]; !isHarmless(fields) && !isSentence(fields) {
			return s.hide(i+1, end)
		}
	}
	if end >= 0 {
		s.frames = append(s.frames, frame{kind, end})
	}
	return i + 1
}

// startsEntry reports whether a key of a map is next.
func (s *scanner) startsEntry(i int) bool { return isOneOf(s.separatorOf(i), ":=") }

// separatorOf returns the byte that follows the key at i, or 0 if there is no key.
func (s *scanner) separatorOf(i int) byte {
	i = s.skipPrefix(s.skip(i, isSpaceOrNewline))
	end := s.skip(i, isKeyByte)
	if size := s.quoteMark(i); size > 0 {
		end = s.closingQuote(i) + size
	} else if !isLetter(s.at(i)) {
		return 0
	}
	if end <= i {
		return 0
	}
	return s.at(s.skip(end, isSpace))
}

// startsMap reports whether a map or a struct with keys is next, perhaps after its type, or as the first of a list.
func (s *scanner) startsMap(i int) bool {
	for s.budget >= 0 {
		open := s.skip(i, func(c byte) bool { return isKeyByte(c) || isOneOf(c, "&*[]") })
		if strings.HasPrefix(s.text[i:], "map[") && s.startsEntry(i+len("map[")) {
			return true
		}
		if !isOneOf(s.at(open), "{(<") {
			return false
		}
		if i = open + 1; s.startsEntry(i) || s.at(i) == '}' {
			return true
		}
	}
	return false
}
