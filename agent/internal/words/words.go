// Package words has the bits of English that findings and printed reports share.
package words

import (
	"fmt"
	"strings"
	"time"
	"unicode"
	"unicode/utf8"

	"k8s.io/apimachinery/pkg/util/duration"
)

// Age gives the time from since to now as kubectl prints it.
func Age(since, now time.Time) string { return duration.HumanDuration(max(now.Sub(since), 0)) }

// Some gives "a, b, c and 2 more" for a limit of three.
func Some[Name ~string](names []Name, limit int) string {
	shown := make([]string, min(len(names), limit))
	for i := range shown {
		shown[i] = string(names[i])
	}
	if more := len(names) - limit; more > 0 {
		return fmt.Sprintf("%s and %d more", strings.Join(shown, ", "), more)
	}
	return strings.Join(shown, ", ")
}

// Count gives "1 node" or "2 nodes".
func Count(n int, noun string) string {
	if n != 1 {
		noun += "s"
	}
	return fmt.Sprintf("%d %s", n, noun)
}

// Stamp gives the date and the time, in UTC.
func Stamp(t time.Time) string { return t.UTC().Format(time.RFC3339) }

// Clock gives the time of day, in UTC.
func Clock(t time.Time) string { return t.UTC().Format(time.TimeOnly) + "Z" }

// Capital gives text with its first letter in upper case.
func Capital(text string) string {
	first, size := utf8.DecodeRuneInString(text)
	if size == 0 {
		return ""
	}
	return string(unicode.ToUpper(first)) + text[size:]
}
