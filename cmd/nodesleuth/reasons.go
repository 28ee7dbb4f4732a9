package main

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/nodesleuth/nodesleuth/agent/diagnose"
	"github.com/nodesleuth/nodesleuth/agent/render"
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
			entries, format := diagnose.NewRulebook(config.Tuning).Entries(), render.Table
			if len(args) == 1 {
				format = render.Text
				entries = slices.DeleteFunc(entries, func(e diagnose.Entry) bool { return !strings.EqualFold(string(e.Reason), args[0]) })
				if len(entries) == 0 {
					return fmt.Errorf("there is no reason %q; nodesleuth reasons lists them", args[0])
				}
			}
			return render.Reasons(cmd.OutOrStdout(), cmp.Or(render.Format(output), format), entries)
		},
	}
	settings.addFlag(cmd)
	cmd.Flags().StringVarP(&output, "output", "o", "", "the `format`: table, text, markdown, json or yaml")
	return cmd
}
