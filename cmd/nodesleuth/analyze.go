package main

import (
	"errors"
	"fmt"
	"os"
	"time"

	"github.com/spf13/cobra"
	"golang.org/x/term"

	"github.com/nodesleuth/nodesleuth/agent/analyze"
	"github.com/nodesleuth/nodesleuth/agent/render"
)

func newAnalyzeCommand() *cobra.Command {
	var format render.Format
	var options analyze.Options
	var zone string
	cmd := &cobra.Command{
		Use:   "analyze [FILE...]",
		Short: "Find the causes in saved logs, Events or a bundle",
		Long: `Find the causes in what you have saved: the logs of a kubelet, a runtime or a kernel, kubectl's Events or describe,
an export from CloudWatch, Loki, Cloud Logging or Elasticsearch, or a directory or an archive of those.
Given a bundle, it replays that through the rules.
It needs no cluster and no root. With no FILE, or with -, it reads standard input.

It exits with 0 if it finds nothing, 1 if it finds a cause, and 2 if it cannot tell.`,
		Example: `  journalctl --unit kubelet --since -1h | nodesleuth analyze
  kubectl describe pod db-0 | nodesleuth analyze
  nodesleuth analyze kubelet.log.gz dmesg.txt
  nodesleuth analyze nodesleuth-worker-1.tar.gz`,
		RunE: func(cmd *cobra.Command, names []string) (err error) {
			if options.Zone, err = parseZone(zone); err != nil {
				return err
			}
			if options.Year != 0 && (options.Year < 2000 || options.Year > 2200) {
				return fmt.Errorf("--year %d: give all four digits, such as %d", options.Year, time.Now().Year())
			}
			if len(names) == 0 {
				names = []string{"-"}
				if in, ok := cmd.InOrStdin().(*os.File); ok && term.IsTerminal(int(in.Fd())) {
					cmd.PrintErrln("Paste the log, then press Ctrl-D. A terminal cuts lines at 4 KiB, so a file is better.")
				}
			}
			options.Stdin, options.Progress = cmd.InOrStdin(), cmd.ErrOrStderr()
			switch replay, err := replayIfBundle(cmd.Context(), names, &options.Stdin); {
			case err != nil:
				return err
			case replay != nil:
				return render.Replay(cmd.OutOrStdout(), format, *replay)
			}
			report, err := analyze.Run(cmd.Context(), names, options)
			if err != nil {
				return err
			}
			if format.IsData() {
				err = render.WriteData(cmd.OutOrStdout(), format, report)
			} else {
				err = report.Print(format.NewPage(cmd.OutOrStdout()))
			}
			if err != nil {
				return err
			}
			return report.Outcome()
		},
	}
	format.AddFlag(cmd)
	cmd.Flags().IntVar(&options.Year, "year", 0, "the `year` in which the log starts, if its times have none")
	cmd.Flags().StringVar(&zone, "zone", "", "the `zone` of times that have none, such as Europe/Berlin, +05:30 or Local")
	return cmd
}

func parseZone(name string) (zone *time.Location, err error) {
	if name == "" {
		return nil, nil
	}
	for _, layout := range []string{"-07:00", "-0700", "-07"} {
		if at, err := time.Parse(layout, name); err == nil {
			_, offset := at.Zone()
			return time.FixedZone(name, offset), nil
		}
	}
	if zone, err = time.LoadLocation(name); err != nil {
		return nil, errors.New("--zone " + name + ": give a name such as Europe/Berlin, or an offset such as +05:30")
	}
	return zone, nil
}
