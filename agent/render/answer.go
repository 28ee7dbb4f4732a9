// Package render is how the commands end: text for people, JSON or YAML, and an exit status.
// It redacts and escapes all of it, since much comes from logs and from objects that anyone may have written.
package render

import (
	"errors"
	"fmt"
	"io"

	"github.com/nodesleuth/nodesleuth/probes/quote"
)

// ErrFindings ends a command that has printed findings.
var ErrFindings = errors.New("there are findings")

// ErrUnverified ends a command that has no finding, but has quoted an Event that tells of one.
var ErrUnverified = errors.New("cannot tell: an Event in nodesleuth's name tells of a problem, but cannot be verified")

// Outcome is what a command returns once it has printed that many findings.
func Outcome(findings int) error {
	if findings > 0 {
		return ErrFindings
	}
	return nil
}

// ExitStatus is 0 for nothing found, 1 for findings, and 2 for a command that could not run. It prints why not.
func ExitStatus(err error, program string, stderr io.Writer) int {
	switch {
	case err == nil:
		return 0
	case errors.Is(err, ErrFindings):
		return 1
	default:
		_, _ = fmt.Fprintf(stderr, "%s: %s\n", program, quote.RedactLines(err.Error())) // There is nowhere else to say it.
		return 2
	}
}
