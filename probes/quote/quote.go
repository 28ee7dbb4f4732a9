// Package quote makes text from a log fit for a message that anyone may read.
package quote

import (
	"regexp"
	"strings"
	"unicode"
	"unicode/utf8"
)

// MaxLength is in characters. A longer text keeps its two ends: the step comes
// first, and a tool's own reason last.
const MaxLength = 400

// Clean returns text on one line, bounded, without control characters or recognisable credentials.
// The result shares no memory with text.
func Clean(text string) string { return bound(redact(oneLine(text))) }

// Around is Clean, but a long text starts shortly before what matches, so that the match is not what is left out.
func Around(text string, pattern *regexp.Regexp) string {
	const lead = MaxLength / 8
	// Cutting first could part a secret from the name that gives it away.
	text = redact(oneLine(text))
	if match := pattern.FindStringIndex(text); match != nil && utf8.RuneCountInString(text) > MaxLength {
		if before := []rune(text[:match[0]]); len(before) > lead {
			text = "... " + string(before[len(before)-lead:]) + text[match[0]:]
		}
	}
	return bound(text)
}

func bound(text string) string {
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
