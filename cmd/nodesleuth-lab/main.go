// Command nodesleuth-lab runs throwaway Kubernetes clusters on this machine.
package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"os/signal"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"

	"github.com/spf13/cobra"

	"github.com/nodesleuth/nodesleuth/deploy/lab/cluster"
	"github.com/nodesleuth/nodesleuth/deploy/lab/demo"
	"github.com/nodesleuth/nodesleuth/deploy/lab/install"
	"github.com/nodesleuth/nodesleuth/deploy/lab/prometheus"
	"github.com/nodesleuth/nodesleuth/deploy/lab/vm"
)

const maxWorkers = 100

type options struct {
	version, agent, manifest string
	workers                  int
	jsonLogs, emulated       bool
}

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), syscall.SIGINT, syscall.SIGTERM, syscall.SIGHUP)
	err := newRootCommand().ExecuteContext(ctx)
	if err != nil && ctx.Err() != nil {
		err = errors.New("interrupted")
	}
	stop()
	if err != nil {
		fmt.Fprintln(os.Stderr, "nodesleuth-lab:", err)
		os.Exit(2)
	}
}

func newRootCommand() *cobra.Command {
	var o options
	root := &cobra.Command{
		Use:   "nodesleuth-lab",
		Short: "Run a throwaway Kubernetes cluster in private namespaces",
		Long: "Run a throwaway Kubernetes cluster in private namespaces. It needs root, and installs what it lacks.\n" +
			"Kubernetes comes from the folder in $NODESLEUTH_KUBERNETES_DIR, else from conda-forge if micromamba is\n" +
			"installed, else from the official downloads.",
		SilenceErrors: true,
		SilenceUsage:  true,
	}
	flags := root.PersistentFlags()
	flags.StringVar(&o.version, "kubernetes", install.DefaultVersion, "the Kubernetes `version`")
	flags.BoolVar(&o.jsonLogs, "json-logs", false, "have the kubelets log JSON")
	flags.StringVar(&o.agent, "agent", "bin/nodesleuth", "the agent's `binary`")
	flags.StringVar(&o.manifest, "manifest", "deploy/nodesleuth.yaml", "the `file` that installs the agent")

	up := &cobra.Command{
		Use: "up", Short: "Start a cluster with the agent, and a shell in it; leaving the shell removes it", Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			if o.workers < 1 || o.workers > maxWorkers {
				return fmt.Errorf("--workers %d: give 1 to %d", o.workers, maxWorkers)
			}
			programs, err := filepath.Abs(filepath.Dir(o.agent))
			if err != nil {
				return err
			}
			return withCluster(cmd.Context(), o, o.workers, func(k8s *cluster.Cluster, _ []*cluster.Worker) error {
				k8s.Control.Env = firstOnPath(programs, k8s.Control.Env)
				fmt.Println("==> kubectl, kubectl sleuth and nodesleuth work in this shell. Exit it to remove the cluster")
				fmt.Println("==> Pods can use the image", cluster.WorkloadImage)
				// Ctrl-C now belongs to the shell, and its exit status to the user.
				ctx, stop := signal.NotifyContext(context.WithoutCancel(cmd.Context()), syscall.SIGTERM, syscall.SIGHUP)
				defer stop()
				if err := k8s.Shell(ctx); !errors.As(err, new(*exec.ExitError)) {
					return err
				}
				return nil
			})
		},
	}
	up.Flags().BoolVar(&o.emulated, "vm", false, "make each worker a Debian machine under QEMU, with systemd, cgroup v2 and AppArmor")
	up.Flags().IntVar(&o.workers, "workers", 1, "how many workers to start")

	root.AddCommand(up, &cobra.Command{
		Use: "demo", Short: "Cause an incident, show its cause, end it and clean up", Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			plugin, err := filepath.Abs(filepath.Join(filepath.Dir(o.agent), "kubectl-sleuth"))
			if err != nil {
				return err
			}
			return withCluster(cmd.Context(), o, 1, func(_ *cluster.Cluster, workers []*cluster.Worker) error {
				return demo.Run(cmd.Context(), workers[0], plugin, os.Stdout)
			})
		},
	}, &cobra.Command{
		Use: "setup", Short: "Install what the lab needs, and start nothing", Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			if _, err := setUp(cmd.Context(), o); err != nil {
				return err
			}
			return prometheus.Install(cmd.Context(), os.Stdout)
		},
	})
	return root
}

// firstOnPath gives a copy of env in which dir's programs are found before any that the machine has installed.
func firstOnPath(dir string, env []string) []string {
	env = slices.Clone(env)
	for i, variable := range env {
		if path, ok := strings.CutPrefix(variable, "PATH="); ok {
			env[i] = "PATH=" + dir + ":" + path
		}
	}
	return env
}

func setUp(ctx context.Context, o options) (install.Release, error) {
	if err := install.Base(ctx, os.Stdout); err != nil {
		return install.Release{}, err
	}
	return install.FindRelease(ctx, o.version, os.Stdout)
}

func withCluster(ctx context.Context, o options, count int, use func(*cluster.Cluster, []*cluster.Worker) error) (err error) {
	release, err := setUp(ctx, o)
	if err != nil {
		return err
	}
	release.JSONLogs = o.jsonLogs
	k8s, err := cluster.Start(ctx, release, os.Stdout)
	if err != nil {
		return err
	}
	defer func() {
		fmt.Println("==> Removing the cluster")
		err = errors.Join(err, k8s.Close())
	}()
	if err := k8s.InstallAgent(ctx, o.agent, o.manifest); err != nil {
		return err
	}
	workers := make([]*cluster.Worker, count)
	for i := range workers {
		if workers[i], err = addWorker(ctx, k8s, "worker-"+strconv.Itoa(i+1), o.emulated); err != nil {
			return err
		}
	}
	for _, worker := range workers {
		if _, err := worker.AwaitAgent(ctx); err != nil {
			return err
		}
	}
	return use(k8s, workers)
}

func addWorker(ctx context.Context, k8s *cluster.Cluster, name string, emulated bool) (*cluster.Worker, error) {
	if !emulated {
		return k8s.AddWorker(ctx, name)
	}
	disk, err := vm.BuildDisk(ctx, os.Stdout)
	if err != nil {
		return nil, err
	}
	node, err := vm.AddNode(ctx, k8s, name, disk, 1)
	if err != nil {
		return nil, err
	}
	k8s.Announce("To run a command on %s: %s", name, node.ShellHint())
	return node.Worker, nil
}
