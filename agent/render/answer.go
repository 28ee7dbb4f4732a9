// Package render is how the commands end: text for people or JSON, and an exit status.
// It redacts and escapes all of it, since much comes from logs and from objects that anyone may have written.
package render

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"

	"github.com/spf13/cobra"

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

// Format is the value of --output.
type Format string

// The formats. Only nodesleuth reasons has the last two.
const (
	Text     Format = "text"
	JSON     Format = "json"
	Table    Format = "table"
	Markdown Format = "markdown"
)

// AddFlag gives cmd the flag --output.
func (f *Format) AddFlag(cmd *cobra.Command) {
	*f = Text
	cmd.Flags().VarP(f, "output", "o", "text or json")
	// It fails only for a flag that is missing or has a function already.
	_ = cmd.RegisterFlagCompletionFunc("output", cobra.FixedCompletions([]string{string(Text), string(JSON)}, cobra.ShellCompDirectiveNoFileComp))
}

// Set implements pflag.Value.
func (f *Format) Set(value string) error {
	if *f = Format(value); *f != Text && *f != JSON {
		return errors.New("use text or json")
	}
	return nil
}

func (f *Format) String() string { return string(*f) }

// Type implements pflag.Value.
func (*Format) Type() string { return "format" }

// write prints an answer as JSON, or as the text that describe adds to a page.
func write[Answer any](out io.Writer, format Format, answer Answer, describe func(*Page, Answer)) error {
	if format == JSON {
		return WriteJSON(out, answer)
	}
	page := NewPage(out)
	describe(page, answer)
	return page.Flush()
}

// WriteJSON prints one indented object.
func WriteJSON[T any](w io.Writer, object T) error {
	encoder := json.NewEncoder(quote.JSONWriter{To: w})
	encoder.SetIndent("", "  ")
	encoder.SetEscapeHTML(false)
	return encoder.Encode(object)
}
