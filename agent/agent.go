// Package agent runs the loop on one node: observe, diagnose, report.
package agent

import (
	"context"
	"fmt"
	"net/http"
	"sync"
	"time"

	"go.uber.org/zap"
	"k8s.io/client-go/rest"

	"github.com/nodesleuth/nodesleuth/agent/config"
	"github.com/nodesleuth/nodesleuth/agent/diagnose"
	"github.com/nodesleuth/nodesleuth/agent/internal/history"
	"github.com/nodesleuth/nodesleuth/agent/internal/keys"
	"github.com/nodesleuth/nodesleuth/agent/internal/kube"
	"github.com/nodesleuth/nodesleuth/agent/internal/report"
	"github.com/nodesleuth/nodesleuth/agent/internal/serve"
	"github.com/nodesleuth/nodesleuth/probes"
	"github.com/nodesleuth/nodesleuth/probes/facts"
)

// Options configure Run, Check and Bundle.
type Options struct {
	probes.Host
	NodeName string
	// Kubeconfig is empty in a pod.
	Kubeconfig string
	// StatePort is where Run serves its state, on loopback. 0 serves nothing.
	StatePort int
	// MetricsAddress is the HOST:PORT at which Run serves /metrics and /healthz. If it is empty, Run serves neither.
	MetricsAddress string
	// HistoryDir holds the history's file. If it is empty, or in a dry run, the history is kept only in memory.
	HistoryDir string
	// Version is for the log and the metrics.
	Version string
	Config  config.Config
	// DryRun has Run log what it would write to the cluster, and send nothing but GET requests.
	DryRun bool
}

// Run blocks until ctx ends, and then returns nil, leaving the Node's conditions for the next agent.
// In a pod, it runs for 8 s at the least. It returns an error only for a fault in its configuration.
func Run(ctx context.Context, options Options, log *zap.Logger) error {
	cluster, err := kube.LoadConfig(options.Kubeconfig)
	if err != nil {
		return err
	}
	if options.DryRun {
		log = log.With(zap.Bool("dryRun", true))
	}
	monitor := newMonitor(options.Version)
	cluster.Wrap(monitor.metrics.CountRequests)
	transport, client, err := newClient(cluster, options.DryRun, log.Named("route"))
	if err != nil {
		return err
	}
	budget := report.NewBudget()
	set, err := newProbes(options, client, facts.NoAPI{}, budget, options.DryRun, log)
	if err != nil {
		return err
	}
	log.Info("starting", zap.String("version", options.Version), zap.String("node", options.NodeName), zap.String("apiserver", cluster.Host))

	var least time.Duration
	if options.Kubeconfig == "" {
		least = minPodRun
	}
	ctx, stop := lastAtLeast(ctx, least)
	unlock := func() {}
	defer func() { unlock() }() // This comes last, when the ports are closed.
	var running sync.WaitGroup
	defer running.Wait()
	defer stop()
	running.Go(func() { transport.Run(ctx, func() kube.Addresses { return addressesOf(set) }) })
	set.Start(ctx, &running)

	answers := newAnswers(set, options)
	publisher := keys.NewPublisher(answers.key, client, log.Named("keys"))
	var historyDir string
	if !options.DryRun {
		historyDir = options.HistoryDir
		if unlock = lockNode(ctx, set, log.Named("nodelock")); ctx.Err() != nil {
			return nil
		}
		running.Go(func() { publisher.Run(ctx) })
	}
	answers.history = history.NewStore(historyDir, options.NodeName, time.Now(), log.Named("history"))
	running.Go(func() { answers.history.Run(ctx) })
	if options.StatePort != 0 {
		running.Go(func() { serve.Run(ctx, options.StatePort, answers, log.Named("state")) })
	}
	running.Go(func() { monitor.serve(ctx, options.MetricsAddress, log.Named("metrics")) })

	reporter := report.New(client, set.Node(), budget, log.Named("report"))
	reporter.SignWith(answers.key)
	reporter.KeepIn(answers.history)
	l := loop{probes: set, rules: diagnose.NewRulebook(options.Config.Tuning), reporter: reporter, publisher: publisher, answers: answers, monitor: monitor}
	if err := l.run(ctx); err != nil {
		return err
	}
	log.Info("stopping")
	return nil
}

func newClient(cluster *rest.Config, dryRun bool, log *zap.Logger) (transport *kube.Transport, client rest.Interface, err error) {
	if transport, err = kube.NewTransport(cluster, log); err == nil {
		var next http.RoundTripper = transport
		if dryRun {
			next = kube.DryRun{Next: transport, Log: log}
		}
		client, err = kube.NewClient(cluster, next)
	}
	if err != nil {
		return nil, nil, fmt.Errorf("cannot make a client for %s: %w", cluster.Host, err)
	}
	return transport, client, nil
}
