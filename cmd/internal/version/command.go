package version

import (
	"fmt"

	"github.com/spf13/cobra"

	"github.com/nodesleuth/nodesleuth/agent/render"
)

const page = `%s %s
  commit:   %s
  tree:     %s
  go:       %s
  platform: %s
  cgo:      %t
`

// NewCommand returns the subcommand "version".
func NewCommand() *cobra.Command {
	var format render.Format
	cmd := &cobra.Command{
		Use:               "version",
		Short:             "Print what this program was built from",
		Args:              cobra.NoArgs,
		ValidArgsFunction: cobra.NoFileCompletions,
		RunE: func(cmd *cobra.Command, _ []string) error {
			info := Get()
			if format.IsData() {
				return render.WriteData(cmd.OutOrStdout(), format, info)
			}
			_, err := fmt.Fprintf(cmd.OutOrStdout(), page, cmd.Root().DisplayName(), info.Version, info.Commit, info.Tree, info.GoVersion, info.Platform, info.Cgo)
			return err
		},
	}
	format.AddFlag(cmd)
	return cmd
}
