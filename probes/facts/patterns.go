package facts

import (
	"regexp"
	"slices"
	"strings"
)

// An ErrorPattern is one wording of an error that a reason knows. The readers of live and of saved logs try it on each error.
type ErrorPattern struct {
	// Marker is text that the line must hold. It has no quote or backslash, since a line is searched before it is unescaped.
	Marker string
	// Regexp is optional. It is tried on the whole unescaped message, and only if that has the Marker.
	Regexp *regexp.Regexp
	// Unless is optional. A message that it matches does not fit, and is left to the later patterns.
	Unless *regexp.Regexp
	// Variant is optional. It tells a reason's patterns apart, since the error that is kept may have been cut.
	Variant string
	// Name is what a Signal that matches has as its Pattern. The engine sets it to the reason.
	Name string
}

// ErrorPatterns are in order of precedence.
type ErrorPatterns []ErrorPattern

// MayMatch is a cheap test of a line that is still escaped.
func (patterns ErrorPatterns) MayMatch(line string) bool {
	return slices.ContainsFunc(patterns, func(p ErrorPattern) bool { return strings.Contains(line, p.Marker) })
}

// Match returns the first pattern that fits a message.
func (patterns ErrorPatterns) Match(message string) (ErrorPattern, bool) {
	for _, p := range patterns {
		if strings.Contains(message, p.Marker) && (p.Regexp == nil || p.Regexp.MatchString(message)) && (p.Unless == nil || !p.Unless.MatchString(message)) {
			return p, true
		}
	}
	return ErrorPattern{}, false
}
