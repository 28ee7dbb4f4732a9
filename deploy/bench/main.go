//go:build linux

// Command bench measures the agent's footprint in the lab, beside node-problem-detector if it is given one.
// It then causes the lab's incidents, and times the agent's Event and Kubernetes' first Warning for each.
// It exits with 1 if a goal is missed, and with 2 if it could not measure.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"os"
	"os/exec"
	"os/signal"
	"regexp"
	"slices"
	"syscall"

	"github.com/go-logr/logr"
	"k8s.io/klog/v2"
)

type options struct {
	agent, manifest, peer string
	only                  *regexp.Regexp
}

// report is one table, with its goals.
type report interface {
	table() string
	missed() bool
}

func main() {
	klog.SetLogger(logr.Discard()) // The client of a lab that has ended still looks for its certificate.
	var o options
	flag.StringVar(&o.agent, "agent", "bin/nodesleuth", "the agent's `binary`")
	flag.StringVar(&o.manifest, "manifest", "deploy/nodesleuth.yaml", "the `file` that installs the agent")
	flag.StringVar(&o.peer, "peer", "", "a node-problem-detector `binary` that was built with journald support")
	o.only = regexp.MustCompile("")
	flag.Func("only", "measure only what this `pattern` matches: footprint, or the names of incidents", func(pattern string) (err error) {
		o.only, err = regexp.Compile(pattern)
		return err
	})
	flag.Parse()

	ctx, stop := signal.NotifyContext(context.Background(), syscall.SIGINT, syscall.SIGTERM, syscall.SIGHUP)
	reports, err := run(ctx, o)
	stop()
	for _, r := range reports {
		fmt.Print("\n", r.table())
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, "bench:", err)
		os.Exit(2)
	} else if slices.ContainsFunc(reports, report.missed) {
		os.Exit(1)
	}
}

func run(ctx context.Context, o options) (reports []report, _ error) {
	if o.only.MatchString("footprint") {
		measured, err := measureFootprint(ctx, o)
		if err != nil {
			return nil, err
		}
		reports = append(reports, measured)
	}
	if chosen := slices.DeleteFunc(incidents(), func(i incident) bool { return !o.only.MatchString(i.name) }); len(chosen) > 0 {
		timed, err := measureLatencies(ctx, o, chosen)
		if timed != nil {
			reports = append(reports, latencies(timed))
		}
		return reports, err
	} else if len(reports) == 0 {
		return nil, fmt.Errorf("-only %q matches neither footprint nor an incident", o.only)
	}
	return reports, nil
}

func measureFootprint(ctx context.Context, o options) (r results, err error) {
	if o.peer != "" {
		if o.peer, err = exec.LookPath(o.peer); err != nil {
			return r, fmt.Errorf("the peer: %w", err)
		}
	}
	n, err := startNode(ctx, o)
	if err != nil {
		return r, err
	}
	defer func() { err = errors.Join(err, n.close()) }()

	idle, err := n.measureIdle(ctx)
	if err != nil {
		return r, err
	}
	perLine, err := n.measureLines(ctx)
	if err != nil {
		return r, err
	}
	r.ours = footprint{idle[0], perLine[0]}
	if n.peer != nil {
		r.peer = &footprint{idle[1], perLine[1]}
	}
	r.flood, err = n.measureFlood(ctx)
	return r, err
}

func say(format string, args ...any) { fmt.Printf("==> "+format+"\n", args...) }
