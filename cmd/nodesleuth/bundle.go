package main

import (
	"github.com/spf13/cobra"

	"github.com/nodesleuth/nodesleuth/agent"
	"github.com/nodesleuth/nodesleuth/agent/api"
	"github.com/nodesleuth/nodesleuth/agent/bundle"
	"github.com/nodesleuth/nodesleuth/cmd/internal/version"
)

func newBundleCommand() *cobra.Command {
	var options agent.Options
	var destination bundle.Destination
	var settings configFile
	cmd := &cobra.Command{
		Use:   "bundle",
		Short: "Write this node's evidence to one file, for a ticket",
		Long: "Write this node's facts, findings, history and logged errors to one redacted .tar.gz, which nodesleuth analyze replays.\n" +
			"It takes them from the running agent. If there is none, it looks at the node as check does, so run it as root. It needs no apiserver.\n\n" +
			"Exit status: 0 the file is written, 2 it is not.",
		Example: "  sudo nodesleuth bundle --output-file worker-1.tar.gz",
		Args:    cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			if err := prepareOneLook(cmd, &options, &settings); err != nil {
				return err
			}
			if err := destination.Check(cmd.OutOrStdout()); err != nil {
				return err
			}
			options.Version = version.Get().Version
			archive, manifest, err := agent.Bundle(cmd.Context(), options)
			if err != nil {
				return err
			}
			return destination.Save(archive, manifest, cmd.OutOrStdout(), cmd.ErrOrStderr())
		},
	}
	addNodeFlags(cmd, &options)
	settings.addFlag(cmd)
	destination.AddFlags(cmd)
	cmd.Flags().IntVar(&options.StatePort, "state-port", api.DefaultPort, "the `port` on 127.0.0.1 at which to ask the running agent; 0 to ask none")
	cmd.Flags().StringVar(&options.HistoryDir, "history-dir", defaultHistoryDir, "the `directory` from which to read the history, if no agent answers")
	return cmd
}
