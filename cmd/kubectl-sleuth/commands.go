package main

import (
	"errors"
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"github.com/nodesleuth/nodesleuth/agent/render"
)

func newPodCommand(o *options) *cobra.Command {
	var format render.Format
	cmd := &cobra.Command{
		Use:               "pod NAME",
		Aliases:           []string{"pods", "po"},
		Short:             "Say why a pod is stuck",
		Example:           "  kubectl sleuth pod db-0 --namespace shop",
		Args:              takes(1, 1, "the name of one pod"),
		ValidArgsFunction: firstArgument(o.completeNames(pods)),
		RunE: func(cmd *cobra.Command, args []string) error {
			client, namespace, err := o.connect()
			if err != nil {
				return err
			}
			name := strings.TrimPrefix(args[0], "pod/")
			// That is how a finding names a pod.
			if given, rest, ok := strings.Cut(name, "/"); ok && given != "" {
				namespace, name = given, rest
			}
			view, err := client.Pod(cmd.Context(), namespace, name)
			if err != nil {
				return err
			}
			recordScene(view)
			return render.Pod(cmd.OutOrStdout(), format, view.Report())
		},
	}
	format.AddFlag(cmd)
	return cmd
}

func newVolumeCommand(o *options) *cobra.Command {
	var format render.Format
	var nodes []string
	cmd := &cobra.Command{
		Use:     "volume [NAME]",
		Aliases: []string{"volumes"},
		Short:   "Say who holds a volume and whether a detach is safe, or list all that are stuck or at risk",
		Example: "  kubectl sleuth volume pvc-0a1b2c3d\n  kubectl sleuth volume pvc/data-db-0 --namespace shop\n  kubectl sleuth volume",
		Args:    takes(0, 1, "the name of one PersistentVolume or claim, or none"),

		ValidArgsFunction: firstArgument(o.completeNames(claims, volumes)),
		RunE: func(cmd *cobra.Command, args []string) error {
			if len(args) == 0 && len(nodes) > 0 {
				return errors.New("--node needs the name of a volume")
			}
			client, namespace, err := o.connect()
			if err != nil {
				return err
			}
			if len(args) == 0 {
				view, err := client.Storage(cmd.Context())
				if err != nil {
					return err
				}
				recordScene(view)
				return render.Storage(cmd.OutOrStdout(), format, view.Report())
			}
			view, err := client.Volume(cmd.Context(), namespace, args[0], nodes)
			if err != nil {
				return err
			}
			recordScene(view)
			return render.Volume(cmd.OutOrStdout(), format, view.Report())
		},
	}
	format.AddFlag(cmd)
	cmd.Flags().StringSliceVar(&nodes, "node", nil, "also give a verdict on this `node`, which the API may no longer tie to the volume")
	cobra.CheckErr(cmd.RegisterFlagCompletionFunc("node", o.completeNames(nodeNames)))
	return cmd
}

func newNodesCommand(o *options) *cobra.Command {
	var format render.Format
	cmd := &cobra.Command{
		Use:               "nodes",
		Short:             "Show the whole fleet by cause",
		Args:              takes(0, 0, "no name"),
		ValidArgsFunction: cobra.NoFileCompletions,
		RunE: func(cmd *cobra.Command, _ []string) error {
			client, _, err := o.connect()
			if err != nil {
				return err
			}
			view, err := client.Fleet(cmd.Context())
			if err != nil {
				return err
			}
			recordScene(view)
			return render.Fleet(cmd.OutOrStdout(), format, view.Report())
		},
	}
	format.AddFlag(cmd)
	return cmd
}

func takes(least, most int, what string) cobra.PositionalArgs {
	return func(cmd *cobra.Command, args []string) error {
		if len(args) < least || len(args) > most {
			return fmt.Errorf("%s takes %s; see %s --help", cmd.Name(), what, cmd.CommandPath())
		}
		return nil
	}
}
