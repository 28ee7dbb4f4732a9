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
	"github.com/nodesleuth/nodesleuth/agent/internal/keys"
	"github.com/nodesleuth/nodesleuth/agent/internal/kube"
	"github.com/nodesleuth/nodesleuth/agent/internal/report"
	"github.com/nodesleuth/nodesleuth/agent/internal/serve"
	"github.com/nodesleuth/nodesleuth/probes/facts"
	"github.com/nodesleuth/nodesleuth/probes/kubelet"
)

const (
	period = 4 * time.Second
	// While probes warm up, the loop looks more often, and reports only what is urgent:
	// a symptom would be reported before the probe that explains it had answered.
	warmUpPeriod = 500 * time.Millisecond
	maxWarmUp    = 15 * time.Second
)

// Options configure Run and Check.
type Options struct {
	NodeName string
	// Kubeconfig is empty in a pod.
	Kubeconfig string
	// HostRoot is where the host's /proc, /sys, /var/log and /run/log are found.
	HostRoot string
	// JournalDir and the fields of Kubelet are found on the host when they are empty.
	JournalDir string
	Kubelet    kubelet.Settings
	// StatePort is where Run serves its state, on loopback. 0 serves nothing.
	StatePort int
	// MetricsAddress is the HOST:PORT at which Run serves /metrics and /healthz. If it is empty, Run serves neither.
	MetricsAddress string
	// Version is for the log and the metrics.
	Version string
	Config  config.Config
	// DryRun has Run log what it would write to the cluster, and send nothing but GET requests.
	DryRun bool
}

// Run blocks until ctx ends, and then returns nil, leaving the Node's conditions
// for the next agent. In a pod, it runs for 8 s at the least. It returns an error only for a fault in its configuration.
// The program must call journal.ServeIfReader first.
func Run(ctx context.Context, options Options, log *zap.Logger) error {
	cluster, err := kube.LoadConfig(options.Kubeconfig)
	if err != nil {
		return err
	}
	if options.DryRun {
		log = log.With(zap.Bool("dryRun", true))
		options.Config = options.Config.Without(config.AccessReviews)
	}
	monitor := newMonitor(options.Version)
	cluster.Wrap(monitor.metrics.CountRequests)
	transport, client, err := newClient(cluster, options.DryRun, log.Named("route"))
	if err != nil {
		return err
	}
	budget := report.NewBudget()
	probes, err := newProbes(options, client, budget, log)
	if err != nil {
		return err
	}
	log.Info("starting", zap.String("version", options.Version), zap.String("node", options.NodeName), zap.String("apiserver", cluster.Host))

	var least time.Duration
	if options.Kubeconfig == "" {
		least = minPodRun
	}
	ctx, stop := lastAtLeast(ctx, least)
	releaseTurn := func() {}
	defer func() { releaseTurn() }() // Last, when the ports are closed.
	var running sync.WaitGroup
	defer running.Wait()
	defer stop()
	running.Go(func() { transport.Run(ctx, probes.addresses) })
	probes.start(ctx, &running)
	if !options.DryRun {
		if releaseTurn = probes.awaitTurn(ctx, log.Named("turn")); ctx.Err() != nil {
			return nil
		}
	}
	answers := newAnswers(probes)
	publisher := keys.NewPublisher(answers.key, client, log.Named("keys"))
	if !options.DryRun {
		running.Go(func() { publisher.Run(ctx) })
	}
	if options.StatePort != 0 {
		running.Go(func() { serve.Run(ctx, options.StatePort, answers, log.Named("state")) })
	}
	running.Go(func() { monitor.serve(ctx, options.MetricsAddress, log.Named("metrics")) })

	reporter := report.New(client, probes.node, budget, log.Named("report"))
	reporter.SignWith(answers.key)
	for start := (startup{warmUpEnd: time.Now().Add(maxWarmUp)}); ; {
		monitor.turn(time.Now())
		if err := reporter.Adopt(ctx, time.Now()); err != nil {
			return err
		}
		probes.runtime.reported = facts.Reported{Mismatch: reporter.Since(diagnose.CgroupDriverMismatch), Cleared: reporter.Cleared(diagnose.PodRuntimeProblem)}
		now := time.Now()
		snapshot := probes.observe(now)
		pause := period
		if urgent, warming := start.warmUp(probes, snapshot, now); warming {
			if pause = warmUpPeriod; len(urgent.Findings) > 0 {
				err = reporter.Report(ctx, urgent, now)
			}
		} else {
			recordScene(snapshot, now)
			seen := probes.judge(snapshot, now)
			// A report can wait long for the apiserver, and whoever asks the agent need not.
			seen.evident = reporter.Backdate(seen.evident)
			answers.publish(seen)
			reporter.NoteKubelet(snapshot.APIPath.KubeletReplaced, now)
			publisher.NoteKubelet(snapshot.APIPath.KubeletReplaced)
			told := seen.diagnosis
			if start.isUndecided(told, now) {
				told, pause = told.WithChurnUnjudged(), warmUpPeriod
			}
			err = reporter.Report(ctx, told, now)
			monitor.record(seen, reporter.Status(told))
		}
		if err != nil {
			return err
		}
		select {
		case <-ctx.Done():
			log.Info("stopping")
			return nil
		case <-probes.changed:
		case <-time.After(pause):
		}
	}
}

func newClient(cluster *rest.Config, dryRun bool, log *zap.Logger) (transport *kube.Transport, client rest.Interface, err error) {
	if transport, err = kube.NewTransport(cluster, log); err == nil {
		var carrier http.RoundTripper = transport
		if dryRun {
			carrier = kube.DryRun{Next: transport, Log: log}
		}
		client, err = kube.NewClient(cluster, carrier)
	}
	if err != nil {
		return nil, nil, fmt.Errorf("cannot make a client for %s: %w", cluster.Host, err)
	}
	return transport, client, nil
}
