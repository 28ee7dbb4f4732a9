// Package csi is a working CSI driver and attacher, in which each step can fail or hang.
package csi

import (
	"context"
	"fmt"
	"sync"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"

	"github.com/nodesleuth/nodesleuth/deploy/lab/cluster"
	"github.com/nodesleuth/nodesleuth/deploy/lab/loop"
)

// Driver is a real CSI driver on loop devices, and its attacher. Both run in the lab's own process.
// Its faults apply to all its volumes. Its methods are safe for concurrent use.
type Driver struct {
	// Name is the driver's name in PersistentVolumes.
	Name string

	cluster *cluster.Cluster

	mu           sync.Mutex
	disks        map[string]loop.Disk // By volume handle.
	plugins      map[*cluster.Worker]*plugin
	stopAttacher func()
	faults       faults
}

// NewDriver creates the CSIDriver object and starts the attacher. No worker has the driver until StartOn.
func NewDriver(ctx context.Context, c *cluster.Cluster, name string) (*Driver, error) {
	return newDriver(ctx, c, name, true)
}

// NewShareDriver is NewDriver for volumes that are not attached.
func NewShareDriver(ctx context.Context, c *cluster.Cluster, name string) (*Driver, error) {
	return newDriver(ctx, c, name, false)
}

func newDriver(ctx context.Context, c *cluster.Cluster, name string, attaches bool) (*Driver, error) {
	object := c.CSIDriverObject(name, storagev1.CSIDriverSpec{
		AttachRequired:       &attaches,
		VolumeLifecycleModes: []storagev1.VolumeLifecycleMode{storagev1.VolumeLifecyclePersistent, storagev1.VolumeLifecycleEphemeral},
	})
	if err := c.Create(ctx, object); err != nil {
		return nil, err
	}
	d := &Driver{Name: name, cluster: c, disks: map[string]loop.Disk{}, plugins: map[*cluster.Worker]*plugin{}}
	if c.Control.OnClose(d.StopAttacher); attaches {
		d.StartAttacher()
	}
	return d, nil
}

// NewVolume makes an ext4 volume with the handle vol-WORKER-NAME. Any worker can use it, also as a raw block device.
func (d *Driver) NewVolume(ctx context.Context, w *cluster.Worker, name string) (corev1.PersistentVolumeSource, error) {
	disk, err := loop.NewDisk(ctx, w.Host, name)
	if err != nil {
		return corev1.PersistentVolumeSource{}, err
	}
	handle := "vol-" + w.Name + "-" + name
	d.mu.Lock()
	defer d.mu.Unlock()
	d.disks[handle] = disk
	return corev1.PersistentVolumeSource{CSI: &corev1.CSIPersistentVolumeSource{Driver: d.Name, VolumeHandle: handle, FSType: "ext4"}}, nil
}

// Inline is a volume of this driver that a pod declares itself. It is a tmpfs.
func (d *Driver) Inline() corev1.VolumeSource {
	return corev1.VolumeSource{CSI: &corev1.CSIVolumeSource{Driver: d.Name}}
}

// Disk returns the device behind a volume handle.
func (d *Driver) Disk(handle string) (loop.Disk, error) {
	d.mu.Lock()
	defer d.mu.Unlock()
	disk, ok := d.disks[handle]
	if !ok {
		return loop.Disk{}, fmt.Errorf("%s has no volume %s", d.Name, handle)
	}
	return disk, nil
}
