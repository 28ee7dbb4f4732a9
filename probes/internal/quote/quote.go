// Package quote makes text from a log fit for a message that anyone may read.
package quote

import (
	"regexp"
	"strings"
	"unicode"
)

// MaxLength is in characters. A longer text keeps its two ends: the step comes
// first, and a tool's own reason last.
const MaxLength = 400

// Mount helpers take credentials as options, and the kubelet logs their command lines.
var (
	credentialOption = regexp.MustCompile(`(?i)((?:secret|pass|password|passwd|token|key)=|--key )(?:"[^"]*"|'[^']*'|[^\s,]+)`)
	credentialInURL  = regexp.MustCompile(`(://[^/\s:@]+:)[^/\s@]+@`)
)

// Clean returns text on one line, bounded, without control characters or recognisable credentials.
func Clean(text string) string {
	text = strings.Join(strings.FieldsFunc(text, func(r rune) bool {
		return r == ' ' || r == unicode.ReplacementChar || !unicode.IsPrint(r)
	}), " ")
	if strings.Contains(text, "=") || strings.Contains(text, "--") { // The pattern is slow to find nothing.
		text = credentialOption.ReplaceAllString(text, "${1}REDACTED")
	}
	text = credentialInURL.ReplaceAllString(text, "${1}REDACTED@")
	runes := []rune(text)
	if len(runes) > MaxLength {
		const gap = " ... "
		half := (MaxLength - len(gap)) / 2
		return string(runes[:half]) + gap + string(runes[len(runes)-half:])
	}
	return string(runes)
}
