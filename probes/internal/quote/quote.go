// Package quote makes text from a log fit for a message that anyone may read.
package quote

import (
	"strings"
	"unicode"
	"unicode/utf8"
)

// MaxLength is in characters. A longer text keeps its two ends: the step comes
// first, and a tool's own reason last.
const MaxLength = 400

// Clean returns text on one line, bounded, without control characters or recognisable credentials.
// The result shares no memory with text.
func Clean(text string) string {
	text = redact(oneLine(text))
	if utf8.RuneCountInString(text) <= MaxLength {
		return text
	}
	const gap = " ... "
	runes, half := []rune(text), (MaxLength-len(gap))/2
	return string(runes[:half]) + gap + string(runes[len(runes)-half:])
}

func oneLine(text string) string {
	var line strings.Builder
	line.Grow(len(text))
	for word := range strings.FieldsFuncSeq(text, isBlank) {
		if line.Len() > 0 {
			line.WriteByte(' ')
		}
		line.WriteString(word)
	}
	return line.String()
}

func isBlank(r rune) bool {
	if r < utf8.RuneSelf {
		return r <= ' ' || r == unicode.MaxASCII
	}
	return r == unicode.ReplacementChar || !unicode.IsPrint(r)
}
