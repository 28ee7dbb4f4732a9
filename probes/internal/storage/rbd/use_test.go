package rbd

import (
	"testing"

	"github.com/nodesleuth/nodesleuth/probes/facts"
	"github.com/nodesleuth/nodesleuth/probes/internal/probe"
	"github.com/nodesleuth/nodesleuth/probes/internal/storage/mounts"
)

func (h *host) mount(table string) {
	h.write("proc/1/mountinfo", table)
	h.Health = map[facts.ProbeName]facts.Health{}
	h.Mounts, h.Health[facts.MountsProbe] = mounts.Read(&probe.Env{HostRoot: h.root}, facts.Kubelet{Dir: "/data/kubelet"})
}

func TestUse(t *testing.T) {
	const (
		csi  = " /data/kubelet/plugins/kubernetes.io/csi/"
		ext4 = " rw - ext4 /dev/rbd0 rw"
	)
	const inTree = "254:0 / /data/kubelet/pods/uid/volumes/kubernetes.io~rbd/"
	for name, test := range map[string]struct {
		mount       string
		byKubelet   bool
		volume, pod string
		origin      facts.RBDOrigin
	}{
		"published":          {"254:0 / /data/kubelet/pods/uid/volumes/kubernetes.io~csi/pv-a/mount" + ext4, true, "pv-a", "uid", facts.FromClaim},
		"in-tree":            {inTree + "pv-a" + ext4, true, "pv-a", "uid", facts.FromClaim},
		"inline":             {inTree + "inline" + ext4, true, "inline", "uid", facts.FromPodSpec},
		"staged in-tree":     {"254:0 / /data/kubelet/plugins/kubernetes.io/rbd/mounts/kube-image-a" + ext4, true, "", "", facts.OriginUnseen},
		"staged":             {"254:0 /" + csi + "pv/pv-a/globalmount/handle" + ext4, true, "pv-a", "", facts.FromClaim},
		"staged by hash":     {"254:0 /" + csi + "rbd.csi.ceph.com/hash/globalmount/handle" + ext4, true, "", "", facts.FromClaim},
		"raw block":          {"0:5 /rbd0" + csi + "volumeDevices/publish/pv-a/uid rw - devtmpfs udev rw", true, "pv-a", "uid", facts.FromClaim},
		"encrypted":          {"253:0 /" + csi + "pv/pv-a/globalmount/handle rw - ext4 /dev/mapper/luks rw", true, "pv-a", "", facts.FromClaim},
		"an administrator's": {mount: "254:0 / /mnt" + ext4},
		"bound to a file":    {mount: "0:5 /rbd0 /srv/disk rw - devtmpfs udev rw"},
		"a partition":        {mount: "254:1 / /mnt rw - ext4 /dev/rbd0p1 rw"},
		"btrfs":              {mount: "0:70 / /mnt rw - btrfs /dev/rbd0 rw"},
	} {
		t.Run(name, func(t *testing.T) {
			h := newHost(t)
			h.write("sys/block/rbd0/holders/dm-0", "")
			h.write("sys/block/dm-0/dev", "253:0")
			h.write("sys/class/block/rbd0/dev", "254:0")
			h.Pods.Items = []facts.Pod{{DirUID: "uid", Volumes: []facts.Volume{{Name: "inline"}, {Name: "data", Claim: "db"}}}}
			h.mount("30 1 " + test.mount)
			if use := h.sample().Devices[0].Use; !use.UnmountedSince.IsZero() {
				t.Errorf("while mounted: %+v", use)
			}
			h.Pods.Items = nil
			h.mount("20 1 0:5 / /dev rw - devtmpfs udev rw\n21 1 254:160 / /mnt rw - ext4 /dev/rbd01 rw")
			h.sample()
			unmounted := h.now
			if use := h.sample().Devices[0].Use; use.ByKubelet != test.byKubelet || use.Volume != test.volume || use.PodDirUID != test.pod ||
				use.Origin != test.origin || !use.UnmountedSince.Equal(unmounted) {
				t.Errorf("unmounted at %v: %+v", unmounted, use)
			}
		})
	}
}

func TestEvidenceOfUseWithoutAMount(t *testing.T) {
	h := newHost(t)
	if use := h.sample().Devices[0].Use; !use.UnmountedSince.IsZero() {
		t.Errorf("without a mount table: %+v", use)
	}
	first := h.now
	h.Health = map[facts.ProbeName]facts.Health{facts.MountsProbe: facts.Healthy()}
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

func TestAMountedDeviceIsMappedAfresh(t *testing.T) {
	h := newHost(t)
	h.mount("30 1 254:0 / /data/kubelet/plugins/kubernetes.io/csi/pv/pv-a/globalmount rw - ext4 /dev/rbd0 rw")
	h.complete(5, 5)
	first := h.sample().Devices[0]
	if again := h.sample().Devices[0]; again.Spec() != first.Spec() || again.Client != first.Client || !again.Appeared.Equal(first.Appeared) {
		t.Errorf("%+v became %+v", first, again)
	}
	h.complete(1, 0)
	h.write("sys/bus/rbd/devices/0/client_id", "client9")
	if next := h.sample().Devices[0]; next.Client != "client9" || !next.Appeared.Equal(h.now) {
		t.Errorf("got %+v", next)
	}
}

func TestAPodThatIsSeenOnlyBetweenSamples(t *testing.T) {
	h := newHost(t)
	h.mount("30 1 254:0 / /data/kubelet/pods/uid/volumes/kubernetes.io~rbd/inline rw - ext4 /dev/rbd0 rw")
	h.sample()
	h.Pods.Items = []facts.Pod{{PodRef: facts.PodRef{Name: "db"}, DirUID: "uid", Volumes: []facts.Volume{{Name: "inline"}}}}
	h.probe.sample(&h.Snapshot, h.now)
	h.Pods.Items, h.Mounts.Volumes = nil, nil
	if use := h.sample().Devices[0].Use; use.Pod.Name != "db" || use.Origin != facts.FromPodSpec {
		t.Errorf("got %+v", use)
	}
}
