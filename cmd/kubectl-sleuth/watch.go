package main

import (
	"context"
	"io"
	"time"

	"github.com/spf13/cobra"

	"github.com/nodesleuth/nodesleuth/agent/render"
	"github.com/nodesleuth/nodesleuth/probes/retry"
)

const (
	// A watch reads anew, since no watch of the API shows what the agents find. It pauses for at least minPause, and for
	// pauseFactor times as long as the reading took, so that it goes easy on a large or struggling cluster.
	minPause    = 2 * time.Second
	pauseFactor = 3
)

// gist is what each report has.
type gist interface{ Gist() string }

// answer prints the report on what read gives, once or, with --watch, whenever it changes. It returns the last outcome.
func answer[View interface{ Report() Report }, Report gist](
	cmd *cobra.Command, q *question, read func(context.Context) (View, error), write func(io.Writer, render.Format, Report) error,
) error {
	began := time.Now()
	view, err := read(cmd.Context())
	if err != nil {
		return err
	}
	recordScene(view)
	if !q.watch {
		return write(cmd.OutOrStdout(), q.format, view.Report())
	}

	out, shown, outcome := cmd.OutOrStdout(), "", error(nil)
	for isFirst := true; ; isFirst = false {
		// An object may come back, as a StatefulSet's pod does, and so may the apiserver.
		if err != nil && err.Error() != shown {
			shown, outcome = err.Error(), err
			render.ExitStatus(err, cmd.Root().DisplayName(), cmd.ErrOrStderr())
		} else if err == nil {
			if report := view.Report(); isFirst || report.Gist() != shown {
				if err := render.BeginAnswer(out, q.format, time.Now(), isFirst); err != nil {
					return err
				}
				shown, outcome = report.Gist(), write(out, q.format, report)
			}
		}
		if !retry.Sleep(cmd.Context(), max(minPause, pauseFactor*time.Since(began))) {
			return outcome
		}
		began = time.Now()
		if view, err = read(cmd.Context()); cmd.Context().Err() != nil {
			return outcome
		}
	}
}
