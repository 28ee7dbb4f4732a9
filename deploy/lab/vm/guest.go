package vm

import (
	"context"
	"errors"
	"fmt"
	"path/filepath"

	"github.com/nodesleuth/nodesleuth/deploy/lab/cluster"
	"github.com/nodesleuth/nodesleuth/deploy/lab/host"
	"github.com/nodesleuth/nodesleuth/deploy/lab/install"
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

// Guest is a node that runs its own kernel, which has the rbd driver.
// It sees this machine's files at the same paths. It runs journald, and no kubelet.
type Guest struct {
	*Machine
	// Worker gives the Node's conditions and describes its workloads. Its Host is the one that runs QEMU.
	Worker *cluster.Worker
}

// Boot boots a guest, and registers its Node and a namespace of the same name.
func Boot(ctx context.Context, c *cluster.Cluster, name string, kernel Kernel) (*Guest, error) {
	c.Announce("Booting Debian's kernel on %s", name)
	m, err := newMachine(ctx, c, name)
	if err != nil {
		return nil, err
	}
	g := &Guest{Machine: m, Worker: &cluster.Worker{Host: m.Host, IP: m.IP, Cluster: c}}
	if err := g.boot(ctx, kernel); err != nil {
		return nil, err
	}
	if err := g.Spawn(ctx, "systemd-journald", install.JournaldPath); err != nil {
		return nil, err
	}
	if err := g.Await(ctx, "test -S /run/systemd/journal/stdout"); err != nil {
		return nil, err
	}
	return g, g.register(ctx)
}

func (g *Guest) boot(ctx context.Context, kernel Kernel) error {
	h := g.Host
	err := errors.Join(
		host.WriteFile(h.Path("initrd", "init"), fmt.Sprintf(guestInit, h.Name, g.IP, install.SystemPath, ShellPort)),
		host.WriteFile(h.Path("initrd", "serve"), serve),
		h.Script(ctx, `
			cd %q
			chmod +x init
			mkdir proc machine
			cp -r %s %q/modules .
			find . | ./busybox cpio -o -H newc >../initrd.cpio`, h.Path("initrd"), install.BusyboxPath, kernel.dir),
	)
	if err != nil {
		return err
	}
	return g.powerOn(ctx, "panic=-1", "-m", "768", "-no-reboot", "-kernel", filepath.Join(kernel.dir, "vmlinuz"), "-initrd", h.Path("initrd.cpio"),
		"-virtfs", "local,path=/,mount_tag=machine,security_model=none,readonly=on,multidevs=remap")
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
