package main

import (
	"errors"
	"fmt"
	"strings"

	"github.com/spf13/cobra"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/nodesleuth/nodesleuth/agent/bundle"
	"github.com/nodesleuth/nodesleuth/cmd/internal/version"
)

// recordCommands are those that read what the agents have recorded.
func recordCommands(o *options) []*cobra.Command {
	return []*cobra.Command{newHistoryCommand(o), newBundleCommand(o)}
}

func newBundleCommand(o *options) *cobra.Command {
	var node string
	var destination bundle.Destination
	cmd := &cobra.Command{
		Use:   "bundle --node NAME",
		Short: "Write one node's evidence to one file, for a ticket",
		Long: "Write a node's facts, findings, history and logged errors to one redacted .tar.gz, which nodesleuth analyze replays.\n" +
			"If the node's agent cannot be asked, the bundle has only what the API shows.\n\n" +
			"Exit status: 0 the file is written, 2 it is not.",
		Example:           "  kubectl sleuth bundle --node worker-1 --output-file worker-1.tar.gz",
		Args:              takes(0, 0, "its node as --node NAME"),
		ValidArgsFunction: cobra.NoFileCompletions,
		RunE: func(cmd *cobra.Command, _ []string) error {
			if node == "" {
				return errors.New("bundle needs --node NAME; kubectl get nodes lists them")
			}
			if err := errors.Join(checkRecordName("node", node), destination.Check(cmd.OutOrStdout())); err != nil {
				return err
			}
			client, _, err := o.connect()
			if err != nil {
				return err
			}
			archive, manifest, err := client.Bundle(cmd.Context(), node, version.Get().Version)
			if err != nil {
				return err
			}
			return destination.Save(archive, manifest, cmd.OutOrStdout(), cmd.ErrOrStderr())
		},
	}
	cmd.Flags().StringVar(&node, "node", "", "the `name` of the node")
	cobra.CheckErr(cmd.RegisterFlagCompletionFunc("node", o.completeNames(nodeNames)))
	destination.AddFlags(cmd)
	return cmd
}

// checkRecordName refuses what no object can be called. Such a name would have an empty history, and could change a field selector.
func checkRecordName(kind, name string) error {
	if len(validation.IsDNS1123Subdomain(name)) == 0 {
		return nil
	} else if lower := strings.ToLower(name); len(validation.IsDNS1123Subdomain(lower)) == 0 {
		return fmt.Errorf("%q cannot be a %s's name; did you mean %s?", name, kind, lower)
	}
	return fmt.Errorf("%q cannot be a %s's name", name, kind)
}
