package cluster

import (
	"context"
	"fmt"
)

// Shell runs a command as root on some machine, and returns its standard output.
type Shell interface {
	RunWithInput(ctx context.Context, stdin []byte, args ...string) (string, error)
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
