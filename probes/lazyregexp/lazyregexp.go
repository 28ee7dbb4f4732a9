// Package lazyregexp compiles a fixed pattern when it is first used.
//
// The agent is three processes of one program. Patterns compiled at start would take
// memory in each, though two use none and a healthy node needs few.
package lazyregexp

import (
	"regexp"
	"sync"
	"testing"
)

// Regexp has those methods of regexp.Regexp that are in use. It is safe for concurrent use.
type Regexp struct{ compiled func() *regexp.Regexp }

// New takes a pattern that is known to compile. In a test it compiles at once, so that a bad one fails every test.
func New(pattern string) *Regexp {
	r := &Regexp{sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(pattern) })}
	if testing.Testing() {
		r.compiled()
	}
	return r
}

// FindStringSubmatch is regexp's.
func (r *Regexp) FindStringSubmatch(s string) []string { return r.compiled().FindStringSubmatch(s) }

// FindStringSubmatchIndex is regexp's.
func (r *Regexp) FindStringSubmatchIndex(s string) []int {
	return r.compiled().FindStringSubmatchIndex(s)
}

// MatchString is regexp's.
func (r *Regexp) MatchString(s string) bool { return r.compiled().MatchString(s) }

// FindString is regexp's.
func (r *Regexp) FindString(s string) string { return r.compiled().FindString(s) }

// FindSubmatch is regexp's.
func (r *Regexp) FindSubmatch(b []byte) [][]byte { return r.compiled().FindSubmatch(b) }

// Match is regexp's.
func (r *Regexp) Match(b []byte) bool { return r.compiled().Match(b) }

// ReplaceAllString is regexp's.
func (r *Regexp) ReplaceAllString(s, with string) string {
	return r.compiled().ReplaceAllString(s, with)
}

// ReplaceAllStringFunc is regexp's.
func (r *Regexp) ReplaceAllStringFunc(s string, with func(string) string) string {
	return r.compiled().ReplaceAllStringFunc(s, with)
}

// SubexpIndex is regexp's.
func (r *Regexp) SubexpIndex(name string) int { return r.compiled().SubexpIndex(name) }
