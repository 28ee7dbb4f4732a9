package lab

import (
	"bufio"
	"bytes"
	"context"
	"fmt"
	"net"
	"os"
	"os/exec"
	"runtime"
	"strings"

	"golang.org/x/sys/unix"
)

// Host is a set of private namespaces that stands in for one machine.
// All of its processes end when its pid 1 does.
type Host struct {
	// Name is also its hostname.
	Name string

	box *sandbox
	pid int
	env []string
}

const hostNamespaces = unix.CLONE_NEWPID | unix.CLONE_NEWNS | unix.CLONE_NEWNET | unix.CLONE_NEWUTS | unix.CLONE_NEWIPC

// newHost starts a host with only a loopback interface, and a /run, /var/lib and /var/log of its own.
func newHost(box *sandbox, name string, env []string) (*Host, error) {
	h := &Host{Name: name, box: box, env: env}
	outside := "mount --make-rprivate /\n"
	for _, hierarchy := range box.hierarchies {
		group := h.cgroup(hierarchy)
		if err := hierarchy.create(group); err != nil {
			return nil, err
		}
		outside += fmt.Sprintf("echo 0 >%q/cgroup.procs\n", group)
	}
	// With SIGCHLD ignored, cat is a pid 1 that reaps orphans, and exits when the lab's process does.
	inside := remountScript(box.hierarchies) + joinScript(box.hierarchies, "init.scope") + `
		mount -t proc proc /proc
		mount -t tmpfs tmpfs /run
		for dir in /var/lib /var/log; do mkdir -p "$1$dir"; mount --bind "$1$dir" "$dir"; done
		echo "$0" >/proc/sys/kernel/hostname
		ip link set lo up
		echo ready
		exec env --ignore-signal=CHLD cat`

	init := exec.Command("sh", "-ec", outside+`exec unshare --cgroup sh -ec "$@"`, "init", inside, name, h.path())
	init.Env, init.Dir = env, "/"
	var stderr bytes.Buffer
	init.Stderr = &stderr
	stdout, err := init.StdoutPipe()
	if err != nil {
		return nil, err
	}
	if err := box.startHeld(init, hostNamespaces); err != nil {
		return nil, fmt.Errorf("cannot create namespaces: %w", err)
	}
	if line, _ := bufio.NewReader(stdout).ReadString('\n'); line != "ready\n" {
		return nil, fmt.Errorf("cannot set up host %s: %w: %s", name, init.Wait(), &stderr)
	}
	h.pid = init.Process.Pid
	go func() { _ = init.Wait() }()
	return h, nil
}

func (h *Host) cgroup(in hierarchy) string { return h.box.cgroupPrefix(in) + "-" + h.Name }

// weigh gives the host so many times another's share of a busy CPU.
func (h *Host) weigh(times int) error {
	for _, hierarchy := range h.box.hierarchies {
		if err := hierarchy.weigh(h.cgroup(hierarchy), times); err != nil {
			return err
		}
	}
	return nil
}

// path is a file in the host's own directory on the machine.
func (h *Host) path(elements ...string) string {
	return h.box.path(append([]string{h.Name}, elements...)...)
}

// Root is where the machine sees the host's /.
func (h *Host) Root() string { return fmt.Sprintf("/proc/%d/root", h.pid) }

// enter calls do on a thread that has joined the host's namespaces, and then ends the thread.
func (h *Host) enter(do func() error, namespaces ...string) error {
	done := make(chan error)
	go func() {
		runtime.LockOSThread()
		// The main thread cannot end. Holding it makes the next goroutine get another.
		if unix.Gettid() == os.Getpid() {
			defer runtime.UnlockOSThread()
			done <- h.enter(do, namespaces...)
			return
		}
		err := unix.Unshare(unix.CLONE_FS)
		for _, name := range namespaces {
			if err == nil {
				err = join(fmt.Sprintf("/proc/%d/ns/%s", h.pid, name))
			}
		}
		if err == nil {
			err = do()
		}
		done <- err
	}()
	return <-done
}

func join(namespace string) error {
	file, err := os.Open(namespace)
	if err != nil {
		return err
	}
	defer func() { _ = file.Close() }()
	return unix.Setns(int(file.Fd()), 0)
}

// dial connects from the host's network. The address must be a literal one.
func (h *Host) dial(ctx context.Context, network, address string) (conn net.Conn, err error) {
	err = h.enter(func() error {
		conn, err = new(net.Dialer).DialContext(ctx, network, address)
		return err
	}, "net")
	return conn, err
}

// command prepares a direct child of this process that runs on the host, as a systemd service.
func (h *Host) command(ctx context.Context, service string, args []string) *exec.Cmd {
	script := joinScript(h.box.hierarchies, "system.slice/"+service+".service") + `exec nsenter --cgroup=/proc/1/ns/cgroup -- "$@"`
	cmd := exec.CommandContext(ctx, "/bin/sh", append([]string{"-ec", script, service}, args...)...)
	cmd.Env = h.env
	return cmd
}

// start must join the mount namespace last, as that changes /proc.
func (h *Host) start(cmd *exec.Cmd) error {
	return h.enter(cmd.Start, "net", "uts", "ipc", "pid", "mnt")
}

// Run runs a command on the host, and returns its standard output.
func (h *Host) Run(ctx context.Context, args ...string) (string, error) {
	return h.feed(ctx, nil, args...)
}

func (h *Host) feed(ctx context.Context, stdin []byte, args ...string) (string, error) {
	var stdout, stderr bytes.Buffer
	cmd := h.command(ctx, "lab", args)
	cmd.Stdin, cmd.Stdout, cmd.Stderr = bytes.NewReader(stdin), &stdout, &stderr
	if err := h.startAndWait(cmd); err != nil {
		return stdout.String(), fmt.Errorf("%s: %s: %w: %s", h.Name, strings.Join(args, " "), err, bytes.TrimSpace(stderr.Bytes()))
	}
	return stdout.String(), nil
}

func (h *Host) startAndWait(cmd *exec.Cmd) error {
	if err := h.start(cmd); err != nil {
		return err
	}
	return cmd.Wait()
}

// script runs shell commands on the host, and stops at the first that fails.
func (h *Host) script(ctx context.Context, format string, args ...any) error {
	_, err := h.feed(ctx, fmt.Appendf(nil, format, args...), "sh", "-e")
	return err
}
