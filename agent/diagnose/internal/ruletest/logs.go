package ruletest

import (
	"regexp"
	"strings"
	"testing"

	"github.com/nodesleuth/nodesleuth/agent/diagnose"
	"github.com/nodesleuth/nodesleuth/agent/diagnose/internal/rule"
	"github.com/nodesleuth/nodesleuth/probes/facts"
	"github.com/nodesleuth/nodesleuth/probes/savedlog"
)

// Repeats adds an error that was logged every 10 s from first to last, with the Pattern that its text fits.
func (s *Scene) Repeats(signal facts.Signal, first, last int) {
	pattern, _ := diagnose.Patterns().Match(signal.Error)
	signal.Pattern, signal.Variant = pattern.Name, pattern.Variant
	s.Logged(signal, first, last)
	s.Log.Series[len(s.Log.Series)-1].Count = 1 + (last-first)/10
}

// Analyze returns what nodesleuth analyze finds in a pasted log.
func Analyze(t *testing.T, lines string) (findings []rule.Finding) {
	t.Helper()
	reader := savedlog.NewReader(savedlog.Options{Patterns: diagnose.SavedPatterns()})
	if _, err := reader.Read(savedlog.Input{Reader: strings.NewReader(lines), Saved: Start}); err != nil {
		t.Fatal(err)
	}
	for _, log := range reader.Logs() {
		findings = append(findings, diagnose.Diagnose(&facts.Snapshot{Saved: &log}, Start).Findings...)
	}
	return findings
}

var klogHeader = regexp.MustCompile(`(?m)^[EFIW]\d{4} .*?\] `)

// WantAnalyzed requires one finding of the reason, with each part in its summary or its quotes.
// The lines are also tried as a mail quotes them, and without their headers.
func WantAnalyzed(t *testing.T, lines string, reason rule.Reason, parts ...string) {
	t.Helper()
	for _, text := range []string{lines, "> " + strings.ReplaceAll(lines, "\n", "\r\n> "), klogHeader.ReplaceAllString(lines, "")} {
		found := Analyze(t, text)
		if len(found) != 1 || found[0].Reason != reason {
			t.Errorf("want only %s, got %+v, of:\n%s", reason, found, text)
			continue
		}
		said := found[0].Summary + "\n" + strings.Join(found[0].Log.Quotes, "\n")
		for _, part := range parts {
			if !strings.Contains(said, part) {
				t.Errorf("%q is missing from: %s", part, said)
			}
		}
	}
}
