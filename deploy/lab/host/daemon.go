package host

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"

	"github.com/nodesleuth/nodesleuth/deploy/lab"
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
	d := &Daemon{log: h.Path(name + ".log"), cmd: h.Command(context.Background(), name, args), exited: make(chan struct{})}
	log, err := os.OpenFile(d.log, os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
	if err != nil {
		return nil, err
	}
	defer func() { _ = log.Close() }()
	d.cmd.Stdout, d.cmd.Stderr = log, log
	d.cmd.SysProcAttr = &syscall.SysProcAttr{Setsid: true}
	if err := h.Start(d.cmd); err != nil {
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

// Await waits until check passes, and gives up early if the daemon exits.
func (d *Daemon) Await(ctx context.Context, check func(context.Context) error) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	go func() {
		select {
		case <-d.exited:
			cancel()
		case <-ctx.Done():
		}
	}()
	if err := lab.Await(ctx, check); err != nil {
		output := d.Output()
		return fmt.Errorf("%s did not come up: %w\nIts log ends:\n%s", strings.TrimSuffix(filepath.Base(d.log), ".log"), err, output[max(0, len(output)-2000):])
	}
	return nil
}

// MainPID returns the one process of the unit NAME.service, as the host numbers it.
func (h *Host) MainPID(ctx context.Context, name string) (string, error) {
	i := slices.IndexFunc(h.box.hierarchies, hierarchy.tracksUnits)
	if i < 0 {
		return "", errors.New("no cgroup hierarchy tracks units")
	}
	listed, err := h.Run(ctx, "cat", filepath.Join(h.box.hierarchies[i].mountpoint, "system.slice", name+".service", "cgroup.procs"))
	if pids := strings.Fields(listed); len(pids) != 1 {
		return "", errors.Join(err, fmt.Errorf("%s.service on %s has the processes %v, not one", name, h.Name, pids))
	}
	return strings.TrimSpace(listed), err
}

// Freeze stops the daemon with SIGSTOP. The kernel still accepts connections and data for it.
func (d *Daemon) Freeze() (lab.Undo, error) {
	return func(context.Context) error { return d.cmd.Process.Signal(syscall.SIGCONT) }, d.cmd.Process.Signal(syscall.SIGSTOP)
}
