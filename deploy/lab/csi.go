package lab

import (
	"context"
	"fmt"
	"sync"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// CSIDriver is a real CSI driver on loop devices, and its attacher. Both run in the lab's own process.
// Its faults apply to all its volumes. Its methods are safe for concurrent use.
type CSIDriver struct {
	// Name is the one that PersistentVolumes give.
	Name string

	cluster *Cluster

	mu           sync.Mutex
	disks        map[string]Disk // By volume handle.
	plugins      map[*Worker]*csiPlugin
	stopAttacher func()
	faults       csiFaults
}

// NewCSIDriver creates the CSIDriver object and starts the attacher. No worker has the driver until StartOn.
func (c *Cluster) NewCSIDriver(ctx context.Context, name string) (*CSIDriver, error) {
	object := c.csiDriverObject(name, storagev1.CSIDriverSpec{
		AttachRequired:       new(true),
		VolumeLifecycleModes: []storagev1.VolumeLifecycleMode{storagev1.VolumeLifecyclePersistent, storagev1.VolumeLifecycleEphemeral},
	})
	if err := c.Create(ctx, object); err != nil {
		return nil, err
	}
	d := &CSIDriver{Name: name, cluster: c, disks: map[string]Disk{}, plugins: map[*Worker]*csiPlugin{}}
	c.box.hold(closerFunc(d.StopAttacher))
	d.StartAttacher()
	return d, nil
}

func (c *Cluster) csiDriverObject(name string, spec storagev1.CSIDriverSpec) *storagev1.CSIDriver {
	object := &storagev1.CSIDriver{TypeMeta: storage("CSIDriver"), ObjectMeta: metav1.ObjectMeta{Name: name}, Spec: spec}
	if c.release.Minor < 18 {
		object.APIVersion += "beta1"
	}
	return object
}

type closerFunc func()

func (f closerFunc) Close() error {
	f()
	return nil
}

// NewVolume makes a volume with an ext4 filesystem, whose handle is vol-WORKER-NAME. Any worker can use it, raw too.
func (d *CSIDriver) NewVolume(ctx context.Context, w *Worker, name string) (corev1.PersistentVolumeSource, error) {
	disk, err := w.NewDisk(ctx, name)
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
func (d *CSIDriver) Inline() corev1.VolumeSource {
	return corev1.VolumeSource{CSI: &corev1.CSIVolumeSource{Driver: d.Name}}
}

// Disk returns the device behind a volume handle.
func (d *CSIDriver) Disk(handle string) (Disk, error) {
	d.mu.Lock()
	defer d.mu.Unlock()
	disk, ok := d.disks[handle]
	if !ok {
		return Disk{}, fmt.Errorf("%s has no volume %s", d.Name, handle)
	}
	return disk, nil
}
