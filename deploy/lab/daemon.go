package lab

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"time"
)

// Daemon is a process that runs on a host until it is signalled or the lab closes.
type Daemon struct {
	log    string
	cmd    *exec.Cmd
	exited chan struct{}
	err    error
}

// Spawn starts a daemon in the systemd unit NAME.service.
func (h *Host) Spawn(name string, args ...string) (*Daemon, error) {
	d := &Daemon{log: h.path(name + ".log"), cmd: h.command(context.Background(), name, args), exited: make(chan struct{})}
	log, err := os.OpenFile(d.log, os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
	if err != nil {
		return nil, err
	}
	defer func() { _ = log.Close() }()
	d.cmd.Stdout, d.cmd.Stderr = log, log
	d.cmd.SysProcAttr = &syscall.SysProcAttr{Setsid: true}
	if err := h.start(d.cmd); err != nil {
		return nil, fmt.Errorf("%s: start %s: %w", h.Name, name, err)
	}
	go func() {
		d.err = d.cmd.Wait()
		close(d.exited)
	}()
	return d, nil
}

// Stop signals the daemon, and returns how it exited.
func (d *Daemon) Stop(signal syscall.Signal) error {
	_ = d.cmd.Process.Signal(signal) // It may have exited already.
	<-d.exited
	return d.err
}

// Output is all that daemons of this name have printed on this host.
func (d *Daemon) Output() string {
	content, _ := os.ReadFile(d.log) // It is gone once the lab has closed.
	return string(content)
}

// await waits until check passes, and gives up early if the daemon exits.
func (d *Daemon) await(ctx context.Context, check func(context.Context) error) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	go func() {
		select {
		case <-d.exited:
			cancel()
		case <-ctx.Done():
		}
	}()
	if err := Await(ctx, check); err != nil {
		output := d.Output()
		return fmt.Errorf("%s did not come up: %w\nIts log ends:\n%s", strings.TrimSuffix(filepath.Base(d.log), ".log"), err, output[max(0, len(output)-2000):])
	}
	return nil
}

// awaitLimit is far beyond what any step takes on a busy machine.
const awaitLimit = 5 * time.Minute

// Await polls until check returns nil. When it gives up, it returns check's last error.
func Await(ctx context.Context, check func(context.Context) error) error {
	ctx, cancel := context.WithTimeout(ctx, awaitLimit)
	defer cancel()
	last := check(ctx)
	// Dozens of tests poll at once, some for minutes.
	for pause := 100 * time.Millisecond; last != nil; pause = min(2*pause, time.Second) {
		select {
		case <-ctx.Done():
			return fmt.Errorf("%w: %w", ctx.Err(), last)
		case <-time.After(pause):
		}
		if err := check(ctx); err == nil || ctx.Err() == nil {
			last = err
		}
	}
	return nil
}
