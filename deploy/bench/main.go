//go:build linux

// Command bench measures the agent's footprint in the lab, beside node-problem-detector if it is given one.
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
	"syscall"
)

type options struct{ agent, manifest, peer string }

func main() {
	var o options
	flag.StringVar(&o.agent, "agent", "bin/nodesleuth", "the agent's `binary`")
	flag.StringVar(&o.manifest, "manifest", "deploy/nodesleuth.yaml", "the `file` that installs the agent")
	flag.StringVar(&o.peer, "peer", "", "a node-problem-detector `binary` that was built with journald support")
	flag.Parse()

	ctx, stop := signal.NotifyContext(context.Background(), syscall.SIGINT, syscall.SIGTERM, syscall.SIGHUP)
	measured, err := run(ctx, o)
	stop()
	if err != nil {
		fmt.Fprintln(os.Stderr, "bench:", err)
		os.Exit(2)
	}
	fmt.Print("\n", measured.table())
	if measured.missed() {
		os.Exit(1)
	}
}

func run(ctx context.Context, o options) (r results, err error) {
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
