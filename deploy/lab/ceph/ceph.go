// Package ceph runs a small Ceph cluster, with rbd images and CephFS for a virtual machine, and breaks them.
package ceph

import (
	"context"
	"errors"
	"fmt"
	"io"
	"strings"
	"syscall"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/nodesleuth/nodesleuth/deploy/lab/cluster"
	"github.com/nodesleuth/nodesleuth/deploy/lab/host"
	"github.com/nodesleuth/nodesleuth/deploy/lab/install"
)

// Pool is the one pool of the lab's Ceph.
const Pool = "kube"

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
mds beacon grace = 3600
`

// Storage is a Ceph cluster of one monitor and one OSD, on a host of its own.
type Storage struct {
	// Host is where the ceph and rbd tools work, as an administrator.
	Host *host.Host
	IP   string

	// key is the secret of client.k8s, which may use the pool.
	key string
	// mds is nil until StartFilesystem.
	mon, osd, mds *host.Daemon
}

// Install installs Ceph, if the machine lacks it. It is large, so install.Base leaves it out.
func Install(ctx context.Context, progress io.Writer) error {
	return install.Debian(ctx, []install.Package{
		{Name: "ceph-common", Program: "rbd"},
		{Name: "ceph-mon", Program: "ceph-mon", Service: "ceph-crash"},
		{Name: "ceph-osd", Program: "ceph-osd"},
	}, progress)
}

// Start starts Ceph, and returns once the pool takes writes.
func Start(ctx context.Context, c *cluster.Cluster, name string) (*Storage, error) {
	const fsid, osdID = "5ca1ab1e-0000-4000-8000-000000000001", "5ca1ab1e-0000-4000-8000-000000000002"
	c.Announce("Starting a Ceph monitor and an OSD on %s", name)
	h, ip, err := c.AddHost(ctx, name)
	if err != nil {
		return nil, err
	}
	s := &Storage{Host: h, IP: ip}
	h.Env = append(h.Env, "CEPH_CONF="+s.config())
	err = errors.Join(
		host.WriteFile(s.config(), fmt.Sprintf(cephConfig, fsid, ip, h.Path("keyring"))),
		h.Script(ctx, `
			cd
			ceph-authtool --create-keyring keyring -g -n mon. --cap mon 'allow *'
			ceph-authtool keyring -g -n client.admin --cap mon 'allow *' --cap osd 'allow *' --cap mds 'allow *'
			ceph-authtool keyring -g -n mds.a --cap mon 'allow profile mds' --cap osd 'allow *' --cap mds allow
			ceph-authtool keyring -g -n osd.0 --cap mon 'allow profile osd' --cap osd 'allow *'
			ceph-authtool keyring -g -n client.k8s --cap mon 'profile rbd' --cap osd 'profile rbd pool=%s'
			monmaptool --create --fsid %s --addv a '[v2:%s:3300,v1:%[3]s:6789]' monmap
			mkdir /run/mon /run/osd
			ceph-mon -i a --mkfs --monmap monmap`, Pool, fsid, ip),
	)
	if err != nil {
		return nil, err
	}
	if s.mon, err = h.Spawn("ceph-mon", "ceph-mon", "-f", "-i", "a"); err != nil {
		return nil, err
	}
	// The tools wait for the daemons by themselves.
	if err := h.Script(ctx, "ceph osd new %s; ceph-osd -i 0 --mkfs --osd-uuid %[1]s", osdID); err != nil {
		return nil, err
	}
	if s.osd, err = h.Spawn("ceph-osd", "ceph-osd", "-f", "-i", "0"); err != nil {
		return nil, err
	}
	if err := s.osd.Await(ctx, func(ctx context.Context) error {
		return h.Script(ctx, "ceph osd pool create %s 1; rbd pool init %[1]s", Pool)
	}); err != nil {
		return nil, err
	}
	key, err := h.Run(ctx, "ceph-authtool", h.Path("keyring"), "--print-key", "-n", "client.k8s")
	s.key = strings.TrimSpace(key)
	return s, err
}

func (s *Storage) config() string { return s.Host.Path("ceph.conf") }

// CreateImage makes a small image in the pool. The options are those of rbd create.
func (s *Storage) CreateImage(ctx context.Context, image string, options ...string) error {
	_, err := s.Host.Run(ctx, append([]string{"rbd", "create", "--size=16M", Pool + "/" + image}, options...)...)
	return err
}

// Watch keeps an image open, as a node that has it mapped does, and returns once Ceph lists the watcher.
func (s *Storage) Watch(ctx context.Context, image string) error {
	// The tool watches until it reads a line.
	watcher, err := s.Host.Spawn("watch-"+image, "sh", "-c", `sleep infinity | rbd watch "$0"`, Pool+"/"+image)
	if err != nil {
		return err
	}
	return watcher.Await(ctx, func(ctx context.Context) error {
		return s.Host.Script(ctx, "rbd status %s/%s | grep watcher=", Pool, image)
	})
}

// InTreeSource describes an image for the kubelet's in-tree rbd plugin, and creates the Secret that it needs.
// It also keeps the worker from loading modules, as its kernel is the machine's.
func (s *Storage) InTreeSource(ctx context.Context, w *cluster.Worker, image string) (corev1.PersistentVolumeSource, error) {
	secret := &corev1.Secret{
		TypeMeta: cluster.CoreType("Secret"), ObjectMeta: metav1.ObjectMeta{Namespace: w.Name, Name: "ceph"},
		Type: "kubernetes.io/rbd", StringData: map[string]string{"key": s.key},
	}
	source := corev1.PersistentVolumeSource{RBD: &corev1.RBDPersistentVolumeSource{
		CephMonitors: []string{s.IP + ":6789"}, RBDPool: Pool, RBDImage: image, RadosUser: "k8s",
		SecretRef: &corev1.SecretReference{Namespace: secret.Namespace, Name: secret.Name},
	}}
	return source, errors.Join(w.Cluster.Create(ctx, secret), w.Script(ctx, `
		printf '#!/bin/sh\n[ "$1" = rbd ]\n' >/run/modprobe
		chmod +x /run/modprobe
		mount --bind /run/modprobe "$(command -v modprobe)"`))
}

// Stop ends the daemons, which use CPU even when idle.
func (s *Storage) Stop() {
	for _, daemon := range []*host.Daemon{s.mds, s.osd, s.mon} {
		if daemon != nil {
			_ = daemon.Stop(syscall.SIGKILL) // The error is always the signal.
		}
	}
}
