// Package vm boots machines under QEMU's software emulation, for tests that need their own kernel or their own pid 1.
//
// A Guest starts in seconds, on this machine's files, and has no kubelet. A Node is a whole Debian worker.
package vm

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"runtime"
	"slices"
	"strings"
	"syscall"

	"github.com/nodesleuth/nodesleuth/deploy/lab/cluster"
	"github.com/nodesleuth/nodesleuth/deploy/lab/host"
)

const (
	qemu = "qemu-system-x86_64"
	// ShellPort is where a machine takes the commands that Run sends.
	ShellPort = "7000"
	// On a busy machine the kernel misjudges the processor's clock, and its test of the timer fails. The HPET keeps real time.
	kernelFlags = "console=ttyS0 quiet clocksource=hpet no_timer_check mitigations=off cryptomgr.notests net.ifnames=0"
)

// serve answers one connection. Its first line is a script, with escapes as for printf %b, and the rest is the script's input.
// The answer is all that the script prints, and then a line with its exit status.
const serve = `IFS= read -r line
sh -ec "$(printf %b "$line")" 2>&1
printf '\n%d' $?
`

// Machine is an emulated machine on the cluster's network, which runs commands as root.
type Machine struct {
	// Host runs QEMU. The machine is plugged into its bridge.
	Host *host.Host
	// IP is the machine's address, and HostIP that of its Host.
	IP, HostIP string

	qemu *host.Daemon
}

func newMachine(ctx context.Context, c *cluster.Cluster, name string) (*Machine, error) {
	h, hostIP, err := c.AddHost(ctx, name)
	if err != nil {
		return nil, err
	}
	return &Machine{Host: h, IP: c.NextIP(), HostIP: hostIP}, h.Script(ctx, "ip tuntap add tap0 mode tap; ip link set tap0 master br0 up")
}

// powerOn returns once the machine runs commands. flags are added to the kernel's, and args to QEMU's.
func (m *Machine) powerOn(ctx context.Context, flags string, args ...string) (err error) {
	m.qemu, err = m.Host.Spawn("qemu", slices.Concat([]string{
		"env", "TMPDIR=" + m.Host.Path(), qemu, "-accel", "tcg", "-cpu", "qemu64,+rdrand", "-nodefaults", "-display", "none", "-serial", "stdio",
		"-append", kernelFlags + " " + flags, "-monitor", "unix:/run/monitor,server=on,wait=off",
		"-netdev", "tap,id=lab,ifname=tap0,script=no,downscript=no", "-device", "virtio-net-pci,netdev=lab,romfile=,mac=" + cluster.MACOf(m.IP).String(),
	}, args)...)
	if err != nil {
		return err
	}
	return m.Await(ctx, "true")
}

// Await waits until a script succeeds, and gives up early if QEMU exits.
func (m *Machine) Await(ctx context.Context, script string) error {
	return m.qemu.Await(ctx, func(ctx context.Context) error {
		_, err := m.Run(ctx, script)
		return err
	})
}

// Stop cuts the machine's power for good.
func (m *Machine) Stop() { _ = m.qemu.Stop(syscall.SIGKILL) } // The error is always the signal.

// tell gives QEMU's monitor a command.
func (m *Machine) tell(ctx context.Context, command string) error {
	conn, err := new(net.Dialer).DialContext(ctx, "unix", m.Host.Root()+"/run/monitor")
	if err != nil {
		return err
	}
	_, err = exchange(ctx, conn.(*net.UnixConn), strings.NewReader(command+"\n"))
	return err
}

// Run runs shell commands in the machine, up to the first that fails, and returns all that they print, without the last newlines.
func (m *Machine) Run(ctx context.Context, script string) (string, error) {
	output, err := m.run(ctx, script, nil)
	return strings.TrimRight(output, "\n"), err
}

// ShellHint shows how a person runs a command in the machine, from one of the cluster's hosts.
func (m *Machine) ShellHint() string { return "echo COMMAND | busybox nc " + m.IP + " " + ShellPort }

// RunWithInput implements cluster.Shell. What it returns includes the command's standard error.
func (m *Machine) RunWithInput(ctx context.Context, stdin []byte, args ...string) (string, error) {
	script := "exec"
	for _, arg := range args {
		script += " '" + strings.ReplaceAll(arg, "'", `'\''`) + "'"
	}
	return m.run(ctx, script, stdin)
}

// ListenUnix implements cluster.Shell, until the machine next boots. It needs systemd.
func (m *Machine) ListenUnix(ctx context.Context, path string) (listener net.Listener, err error) {
	if err := m.Host.Enter(func() error {
		listener, err = new(net.ListenConfig).Listen(ctx, "tcp", net.JoinHostPort(m.HostIP, "0"))
		return err
	}, "net"); err != nil {
		return nil, err
	}
	_, err = m.Run(ctx, fmt.Sprintf(`path=%q; mkdir -p "${path%%/*}"
		systemd-run --quiet socat "UNIX-LISTEN:$path,fork,unlink-early" TCP:%s
		until [ -S "$path" ]; do sleep 0.1; done`, path, listener.Addr()))
	return listener, err
}

// WriteFile creates a file in the machine, and the directories above it.
func (m *Machine) WriteFile(ctx context.Context, path string, content []byte, mode os.FileMode) error {
	_, err := m.run(ctx, fmt.Sprintf(`path=%q; mkdir -p "${path%%/*}"; cat >"$path"; chmod %o "$path"`, path, mode), content)
	return err
}

// CopyFile copies a file of this machine's into the emulated one.
func (m *Machine) CopyFile(ctx context.Context, from, to string, mode os.FileMode) error {
	content, err := os.ReadFile(from)
	if err != nil {
		return err
	}
	return m.WriteFile(ctx, to, content, mode)
}

func (m *Machine) run(ctx context.Context, script string, stdin []byte) (string, error) {
	conn, err := m.Host.Dial(ctx, "tcp", net.JoinHostPort(m.IP, ShellPort))
	if err != nil {
		return "", err
	}
	line := strings.NewReplacer(`\`, `\\`, "\n", `\n`).Replace(script) + "\n"
	answer, err := exchange(ctx, conn.(*net.TCPConn), io.MultiReader(strings.NewReader(line), bytes.NewReader(stdin)))
	end := strings.LastIndexByte(answer, '\n')
	output, status := answer[:max(end, 0)], answer[end+1:]
	if err == nil && status != "0" {
		err = fmt.Errorf("%s: %s: exit status %s: %s", m.Host.Name, script, status, output)
	}
	return output, err
}

type halfCloser interface {
	net.Conn
	CloseWrite() error
}

// exchange sends a request, reads the answer to its end, and closes the connection.
func exchange(ctx context.Context, conn halfCloser, request io.Reader) (string, error) {
	defer func() { _ = conn.Close() }()
	defer context.AfterFunc(ctx, func() { _ = conn.Close() })()
	if _, err := io.Copy(conn, request); err != nil {
		return "", err
	}
	if err := conn.CloseWrite(); err != nil {
		return "", err
	}
	answer, err := io.ReadAll(conn)
	return string(answer), err
}

// Runnable returns an error if this machine cannot run a guest.
func Runnable() error {
	release, _ := os.ReadFile("/etc/os-release") // If the file is missing, this is not Debian.
	if runtime.GOARCH != "amd64" || !slices.Contains(strings.Fields(string(release)), "ID=debian") {
		return errors.New("the guest runs this machine's programs on Debian's amd64 kernel, so it needs Debian on amd64")
	}
	return nil
}
