package kubeletlog

import (
	"regexp"
	"strings"
	"unicode"
)

// maxQuote is in characters. A longer text keeps its two ends: the step comes
// first, and a tool's own reason last.
const maxQuote = 400

// Mount helpers take credentials as options, and the kubelet logs their command lines.
var (
	credentialOption = regexp.MustCompile(`(?i)((?:secret|pass|password|passwd|token|key)=|--key )(?:"[^"]*"|'[^']*'|[^\s,]+)`)
	credentialInURL  = regexp.MustCompile(`(://[^/\s:@]+:)[^/\s@]+@`)
)

// Quotable makes text from a log fit for a message that anyone may read: one
// line, bounded, without control characters or recognisable credentials.
func Quotable(text string) string {
	text = strings.Join(strings.FieldsFunc(text, func(r rune) bool {
		return r == ' ' || r == unicode.ReplacementChar || !unicode.IsPrint(r)
	}), " ")
	text = credentialOption.ReplaceAllString(text, "${1}REDACTED")
	text = credentialInURL.ReplaceAllString(text, "${1}REDACTED@")
	runes := []rune(text)
	if len(runes) > maxQuote {
		const gap = " ... "
		half := (maxQuote - len(gap)) / 2
		return string(runes[:half]) + gap + string(runes[len(runes)-half:])
	}
	return string(runes)
}
