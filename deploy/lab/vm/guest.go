// Package vm boots a node under QEMU, for tests that need drivers which the machine's kernel may lack.
package vm

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"strings"
	"syscall"

	"github.com/nodesleuth/nodesleuth/deploy/lab/cluster"
	"github.com/nodesleuth/nodesleuth/deploy/lab/host"
	"github.com/nodesleuth/nodesleuth/deploy/lab/install"
)

const (
	qemu      = "qemu-system-x86_64"
	shellPort = "7000"
)

// guestInit mounts the machine's files read-only as the guest's root, and then runs the scripts that Run sends.
const guestInit = `#!/busybox sh
set -e
/busybox mount -t proc proc /proc
for module in /modules/*; do insmod $module || true; done # Some are for processors that QEMU's is not.
hostname %[1]s
ip link set lo up
ip address add %[2]s/24 dev eth0
ip link set eth0 up
mount -t 9p -o ro,trans=virtio,version=9p2000.L,cache=loose,msize=262144 machine /machine
cd /machine
mount -t proc proc proc
mount -t sysfs sysfs sys
mount -t debugfs debugfs sys/kernel/debug
mount -t cgroup2 cgroup2 sys/fs/cgroup
mount -t devtmpfs devtmpfs dev
for dir in run var/lib var/log; do mount -t tmpfs tmpfs $dir; done
cp /busybox /serve run
tr -d - </proc/sys/kernel/random/uuid >run/machine-id
mount --bind run/machine-id etc/machine-id
export PATH=%[3]s
exec switch_root /machine /run/busybox sh -c '/run/busybox nc -ll -p %[4]s -e /run/busybox sh /run/serve & wait'
`

// guestServe answers one connection with the script's exit status on a line, and then its output.
const guestServe = `output=$(sh -ec "$(cat)" 2>&1 </dev/null)
printf '%d\n%s' $? "$output"
`

// Guest is a node that runs its own kernel, which has the rbd driver, under QEMU's software emulation.
// It sees the machine's files at the same paths. It runs journald, and no kubelet.
type Guest struct {
	// Worker gives the Node's conditions and describes its workloads. Its Host is the one that runs QEMU.
	Worker *cluster.Worker

	qemu *host.Daemon
}

// Boot boots a guest, and registers its Node and a namespace of the same name.
func Boot(ctx context.Context, c *cluster.Cluster, name string, kernel Kernel) (*Guest, error) {
	c.Announce("Booting Debian's kernel on %s", name)
	h, _, err := c.AddHost(ctx, name)
	if err != nil {
		return nil, err
	}
	g := &Guest{Worker: &cluster.Worker{Host: h, IP: c.NextIP(), Cluster: c}}
	if err := g.boot(ctx, kernel); err != nil {
		return nil, err
	}
	if err := g.Spawn(ctx, "systemd-journald", install.JournaldPath); err != nil {
		return nil, err
	}
	if err := g.qemu.Await(ctx, func(ctx context.Context) error {
		_, err := g.Run(ctx, "test -S /run/systemd/journal/stdout")
		return err
	}); err != nil {
		return nil, err
	}
	return g, g.register(ctx)
}

func (g *Guest) boot(ctx context.Context, kernel Kernel) error {
	w := g.Worker
	err := errors.Join(
		host.WriteFile(w.Path("initrd", "init"), fmt.Sprintf(guestInit, w.Name, w.IP, install.SystemPath, shellPort)),
		host.WriteFile(w.Path("initrd", "serve"), guestServe),
		w.Script(ctx, `
			ip tuntap add tap0 mode tap
			ip link set tap0 master br0 up
			cd %q
			chmod +x init
			mkdir proc machine
			cp -r %s %q/modules .
			find . | ./busybox cpio -o -H newc >../initrd.cpio`, w.Path("initrd"), install.BusyboxPath, kernel.dir),
	)
	if err != nil {
		return err
	}
	// On a busy machine the kernel misjudges the processor's clock, and its test of the timer fails. The HPET keeps real time.
	g.qemu, err = w.Spawn("qemu", qemu, "-accel", "tcg", "-cpu", "qemu64,+rdrand", "-m", "768", "-nodefaults", "-display", "none", "-no-reboot",
		"-kernel", kernel.image(), "-initrd", w.Path("initrd.cpio"), "-serial", "stdio",
		"-append", "console=ttyS0 quiet panic=-1 clocksource=hpet no_timer_check mitigations=off cryptomgr.notests",
		"-virtfs", "local,path=/,mount_tag=machine,security_model=none,readonly=on,multidevs=remap",
		"-netdev", "tap,id=lab,ifname=tap0,script=no,downscript=no", "-device", "virtio-net-pci,netdev=lab,romfile=,mac="+cluster.MACOf(w.IP).String())
	if err != nil {
		return err
	}
	return g.qemu.Await(ctx, func(ctx context.Context) error {
		_, err := g.Run(ctx, "true")
		return err
	})
}

// Stop cuts the guest's power.
func (g *Guest) Stop() { _ = g.qemu.Stop(syscall.SIGKILL) } // The error is always the signal.

// Run runs shell commands in the guest, up to the first that fails, and returns all that they print.
func (g *Guest) Run(ctx context.Context, script string) (string, error) {
	conn, err := g.Worker.Dial(ctx, "tcp", net.JoinHostPort(g.Worker.IP, shellPort))
	if err != nil {
		return "", err
	}
	defer func() { _ = conn.Close() }()
	defer context.AfterFunc(ctx, func() { _ = conn.Close() })()
	if _, err := io.WriteString(conn, script); err != nil {
		return "", err
	}
	if err := conn.(*net.TCPConn).CloseWrite(); err != nil {
		return "", err
	}
	answer, err := io.ReadAll(conn)
	status, output, _ := strings.Cut(string(answer), "\n")
	if err == nil && status != "0" {
		err = fmt.Errorf("%s: %s: exit status %s: %s", g.Worker.Name, script, status, output)
	}
	return output, err
}

// Spawn starts a shell command in the systemd unit NAME.service. Its output goes to /run/NAME.log, and its pid to /run/NAME.pid.
func (g *Guest) Spawn(ctx context.Context, name, command string) error {
	_, err := g.Run(ctx, fmt.Sprintf(`%s
		%s >>/run/%s.log 2>&1 &
		echo $! >/run/%[3]s.pid`, joinUnit(name), command, name))
	return err
}

func joinUnit(name string) string {
	return fmt.Sprintf("mkdir -p %s; echo 0 >%[1]s/cgroup.procs", "/sys/fs/cgroup/system.slice/"+name+".service")
}
