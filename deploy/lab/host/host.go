// Package host makes private namespaces and cgroups that stand in for a machine. A host has no route out.
package host

import (
	"bufio"
	"bytes"
	"context"
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"runtime"
	"strconv"
	"strings"
	"sync"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/nodesleuth/nodesleuth/deploy/lab"
	"github.com/nodesleuth/nodesleuth/deploy/lab/install"
)

// Host is a set of private namespaces that stands in for one machine.
// All of its processes end when its pid 1 does.
type Host struct {
	// Name is also its hostname.
	Name string
	// Env is the environment of the commands started from now on.
	Env []string

	box *Sandbox
	pid int

	mu         sync.Mutex
	onPowerOff []func()
}

const hostNamespaces = unix.CLONE_NEWPID | unix.CLONE_NEWNS | unix.CLONE_NEWNET | unix.CLONE_NEWUTS | unix.CLONE_NEWIPC

// NewHost starts a host with only a loopback interface, and a /run, /var/lib and /var/log of its own.
func (s *Sandbox) NewHost(name string, env []string) (*Host, error) {
	h := &Host{Name: name, box: s, Env: env}
	outside := "mount --make-rprivate /\n"
	for _, hierarchy := range s.hierarchies {
		group := h.cgroup(hierarchy)
		if err := hierarchy.create(group); err != nil {
			return nil, err
		}
		outside += fmt.Sprintf("echo 0 >%q/cgroup.procs\n", group)
	}
	// With SIGCHLD ignored, cat is a pid 1 that reaps orphans, and exits when the lab's process does.
	inside := remountScript(s.hierarchies) + joinScript(s.hierarchies, "init.scope") + `
		mount -t proc proc /proc
		mount -t tmpfs tmpfs /run
		for dir in /var/lib /var/log; do mkdir -p "$1$dir"; mount --bind "$1$dir" "$dir"; done
		echo "$0" >/proc/sys/kernel/hostname
		ip link set lo up
		echo ready
		exec env --ignore-signal=CHLD cat`

	init := exec.Command("sh", "-ec", outside+`exec unshare --cgroup sh -ec "$@"`, "init", inside, name, h.Path())
	init.Env, init.Dir = env, "/"
	var stderr bytes.Buffer
	init.Stderr = &stderr
	stdout, err := init.StdoutPipe()
	if err != nil {
		return nil, err
	}
	if err := s.startHeld(init, hostNamespaces); err != nil {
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

// SetCPUWeight sets the host's share of a busy CPU to a multiple of the default.
func (h *Host) SetCPUWeight(times int) error {
	for _, hierarchy := range h.box.hierarchies {
		if err := hierarchy.weigh(h.cgroup(hierarchy), times); err != nil {
			return err
		}
	}
	return nil
}

// Path is a file in the host's own directory on the machine.
func (h *Host) Path(elements ...string) string {
	return h.box.Path(append([]string{h.Name}, elements...)...)
}

// Root is where the machine sees the host's /.
func (h *Host) Root() string { return fmt.Sprintf("/proc/%d/root", h.pid) }

// Enter calls do on a thread that has joined the host's namespaces, and then ends the thread.
func (h *Host) Enter(do func() error, namespaces ...string) error {
	done := make(chan error)
	go func() {
		runtime.LockOSThread()
		// The main thread must not exit. While it is locked here, the next goroutine runs on another.
		if unix.Gettid() == os.Getpid() {
			defer runtime.UnlockOSThread()
			done <- h.Enter(do, namespaces...)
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

// Dial connects from the host's network. The address must be a literal one.
func (h *Host) Dial(ctx context.Context, network, address string) (conn net.Conn, err error) {
	err = h.Enter(func() error {
		conn, err = new(net.Dialer).DialContext(ctx, network, address)
		return err
	}, "net")
	return conn, err
}

// Command prepares a direct child of this process that runs on the host, as a systemd service.
func (h *Host) Command(ctx context.Context, service string, args []string) *exec.Cmd {
	script := joinScript(h.box.hierarchies, "system.slice/"+service+".service") + `exec nsenter --cgroup=/proc/1/ns/cgroup -- "$@"`
	cmd := exec.CommandContext(ctx, "/bin/sh", append([]string{"-ec", script, service}, args...)...)
	cmd.Env = h.Env
	return cmd
}

// Start starts a Command. It joins the mount namespace last, because that changes /proc.
func (h *Host) Start(cmd *exec.Cmd) error {
	return h.Enter(cmd.Start, "net", "uts", "ipc", "pid", "mnt")
}

// Run runs a command on the host, and returns its standard output.
func (h *Host) Run(ctx context.Context, args ...string) (string, error) {
	return h.RunWithInput(ctx, nil, args...)
}

// RunWithInput is Run with a standard input.
func (h *Host) RunWithInput(ctx context.Context, stdin []byte, args ...string) (string, error) {
	var stdout, stderr bytes.Buffer
	cmd := h.Command(ctx, "lab", args)
	cmd.Stdin, cmd.Stdout, cmd.Stderr = bytes.NewReader(stdin), &stdout, &stderr
	if err := h.StartAndWait(cmd); err != nil {
		return stdout.String(), fmt.Errorf("%s: %s: %w: %s", h.Name, strings.Join(args, " "), err, bytes.TrimSpace(stderr.Bytes()))
	}
	return stdout.String(), nil
}

// StartAndWait runs a Command to its end.
func (h *Host) StartAndWait(cmd *exec.Cmd) error {
	if err := h.Start(cmd); err != nil {
		return err
	}
	return cmd.Wait()
}

// Script runs shell commands on the host, and stops at the first that fails.
func (h *Host) Script(ctx context.Context, format string, args ...any) error {
	_, err := h.RunWithInput(ctx, fmt.Appendf(nil, format, args...), "sh", "-e")
	return err
}

// OnPowerOff has PowerOff call end. It is for servers that run in this process on behalf of the host.
func (h *Host) OnPowerOff(end func()) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.onPowerOff = append(h.onPowerOff, end)
}

// PowerOff kills all the host's processes. The host cannot be started again.
func (h *Host) PowerOff() error {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.pid == 0 {
		return nil
	}
	process := "/proc/" + strconv.Itoa(h.pid)
	if err := syscall.Kill(h.pid, syscall.SIGKILL); err != nil {
		return err
	}
	for _, end := range h.onPowerOff {
		end()
	}
	h.pid = 0 // The pid may be reused by another process, whose namespaces Run must not enter.
	return lab.Await(context.Background(), func(context.Context) error {
		if _, err := os.Stat(process); err == nil {
			return fmt.Errorf("%s still has processes", h.Name)
		}
		return nil
	})
}

// PID is that of the host's init process, as the machine numbers it.
func (h *Host) PID() int { return h.pid }

// Hold keeps closer open until the sandbox closes.
func (h *Host) Hold(closer io.Closer) { h.box.hold(closer) }

// OnClose calls end when the sandbox closes.
func (h *Host) OnClose(end func()) { h.box.hold(closerFunc(end)) }

type closerFunc func()

func (f closerFunc) Close() error {
	f()
	return nil
}

// Connect joins two hosts with a veth pair. Its ends are named eth0 on h and port on peer, and both are down.
func (h *Host) Connect(ctx context.Context, peer *Host, port string) error {
	cmd := exec.CommandContext(ctx, install.FindProgram("ip"), "link", "add", port, "netns", strconv.Itoa(peer.pid), "type", "veth", "peer", "eth0", "netns", strconv.Itoa(h.pid))
	if out, err := cmd.CombinedOutput(); err != nil {
		return fmt.Errorf("%s: %w: %s", cmd, err, bytes.TrimSpace(out))
	}
	return nil
}
