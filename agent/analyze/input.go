// Package analyze reads saved and pasted logs, and has the rules judge them.
package analyze

import (
	"context"
	"errors"
	"io"
	"strings"

	"github.com/nodesleuth/nodesleuth/agent/diagnose"
	"github.com/nodesleuth/nodesleuth/probes/savedlog"
)

const standardInput = "standard input"

// Options say where the input comes from, and what its times leave out.
type Options struct {
	savedlog.Options
	// Stdin is read for the name "-".
	Stdin io.Reader
	// Progress shows how much has been read, if it is a terminal.
	Progress io.Writer
}

// Run fails if a named file cannot be read, if no line is recognised, or if it finds nothing but has not understood all that it was given.
func Run(ctx context.Context, files []string, options Options) (*Report, error) {
	options.Patterns = diagnose.SavedPatterns()
	for _, entry := range diagnose.Catalogue() {
		options.AgentReasons = append(options.AgentReasons, string(entry.Reason))
	}
	w := &walker{ctx: ctx, options: options, reader: savedlog.NewReader(options.Options)}
	for _, name := range files {
		if err := w.readArgument(name); err != nil {
			return nil, err
		}
	}
	report := &Report{Lines: w.lines, Recognised: w.recognised, Warnings: w.warnings.sentences()}
	switch {
	case report.Recognised > 0:
	case report.Lines == 0:
		return nil, withWarnings("the input is empty or unreadable, so nothing was checked.", report)
	default:
		return nil, withWarnings("no line is recognised as a kubelet's, a container runtime's, a kernel's or an Event, so nothing was checked. "+
			"Give it the output of journalctl --unit kubelet, dmesg or kubectl describe pod.", report)
	}
	report.judge(w.reader.Logs())
	report.addAgentEvents(w.reader.AgentEvents())
	switch isClear := report.Outcome() == nil; {
	case isClear && len(w.missed) > 0:
		return nil, withWarnings("cannot tell: what was read shows no cause, but not all of "+nameSome(w.missed)+" was understood.", report)
	case isClear && len(w.waiting) > 0:
		return nil, withWarnings("cannot tell: the Events do not show why "+nameSome(w.waiting)+" is still Pending or Terminating. "+
			"Add its node's journalctl --unit kubelet, or run kubectl sleuth pod NAME.", report)
	}
	return report, nil
}

func withWarnings(problem string, report *Report) error {
	return errors.New(strings.Join(append([]string{problem}, report.Warnings...), " "))
}
