package rbd

import (
	"testing"
)

func TestUse(t *testing.T) {
	const (
		csi  = " /data/kubelet/plugins/kubernetes.io/csi/"
		ext4 = " rw - ext4 /dev/rbd0 rw"
	)
	for name, test := range map[string]struct {
		mount       string
		byKubelet   bool
		volume, pod string
	}{
		"published":          {"254:0 / /var/lib/kubelet/pods/uid/volumes/kubernetes.io~csi/pv-a/mount" + ext4, true, "pv-a", "uid"},
		"staged":             {"254:0 /" + csi + "pv/pv-a/globalmount/handle" + ext4, true, "pv-a", ""},
		"staged by hash":     {"254:0 /" + csi + "rbd.csi.ceph.com/hash/globalmount/handle" + ext4, true, "", ""},
		"raw block":          {"0:5 /rbd0" + csi + "volumeDevices/publish/pv-a/uid rw - devtmpfs udev rw", true, "pv-a", "uid"},
		"encrypted":          {"253:0 /" + csi + "pv/pv-a/globalmount/handle rw - ext4 /dev/mapper/luks rw", true, "pv-a", ""},
		"an administrator's": {"254:0 / /mnt" + ext4, false, "", ""},
		"a partition":        {"254:1 / /mnt rw - ext4 /dev/rbd0p1 rw", false, "", ""},
	} {
		t.Run(name, func(t *testing.T) {
			h := newHost(t)
			h.write("sys/block/rbd0/holders/dm-0", "")
			h.write("sys/block/dm-0/dev", "253:0")
			h.write("proc/1/mountinfo", "30 1 "+test.mount)
			if use := h.sample().Devices[0].Use; !use.UnmountedSince.IsZero() {
				t.Errorf("while mounted: %+v", use)
			}
			h.write("proc/1/mountinfo", "20 1 0:5 / /dev rw - devtmpfs udev rw")
			h.sample()
			unmounted := h.now
			if use := h.sample().Devices[0].Use; use.ByKubelet != test.byKubelet || use.Volume != test.volume || use.PodDirUID != test.pod || !use.UnmountedSince.Equal(unmounted) {
				t.Errorf("unmounted at %v: %+v", unmounted, use)
			}
		})
	}
}

func TestSignsOfUseWithoutAMount(t *testing.T) {
	h := newHost(t)
	if use := h.sample().Devices[0].Use; !use.UnmountedSince.IsZero() {
		t.Errorf("without a mount table: %+v", use)
	}
	first := h.now
	h.write("proc/1/mountinfo", "")
	h.complete(1, 0)
	if use := h.sample().Devices[0].Use; !use.IdleSince.Equal(h.now) || !use.UnwrittenSince.Equal(first) || use.Filesystem {
		t.Errorf("after a read: %+v", use)
	}
	h.complete(1, 1)
	h.write("sys/fs/ext4/rbd0/errors_count", "0")
	if use := h.sample().Devices[0].Use; !use.UnwrittenSince.Equal(h.now) || !use.Filesystem {
		t.Errorf("after a write from another namespace: %+v", use)
	}
}
