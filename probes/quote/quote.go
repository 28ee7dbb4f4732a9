// Package quote makes text fit for a message that anyone may read: without credentials, and without
// characters that a terminal would obey.
//
// Wherever text gives values by name, as in options, arguments, URLs, maps and connection strings, it shows only the
// values of keys that are known to be harmless. The prose around them stays. All of it takes linear time.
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

// Clean is for text that is kept as evidence. It is Redact, with single spaces, and bounded.
// The result shares no memory with text, and cleaning it again changes nothing.
func Clean(text string) string { return bound(Redact(squeeze(text))) }

// Around is Clean, but a long text starts shortly before what matches, so that the match is not what is left out.
func Around(text string, pattern *regexp.Regexp) string {
	const lead = MaxLength / 8
	// Cutting first could part a secret from the name that gives it away.
	text = Redact(squeeze(text))
	if match := pattern.FindStringIndex(text); match != nil && utf8.RuneCountInString(text) > MaxLength {
		if before := []rune(text[:match[0]]); len(before) > lead {
			text = Redact("... " + string(before[len(before)-lead:]) + text[match[0]:])
		}
	}
	return bound(text)
}

// Redact is for all that is printed. It is Escape, with REDACTED in place of what may be a credential.
// It leaves its own results as they are, also within a sentence.
func Redact(text string) string {
	return settle(escapeLines(text), func(text string) string { return oneLine(hideValues(text)) })
}

// RedactLines is Redact for a message that is meant to have several lines.
func RedactLines(text string) string { return settle(escapeLines(text), hideValues) }

// settle repeats a pass until it changes nothing, since to hide one value can change how its neighbours read.
func settle(text string, pass func(string) string) string {
	const maxPasses = 8
	for range maxPasses {
		next := pass(text)
		if next == text {
			return text
		}
		text = next
	}
	return redacted
}

// Escape puts a space in place of each character that is not printable, such as a newline, a terminal's escape or a
// control of the writing direction. Alone, it is only for steps, whose commands must stay as they are to be pasted.
func Escape(text string) string { return oneLine(escapeLines(text)) }

func oneLine(text string) string { return strings.ReplaceAll(text, "\n", " ") }

func escapeLines(text string) string {
	return strings.Map(func(r rune) rune {
		if r != '\n' && isBlank(r) {
			return ' '
		}
		return r
	}, text)
}

func isBlank(r rune) bool {
	if r < utf8.RuneSelf {
		return r <= ' ' || r == unicode.MaxASCII
	}
	return r == unicode.ReplacementChar || !unicode.IsPrint(r)
}

// squeeze leaves one character between two words: a newline if there was one, or else a space.
func squeeze(text string) string {
	var out strings.Builder
	out.Grow(len(text))
	for line := range strings.Lines(text) {
		gap := byte('\n')
		for word := range strings.FieldsFuncSeq(line, isBlank) {
			if out.Len() > 0 {
				out.WriteByte(gap)
			}
			out.WriteString(word)
			gap = ' '
		}
	}
	return out.String()
}

// bound takes redacted text. A cut can leave half of a key, whose value is then hidden, so it may have to cut more.
func bound(text string) string {
	if utf8.RuneCountInString(text) <= MaxLength {
		return text
	}
	const gap = " ... "
	runes := []rune(text)
	for half := (MaxLength - len(gap)) / 2; ; half = max(0, half-len(redacted)) {
		head, tail := strings.TrimSpace(string(runes[:half])), strings.TrimSpace(string(runes[len(runes)-half:]))
		if cut := Redact(head + gap + tail); utf8.RuneCountInString(cut) <= MaxLength {
			return cut
		}
	}
}
