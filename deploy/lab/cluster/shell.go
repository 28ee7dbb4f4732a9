package cluster

import (
	"context"
	"fmt"
	"net"
	"os"
	"path/filepath"
)

// Shell reaches a worker that is a machine of its own. Its methods are those of Worker.
type Shell interface {
	RunWithInput(ctx context.Context, stdin []byte, args ...string) (string, error)
	ListenUnix(ctx context.Context, path string) (net.Listener, error)
}

// ListenUnix listens on a socket of the worker's. It leaves the file behind, as a killed process does.
func (w *Worker) ListenUnix(ctx context.Context, path string) (net.Listener, error) {
	if w.Shell != nil {
		return w.Shell.ListenUnix(ctx, path)
	}
	path = w.Root() + path
	if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
		return nil, err
	}
	listener, err := net.ListenUnix("unix", &net.UnixAddr{Net: "unix", Name: path})
	if err != nil {
		return nil, err
	}
	listener.SetUnlinkOnClose(false)
	return listener, nil
}

// RunWithInput is Run with a standard input.
func (w *Worker) RunWithInput(ctx context.Context, stdin []byte, args ...string) (string, error) {
	if w.Shell != nil {
		return w.Shell.RunWithInput(ctx, stdin, args...)
	}
	return w.Host.RunWithInput(ctx, stdin, args...)
}

// Run runs a command on the worker, and returns its standard output.
func (w *Worker) Run(ctx context.Context, args ...string) (string, error) {
	return w.RunWithInput(ctx, nil, args...)
}

// Script runs shell commands on the worker, and stops at the first that fails.
func (w *Worker) Script(ctx context.Context, format string, args ...any) error {
	_, err := w.RunWithInput(ctx, fmt.Appendf(nil, format, args...), "sh", "-e")
	return err
}
