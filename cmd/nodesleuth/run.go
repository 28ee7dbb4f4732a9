package main

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"math"
	"os"
	"path/filepath"
	"strings"

	"github.com/go-logr/zapr"
	"github.com/spf13/cobra"
	"go.uber.org/zap"
	"go.uber.org/zap/zapcore"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/klog/v2"

	"github.com/nodesleuth/nodesleuth/agent"
	"github.com/nodesleuth/nodesleuth/agent/api"
	"github.com/nodesleuth/nodesleuth/cmd/internal/version"
	"github.com/nodesleuth/nodesleuth/probes"
	"github.com/nodesleuth/nodesleuth/probes/quote"
)

// defaultHistoryDir is the same on the host and in the agent's pod.
const defaultHistoryDir = "/var/lib/nodesleuth"

func newRunCommand() *cobra.Command {
	var options agent.Options
	var level string
	var settings configFile
	cmd := &cobra.Command{
		Use:   "run",
		Short: "Run the agent on this node",
		Long: "Run the agent, as a pod or as a process on the host. It reports causes as Node conditions and Events.\n" +
			"It finds the kubelet, its log, its root directory and its apiserver by itself; flags override each.",
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) (err error) {
			if options.Config, err = settings.load(); err != nil {
				return err
			}
			if err := complete(&options); err != nil {
				return err
			}
			if options.NodeName == "" {
				return errors.New("no node name: give --node-name or set NODE_NAME")
			}
			if err := checkMetricsAddress(options.MetricsAddress, options.StatePort); err != nil {
				return err
			}
			options.Version = version.Get().Version
			log, err := newLogger(cmd.ErrOrStderr(), level)
			if err != nil {
				return err
			}
			klog.SetLoggerWithOptions(zapr.NewLogger(log.Named("client-go")), klog.ContextualLogger(true))
			defer zap.RedirectStdLog(log)()
			tuneRuntime()
			return agent.Run(cmd.Context(), options, log)
		},
	}
	addNodeFlags(cmd, &options)
	settings.addFlag(cmd)
	flags := cmd.Flags()
	flags.BoolVar(&options.DryRun, "dry-run", false, "write nothing to the cluster or the disk, and log what would be written to the cluster")
	flags.StringVar(&options.HistoryDir, "history-dir", defaultHistoryDir, "the `directory` in which to keep the history; empty to keep it only in memory")
	flags.IntVar(&options.StatePort, "state-port", api.DefaultPort, "the `port` on 127.0.0.1 at which kubectl sleuth reads the agent's state; 0 for none")
	flags.StringVar(&options.MetricsAddress, "metrics-address", defaultMetricsAddress, "the `HOST:PORT` of /metrics and /healthz; empty for none")
	flags.StringVar(&level, "log-level", "info", "the least `level` to log: debug, info, warn or error")
	return cmd
}

func addNodeFlags(cmd *cobra.Command, options *agent.Options) {
	flags := cmd.Flags()
	flags.StringVar(&options.NodeName, "node-name", "", "this node's `name` in the cluster (default $NODE_NAME)")
	flags.StringVar(&options.Kubeconfig, "kubeconfig", "", "nodesleuth's own credentials `file` (default: the pod's service account)")
	flags.StringVar(&options.HostRoot, "host-root", "/", "`directory` that holds the host's /proc, /sys, /var/log and /run/log")
	flags.StringVar(&options.JournalDir, "journal-dir", "", "the journal's `directory` on the host")
	flags.StringVar(&options.Kubelet.Unit, "kubelet-unit", "", "the systemd `unit` whose log is the kubelet's")
	flags.StringVar(&options.Kubelet.LogFile, "kubelet-log-file", "", "the kubelet's log `file` on the host, to follow in place of the journal")
	flags.StringVar(&options.Kubelet.Dir, "kubelet-root", "", "the kubelet's root `directory` on the host")
	flags.StringVar(&options.Kubelet.Server, "kubelet-apiserver", "", "the `address` that the kubelet connects to: a URL or HOST:PORT")
}

// complete checks the flags, and puts them in the form that the agent takes.
func complete(options *agent.Options) (err error) {
	given := cmp.Or(options.NodeName, os.Getenv("NODE_NAME"))
	// The kubelet lowers the case of a host's name too.
	if options.NodeName = strings.ToLower(given); given != "" && len(validation.IsDNS1123Subdomain(options.NodeName)) > 0 {
		return fmt.Errorf("%q cannot be a node's name: give the one that kubectl get nodes shows", given)
	}
	if options.StatePort < 0 || options.StatePort > math.MaxUint16 {
		return fmt.Errorf("--state-port %d: give a port from 1 to 65535, or 0 for none", options.StatePort)
	}
	if options.HostRoot, err = filepath.Abs(options.HostRoot); err != nil {
		return fmt.Errorf("--host-root: %w", err)
	}
	for flag, path := range map[string]string{
		"--journal-dir": options.JournalDir, "--kubelet-root": options.Kubelet.Dir, "--kubelet-log-file": options.Kubelet.LogFile,
	} {
		if path != "" && !filepath.IsAbs(path) {
			return fmt.Errorf("%s %s: give an absolute path, as it is on the host", flag, path)
		}
	}
	if options.Kubelet.LogFile != "" && (options.JournalDir != "" || options.Kubelet.Unit != "") {
		return errors.New("--kubelet-log-file takes the journal's place: leave out --journal-dir and --kubelet-unit")
	}
	if unit := options.Kubelet.Unit; unit != "" && filepath.Ext(unit) != ".service" && filepath.Ext(unit) != ".scope" {
		options.Kubelet.Unit += ".service"
	}
	if server := options.Kubelet.Server; server != "" {
		if options.Kubelet.Server, err = probes.ParseServer(server); err != nil {
			return fmt.Errorf("--kubelet-apiserver %s: %w", server, err)
		}
	}
	return nil
}

// newLogger redacts each line, whoever logs it.
func newLogger(out io.Writer, levelName string) (*zap.Logger, error) {
	level, err := zapcore.ParseLevel(levelName)
	if err != nil {
		return nil, fmt.Errorf("--log-level %s: use debug, info, warn or error", levelName)
	}
	config := zap.NewProductionEncoderConfig()
	config.EncodeTime = zapcore.RFC3339NanoTimeEncoder
	return zap.New(zapcore.NewCore(zapcore.NewJSONEncoder(config), zapcore.Lock(zapcore.AddSync(quote.JSONWriter{To: out})), level)), nil
}
