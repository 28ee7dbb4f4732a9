package main

import (
	"cmp"
	"errors"
	"os"

	"github.com/go-logr/logr"
	"github.com/spf13/cobra"
	"k8s.io/klog/v2"

	"github.com/nodesleuth/nodesleuth/agent"
	"github.com/nodesleuth/nodesleuth/agent/api"
	"github.com/nodesleuth/nodesleuth/agent/render"
	"github.com/nodesleuth/nodesleuth/agent/watch"
)

// podHostRoot is where the manifest mounts the host. kubectl exec does not pass on the agent's flags.
const podHostRoot = "/host"

func newCheckCommand() *cobra.Command {
	var options agent.Options
	var format render.Format
	var watching bool
	var apiserver string
	var settings configFile
	cmd := &cobra.Command{
		Use:   "check",
		Short: "Look at this node once, or watch connects to an apiserver",
		Long: "Print this node's findings, each probe's health, and its volumes. Run it as root on the host, or in the agent's pod.\n" +
			"It writes nothing to the cluster, and needs no apiserver. With --watch, print connections that hang, and where their packets die,\n" +
			"on any Linux host. The watch makes a few connects of its own, to see whether large packets are lost.\n\n" +
			"Exit status: 0 nothing found, 1 findings, 2 could not run or could not see.",
		Example: "  sudo nodesleuth check\n  sudo nodesleuth check --watch --apiserver api.example.com:6443",
		Args:    cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			if err := prepareOneLook(cmd, &options, &settings); err != nil {
				return err
			}
			switch {
			case watching && apiserver == "":
				return errors.New("--watch needs --apiserver, the address to watch")
			case watching:
				problems, err := watch.Connects(cmd.Context(), options.HostRoot, apiserver, func(line api.WatchLine) error {
					return render.WatchLine(cmd.OutOrStdout(), format, line)
				})
				return cmp.Or(err, render.Outcome(problems))
			case apiserver != "":
				return errors.New("--apiserver goes with --watch; to give the kubelet's address, use --kubelet-apiserver")
			}
			checked, err := agent.Check(cmd.Context(), options)
			if err != nil {
				return err
			}
			return render.Check(cmd.OutOrStdout(), format, checked)
		},
	}
	addNodeFlags(cmd, &options)
	settings.addFlag(cmd)
	format.AddFlag(cmd)
	cmd.Flags().BoolVar(&watching, "watch", false, "print connects to --apiserver that hang, until Ctrl-C")
	cmd.Flags().StringVar(&apiserver, "apiserver", "", "the `address` to watch: a URL or HOST:PORT")
	return cmd
}

// prepareOneLook completes the options of a command that looks at the node once, on the host or in the agent's pod.
func prepareOneLook(cmd *cobra.Command, options *agent.Options, settings *configFile) (err error) {
	if options.Config, err = settings.load(); err != nil {
		return err
	}
	if _, err := os.Stat(podHostRoot + "/proc/1"); err == nil && !cmd.Flags().Changed("host-root") {
		options.HostRoot = podHostRoot
	}
	klog.SetLogger(logr.Discard()) // What matters of it is in the probes' health.
	return complete(options)
}
