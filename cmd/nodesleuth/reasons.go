package main

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/nodesleuth/nodesleuth/agent/diagnose"
	"github.com/nodesleuth/nodesleuth/agent/render/runbook"
)

func newReasonsCommand() *cobra.Command {
	var output string
	var settings configFile
	cmd := &cobra.Command{
		Use:   "reasons [REASON]",
		Short: "List the reasons, or print one's runbook",
		Long:  "List the reasons, or print one's runbook. With --config, check that file, and show the reasons as it changes them.",
		Args:  cobra.MaximumNArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			config, err := settings.load()
			if err != nil {
				return err
			}
			entries, format := diagnose.NewRulebook(config.Tuning).Entries(), runbook.Table
			if len(args) == 1 {
				format = runbook.Text
				entries = slices.DeleteFunc(entries, func(e diagnose.Entry) bool { return !strings.EqualFold(string(e.Reason), args[0]) })
				if len(entries) == 0 {
					return fmt.Errorf("there is no reason %q; nodesleuth reasons lists them", args[0])
				}
			}
			return runbook.Write(cmd.OutOrStdout(), cmp.Or(runbook.Format(output), format), entries)
		},
	}
	settings.addFlag(cmd)
	cmd.Flags().StringVarP(&output, "output", "o", "", "the `format`: table, text, markdown or json")
	return cmd
}
