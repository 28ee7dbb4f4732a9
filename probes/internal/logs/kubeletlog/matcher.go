package kubeletlog

import (
	"regexp"
	"sync"
	"time"

	"github.com/nodesleuth/nodesleuth/probes/facts"
	"github.com/nodesleuth/nodesleuth/probes/quote"
)

// A Pattern is tried on what follows a message's klog header, or on the whole of a JSON line.
type Pattern struct {
	Name   string
	Regexp *regexp.Regexp
	// MaxQuiet is the longest gap between two matches that still count as one run.
	MaxQuiet time.Duration
}

// Matcher counts the messages that fit users' own patterns. It is safe for concurrent use.
type Matcher struct {
	patterns []Pattern

	mu   sync.Mutex
	runs map[string]run
}

// run keeps its latest message unredacted until Matches is called, so that a flood is not redacted line by line.
type run struct {
	facts.Matches
	raw     string
	pattern *regexp.Regexp
}

// NewMatcher takes patterns with different names.
func NewMatcher(patterns []Pattern) *Matcher {
	return &Matcher{patterns: patterns, runs: map[string]run{}}
}

// Add takes a whole message, and may keep a reference to it. It reports whether any pattern fits.
func (m *Matcher) Add(at time.Time, message string) (fits bool) {
	if len(m.patterns) == 0 {
		return false
	}
	if body, ok := cutHeader(message); ok {
		message = body
	}
	for _, pattern := range m.patterns {
		if pattern.Regexp.MatchString(message) {
			m.count(pattern, at, message)
			fits = true
		}
	}
	return fits
}

func (m *Matcher) count(pattern Pattern, at time.Time, message string) {
	m.mu.Lock()
	defer m.mu.Unlock()
	r := m.runs[pattern.Name]
	if r.Count == 0 || at.Sub(r.Last).Abs() > pattern.MaxQuiet {
		r.First, r.Count = at, 0
	}
	r.Last, r.Count, r.raw, r.pattern = at, r.Count+1, message, pattern.Regexp
	m.runs[pattern.Name] = r
}

// Matches returns, by name, the latest run of each pattern that has one.
func (m *Matcher) Matches() map[string]facts.Matches {
	m.mu.Lock()
	defer m.mu.Unlock()
	matches := make(map[string]facts.Matches, len(m.runs))
	for name, r := range m.runs {
		if r.raw != "" {
			r.Text, r.raw = quote.Around(r.raw, r.pattern), ""
			m.runs[name] = r
		}
		matches[name] = r.Matches
	}
	return matches
}
