// Package logfmt reads the key=value pairs of klog and logrus.
package logfmt

import (
	"iter"
	"strconv"
	"strings"
)

// Pairs yields the key=value pairs that klog and logrus write, as far as they are well formed.
// A logfmt library would refuse klog's values of several lines, and its JSON values without quotes.
func Pairs(text string) iter.Seq2[string, string] {
	return func(yield func(key, value string) bool) {
		for {
			key, rest, ok := strings.Cut(strings.TrimLeft(text, " "), "=")
			if !ok {
				return
			}
			var value string
			if value, text = cutValue(rest); !yield(key, value) {
				return
			}
		}
	}
}

func cutValue(s string) (value, rest string) {
	if value, rest, ok := CutQuoted(s); ok {
		return value, rest
	}
	if lines, ok := strings.CutPrefix(s, "<\n"); ok {
		value, rest, _ = strings.Cut(lines, "\n >")
		return strings.ReplaceAll(strings.TrimPrefix(value, "\t"), "\n\t", "\n"), rest
	}
	value, rest, _ = strings.Cut(s, " ")
	return value, rest
}

// CutQuoted removes one Go string from the start of s. One that was cut short
// runs to the end of s.
func CutQuoted(s string) (value, rest string, ok bool) {
	if !strings.HasPrefix(s, `"`) {
		return "", s, false
	}
	if quoted, err := strconv.QuotedPrefix(s); err == nil {
		value, err = strconv.Unquote(quoted)
		return value, s[len(quoted):], err == nil
	}
	value, err := strconv.Unquote(strings.TrimRight(s, `\`) + `"`)
	return value, "", err == nil
}
