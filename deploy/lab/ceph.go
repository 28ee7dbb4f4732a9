package lab

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"syscall"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// CephPool is the one pool of the lab's Ceph.
const CephPool = "kube"

// The OSD keeps its objects in memory. Its timeouts, and the read lease that follows from the heartbeat's grace,
// outlast any freeze. In Ceph 16, a request that meets a lease which has run out makes the placement group
// "laggy", and with no replica it stays so, holding all I/O.
const cephConfig = `[global]
fsid = %[1]s
mon host = [v2:%[2]s:3300,v1:%[2]s:6789]
public addr = %[2]s
keyring = %[3]s
run dir = /run
log file =
log to stderr = false
mon cluster log to file = false
mon data = /run/mon
mon data avail crit = 0
osd data = /run/osd
osd objectstore = memstore
osd pool default size = 1
osd pool default pg autoscale mode = off
osd crush chooseleaf type = 0
osd heartbeat grace = 3600
osd op thread timeout = 3600
osd op thread suicide timeout = 3600
paxos propose interval = 0.1
rbd default features = 1
`

// Ceph is a Ceph cluster of one monitor and one OSD, on a host of its own.
type Ceph struct {
	// Host is where the ceph and rbd tools work, as an administrator.
	Host *Host
	IP   string

	// key is that of client.k8s, which may use the pool.
	key      string
	mon, osd *Daemon
}

// AddCeph starts Ceph, and returns once the pool takes writes.
func (c *Cluster) AddCeph(ctx context.Context, name string) (*Ceph, error) {
	const fsid, osdID = "5ca1ab1e-0000-4000-8000-000000000001", "5ca1ab1e-0000-4000-8000-000000000002"
	c.say("Starting a Ceph monitor and an OSD on %s", name)
	host, ip, err := c.newBridgedHost(ctx, name)
	if err != nil {
		return nil, err
	}
	ceph := &Ceph{Host: host, IP: ip}
	host.env = append(host.env, "CEPH_CONF="+ceph.config())
	err = errors.Join(
		write(ceph.config(), fmt.Sprintf(cephConfig, fsid, ip, host.path("keyring"))),
		host.script(ctx, `
			cd
			ceph-authtool --create-keyring keyring -g -n mon. --cap mon 'allow *'
			ceph-authtool keyring -g -n client.admin --cap mon 'allow *' --cap osd 'allow *'
			ceph-authtool keyring -g -n osd.0 --cap mon 'allow profile osd' --cap osd 'allow *'
			ceph-authtool keyring -g -n client.k8s --cap mon 'profile rbd' --cap osd 'profile rbd pool=%s'
			monmaptool --create --fsid %s --addv a '[v2:%s:3300,v1:%[3]s:6789]' monmap
			mkdir /run/mon /run/osd
			ceph-mon -i a --mkfs --monmap monmap`, CephPool, fsid, ip),
	)
	if err != nil {
		return nil, err
	}
	if ceph.mon, err = host.Spawn("ceph-mon", "ceph-mon", "-f", "-i", "a"); err != nil {
		return nil, err
	}
	// The tools wait for the daemons by themselves.
	if err := host.script(ctx, "ceph osd new %s; ceph-osd -i 0 --mkfs --osd-uuid %[1]s", osdID); err != nil {
		return nil, err
	}
	if ceph.osd, err = host.Spawn("ceph-osd", "ceph-osd", "-f", "-i", "0"); err != nil {
		return nil, err
	}
	if err := ceph.osd.await(ctx, func(ctx context.Context) error {
		return host.script(ctx, "ceph osd pool create %s 1; rbd pool init %[1]s", CephPool)
	}); err != nil {
		return nil, err
	}
	key, err := host.Run(ctx, "ceph-authtool", host.path("keyring"), "--print-key", "-n", "client.k8s")
	ceph.key = strings.TrimSpace(key)
	return ceph, err
}

func (c *Ceph) config() string { return c.Host.path("ceph.conf") }

// CreateImage makes a small image in the pool. The options are those of rbd create.
func (c *Ceph) CreateImage(ctx context.Context, image string, options ...string) error {
	_, err := c.Host.Run(ctx, append([]string{"rbd", "create", "--size=16M", CephPool + "/" + image}, options...)...)
	return err
}

// Watch keeps an image open, as a node that has it mapped does, and returns once Ceph lists the watcher.
func (c *Ceph) Watch(ctx context.Context, image string) error {
	// The tool watches until it reads a line.
	watcher, err := c.Host.Spawn("watch-"+image, "sh", "-c", `sleep infinity | rbd watch "$0"`, CephPool+"/"+image)
	if err != nil {
		return err
	}
	return watcher.await(ctx, func(ctx context.Context) error {
		return c.Host.script(ctx, "rbd status %s/%s | grep watcher=", CephPool, image)
	})
}

// InTreeSource is an image as a PersistentVolume for the kubelet's own rbd plugin. It creates the Secret that this names.
// It also keeps the worker from loading modules, as its kernel is the machine's.
func (c *Ceph) InTreeSource(ctx context.Context, w *Worker, image string) (corev1.PersistentVolumeSource, error) {
	secret := &corev1.Secret{
		TypeMeta: core("Secret"), ObjectMeta: metav1.ObjectMeta{Namespace: w.Name, Name: "ceph"},
		Type: "kubernetes.io/rbd", StringData: map[string]string{"key": c.key},
	}
	source := corev1.PersistentVolumeSource{RBD: &corev1.RBDPersistentVolumeSource{
		CephMonitors: []string{c.IP + ":6789"}, RBDPool: CephPool, RBDImage: image, RadosUser: "k8s",
		SecretRef: &corev1.SecretReference{Namespace: secret.Namespace, Name: secret.Name},
	}}
	return source, errors.Join(w.cluster.Create(ctx, secret), w.script(ctx, `
		printf '#!/bin/sh\n[ "$1" = rbd ]\n' >/run/modprobe
		chmod +x /run/modprobe
		mount --bind /run/modprobe "$(command -v modprobe)"`))
}

// Stop ends the monitor and the OSD, which are never quite idle.
func (c *Ceph) Stop() {
	_ = c.osd.Stop(syscall.SIGKILL) // They can only have been killed.
	_ = c.mon.Stop(syscall.SIGKILL)
}

// Map maps an image in a guest, with a client of its own, and returns the device's path.
// It asks the kernel directly, as the rbd tool is slow to start under emulation.
func (c *Ceph) Map(ctx context.Context, g *Guest, image string) (string, error) {
	return g.Run(ctx, fmt.Sprintf(`
		ls /sys/bus/rbd/devices >/run/mapped
		echo '%s:6789 name=k8s,secret=%s,noshare %s %s -' >/sys/bus/rbd/add_single_major
		for id in $(ls /sys/bus/rbd/devices); do grep -qx $id /run/mapped || echo /dev/rbd$id; done`, c.IP, c.key, CephPool, image))
}

// FailToMap runs rbd map in a guest as ceph-csi does, and returns ceph-csi's error. Its key is right only for the user k8s.
func (c *Ceph) FailToMap(ctx context.Context, g *Guest, user, image string) (string, error) {
	return g.Run(ctx, fmt.Sprintf(`
		output=$(rbd --conf /dev/null -m %s:6789 --id %s --key %s map --options noudev %s/%s 2>&1) && exit 1
		echo "rbd: map failed with error an error (exit status $?) occurred while running rbd, rbd error output: $output"`, c.IP, user, c.key, CephPool, image))
}

// Unmap removes a device that Map returned.
func (c *Ceph) Unmap(ctx context.Context, g *Guest, device string) error {
	_, err := g.Run(ctx, "echo "+strings.TrimPrefix(device, "/dev/rbd")+" >/sys/bus/rbd/remove_single_major")
	return err
}

// Blocklist fences the client of a device that Map returned.
func (c *Ceph) Blocklist(ctx context.Context, g *Guest, device string) error {
	address, err := g.Run(ctx, "cat /sys/bus/rbd/devices/"+strings.TrimPrefix(device, "/dev/rbd")+"/client_addr")
	if err == nil {
		_, err = c.Host.Run(ctx, "ceph", "osd", "blocklist", "add", address)
	}
	return err
}

// FreezeOSD stops the OSD's process. Its connections stay open, and Ceph goes on calling it up.
func (c *Ceph) FreezeOSD() (thaw func() error, err error) {
	process := c.osd.cmd.Process
	return func() error { return process.Signal(syscall.SIGCONT) }, process.Signal(syscall.SIGSTOP)
}

// CutOff resets a guest's connections to the monitor and the OSD.
func (c *Ceph) CutOff(ctx context.Context, g *Guest) (mend func(context.Context) error, err error) {
	return func(ctx context.Context) error { return c.Host.script(ctx, "nft delete table ip refuse") },
		c.Host.script(ctx, `nft 'table ip refuse { chain in { type filter hook input priority 0; ip saddr %s ip protocol tcp reject with tcp reset; }; }'`, g.Worker.IP)
}
