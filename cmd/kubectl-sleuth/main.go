// Command kubectl-sleuth is a kubectl plugin that says why a pod is stuck, and whether a volume is safe to detach.
package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"path/filepath"
	"strings"
	"syscall"
	"time"

	"github.com/go-logr/logr"
	"github.com/spf13/cobra"
	"k8s.io/cli-runtime/pkg/genericclioptions"
	"k8s.io/klog/v2"

	"github.com/nodesleuth/nodesleuth/agent/api"
	"github.com/nodesleuth/nodesleuth/agent/cluster"
	"github.com/nodesleuth/nodesleuth/agent/render"
	"github.com/nodesleuth/nodesleuth/cmd/internal/version"
)

func main() {
	klog.SetLogger(logr.Discard()) // Whatever client-go fails at, the answer says.
	root := newRootCommand()
	// kubectl completes a plugin's arguments by running kubectl_complete-NAME, which can be a link to this program.
	if strings.HasPrefix(filepath.Base(os.Args[0]), "kubectl_complete-") {
		root.SetArgs(append([]string{cobra.ShellCompRequestCmd}, os.Args[1:]...))
	}
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	err := root.ExecuteContext(ctx)
	stop()
	os.Exit(render.ExitStatus(err, "kubectl sleuth", os.Stderr))
}

// options are the flags that all the commands have.
type options struct {
	kubectl *genericclioptions.ConfigFlags
	agents  cluster.Agents
}

func newRootCommand() *cobra.Command {
	root := &cobra.Command{
		Use:   "kubectl-sleuth TYPE/NAME",
		Short: "Say what is stuck and why, and whether a volume is safe to detach",
		Long: "Say what is stuck and why, and whether a volume is safe to detach. It only reads.\n\n" +
			"The exit status is 0 if nothing is found, 1 if something is, and 2 if it could not run or could not tell.",
		Example:       "  kubectl sleuth pods --all-namespaces\n  kubectl sleuth deploy/web --namespace shop\n  kubectl sleuth node worker-1",
		Annotations:   map[string]string{cobra.CommandDisplayNameAnnotation: "kubectl sleuth"},
		SilenceErrors: true,
		SilenceUsage:  true,
		// kubectl's own completion covers its plugins.
		CompletionOptions: cobra.CompletionOptions{DisableDefaultCmd: true},
	}
	root.SetFlagErrorFunc(func(cmd *cobra.Command, err error) error {
		return fmt.Errorf("%w; see %s --help", err, cmd.CommandPath())
	})
	o := &options{kubectl: genericclioptions.NewConfigFlags(true)}
	flags := root.PersistentFlags()
	o.kubectl.AddFlags(flags)
	flags.StringVar(&o.agents.Namespace, "agent-namespace", "nodesleuth", "the `namespace` of the agents' pods")
	flags.IntVar(&o.agents.Port, "agent-port", api.DefaultPort, "the `port` on which an agent serves its state")
	flags.DurationVar(&o.agents.Timeout, "agent-timeout", 5*time.Second, "how long to wait for a connection to an agent and, when many may be asked, for its answer")
	takeTypes(root, o)
	root.AddCommand(append(kindCommands(o), version.NewCommand())...)
	root.AddCommand(recordCommands(o)...)
	o.completeFlags(root)
	return root
}

// connect makes no request yet.
func (o *options) connect() (client *cluster.Client, namespace string, err error) {
	if o.agents.Namespace == "" || o.agents.Port < 1 || o.agents.Port > 65535 || o.agents.Timeout <= 0 {
		return nil, "", errors.New("--agent-namespace must not be empty, --agent-port must be a port, and --agent-timeout more than 0")
	}
	config, err := o.kubectl.ToRESTConfig()
	if err != nil {
		return nil, "", err
	}
	if err := o.checkChosen(config.Host); err != nil {
		return nil, "", err
	}
	if namespace, _, err = o.kubectl.ToRawKubeConfigLoader().Namespace(); err != nil {
		return nil, "", err
	}
	if client, err = cluster.NewClient(config, o.agents); err == nil {
		client.KubectlFlags = o.clusterFlags()
	}
	return client, namespace, err
}

// checkChosen refuses the address that client-go falls back on when nothing names a cluster. Its errors would read like an outage.
func (o *options) checkChosen(server string) error {
	if server != "http://localhost:8080" || *o.kubectl.APIServer != "" {
		return nil
	}
	kubeconfig, err := o.kubectl.ToRawKubeConfigLoader().RawConfig()
	if err != nil {
		return err
	}
	for _, named := range kubeconfig.Clusters {
		if named.Server == server {
			return nil
		}
	}
	if len(kubeconfig.Contexts) > 0 {
		return errors.New("no cluster is chosen: give --context; kubectl config get-contexts lists them")
	}
	return errors.New("no kubeconfig names a cluster: give --kubeconfig or set KUBECONFIG")
}

// clusterFlags gives the flags that choose a cluster, and none that can hold a credential.
func (o *options) clusterFlags() (flags []string) {
	for _, flag := range []struct{ name, value string }{
		{"kubeconfig", *o.kubectl.KubeConfig}, {"context", *o.kubectl.Context}, {"cluster", *o.kubectl.ClusterName}, {"server", withoutCredentials(*o.kubectl.APIServer)},
	} {
		if flag.value != "" {
			flags = append(flags, "--"+flag.name+"="+flag.value)
		}
	}
	return flags
}

// withoutCredentials leaves out a URL's user, password and parameters, and keeps it fit to paste.
func withoutCredentials(server string) string {
	at := strings.LastIndex(server, "@")
	address, _, _ := strings.Cut(server[at+1:], "?")
	if scheme, _, ok := strings.Cut(server, "://"); ok && at >= 0 {
		return scheme + "://" + address
	}
	return address
}
