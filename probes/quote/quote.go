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

// MaxLength is in characters. A longer text keeps its two ends, because an error
// starts with the step that failed and ends with the tool's own reason.
const MaxLength = 400

// Clean prepares text to be kept as evidence. It redacts it, collapses its spaces and cuts it to MaxLength.
// The result shares no memory with text, and cleaning it again changes nothing.
func Clean(text string) string { return truncate(Redact(collapseSpaces(text))) }

// Around is like Clean, but it starts a long text shortly before the match, so that the match is not cut out.
func Around(text string, pattern *regexp.Regexp) string {
	const lead = MaxLength / 8
	// Redaction comes first, because a cut could separate a secret from its key.
	text = Redact(collapseSpaces(text))
	if match := pattern.FindStringIndex(text); match != nil && utf8.RuneCountInString(text) > MaxLength {
		if before := []rune(text[:match[0]]); len(before) > lead {
			text = Redact("... " + string(before[len(before)-lead:]) + text[match[0]:])
		}
	}
	return truncate(text)
}

// Redact prepares text to be printed. It escapes it, and puts REDACTED in place of anything that may be a credential.
// Redacting the result again changes nothing, even within a longer sentence.
func Redact(text string) string {
	return untilStable(escapeLines(text), func(text string) string { return oneLine(hideValues(text)) })
}

// RedactLines is Redact for a message that is meant to have several lines.
func RedactLines(text string) string { return untilStable(escapeLines(text), hideValues) }

// untilStable repeats a pass until it changes nothing, because hiding one value can change how its neighbours are read.
func untilStable(text string, pass func(string) string) string {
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

// Escape replaces each character that is not printable with a space: a newline, a terminal's escape or a change
// of writing direction. Use it without Redact only for steps, whose commands must stay fit to paste.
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

// collapseSpaces leaves one character between two words: a newline if there was one, or else a space.
func collapseSpaces(text string) string {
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

// truncate cuts redacted text to MaxLength. A cut can leave half of a key, whose value is then redacted and may grow, so it repeats.
func truncate(text string) string {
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
