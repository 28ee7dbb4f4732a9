package kubeletlog

import (
	"cmp"
	"strings"

	"github.com/nodesleuth/nodesleuth/probes/facts"
	"github.com/nodesleuth/nodesleuth/probes/quote"
	"github.com/nodesleuth/nodesleuth/probes/substr"
)

// withPattern names the pattern that a message fits. signal is zero if no recognizer knew the message, and stays so if none fits.
func withPattern(signal facts.Signal, rec record, text string, patterns facts.ErrorPatterns) facts.Signal {
	pattern, ok := patterns.Match(text)
	if !ok || quotesPod(text) || strings.Contains(text, "applyFSGroup failed") { // That error names one of the volume's files.
		return signal
	}
	if signal.Kind == 0 {
		pod, syncText := syncError(rec)
		signal = facts.Signal{Kind: facts.OtherError, Pod: cmp.Or(pod, rec.pod), Error: quote.Innermost(cmp.Or(syncText, text))}
	}
	signal.Pattern, signal.Variant = pattern.Name, pattern.Variant
	return signal
}

// quotesPod reports whether a message holds a pod's spec, an image name that is not valid, or the output of its probe, which can say anything.
func quotesPod(text string) bool {
	return substr.ContainsAny(text, "&Container{", "robe failed", " probe for ", "robe errored", "ExecSync", "InvalidImageName", "default image tag")
}

// text gives the record as one message, without its quoting.
func (rec record) text() string {
	if rec.err == "" {
		return unescape(rec.msg)
	}
	return unescape(rec.msg + ": " + rec.err)
}
