package main

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/spf13/cobra"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/client-go/tools/clientcmd"

	"github.com/nodesleuth/nodesleuth/agent/uninstall"
)

func newRemoveConditionsCommand() *cobra.Command {
	var options uninstall.Options
	var overrides clientcmd.ConfigOverrides
	var timeout time.Duration
	rules := clientcmd.NewDefaultClientConfigLoadingRules()
	rules.MigrationRules = nil // They would write in the user's home.
	cmd := &cobra.Command{
		Use:   "remove-conditions",
		Short: "Remove nodesleuth's conditions from every Node, after an uninstall",
		Long: "Remove nodesleuth's conditions from every Node, and change nothing else. Kubernetes never removes them.\n" +
			"It refuses while the agents' pods run. It cannot see an agent that runs on a host: stop those first.",
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			if len(validation.IsDNS1123Label(options.Namespace)) > 0 {
				return fmt.Errorf("--agent-namespace %q cannot be a namespace's name", options.Namespace)
			}
			if options.Wait < 0 || timeout <= options.Wait {
				return fmt.Errorf("--wait %s must be at least 0s, and less than --timeout %s", options.Wait, timeout)
			}
			config, err := clientcmd.NewNonInteractiveDeferredLoadingClientConfig(rules, &overrides).ClientConfig()
			if clientcmd.IsEmptyConfig(err) {
				return errors.New("no cluster: give --kubeconfig or set KUBECONFIG")
			} else if err != nil {
				return fmt.Errorf("cannot read the kubeconfig: %w", err)
			}
			ctx, cancel := context.WithTimeoutCause(cmd.Context(), timeout, fmt.Errorf("--timeout %s has passed", timeout))
			defer cancel()
			return uninstall.RemoveConditions(ctx, config, options, cmd.OutOrStdout())
		},
	}
	flags := cmd.Flags()
	flags.StringVar(&rules.ExplicitPath, "kubeconfig", "", "your credentials `file` (default: as for kubectl, else the pod's service account)")
	flags.StringVar(&overrides.CurrentContext, "context", "", "the kubeconfig's context of that `name`")
	flags.StringVar(&options.Namespace, "agent-namespace", "nodesleuth", "the `namespace` of the agents' pods")
	flags.DurationVar(&options.Wait, "wait", 30*time.Second, "how long to wait for the agents' pods to go")
	flags.BoolVar(&options.Force, "force", false, "go on after that wait, although agents run")
	flags.BoolVar(&options.DryRun, "dry-run", false, "say what would be removed, and change nothing")
	flags.DurationVar(&timeout, "timeout", 10*time.Minute, "how long all of it may take")
	return cmd
}
