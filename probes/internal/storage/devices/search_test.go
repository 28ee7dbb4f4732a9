package devices

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/nodesleuth/nodesleuth/probes/facts"
	"github.com/nodesleuth/nodesleuth/probes/internal/storage/blockdev"
)

// host is a directory that stands in for a node, and a Probe of it.
type host struct {
	t     *testing.T
	root  string
	probe *Probe
	table facts.Mounts
}

func (h *host) must(err error) {
	h.t.Helper()
	if err != nil {
		h.t.Fatal(err)
	}
}

func (h *host) path(name string) string {
	path := filepath.Join(h.root, name)
	h.must(os.MkdirAll(filepath.Dir(path), 0o755))
	return path
}

func (h *host) file(name, content string) { h.must(os.WriteFile(h.path(name), []byte(content), 0o600)) }

// disk makes a device afresh. Each attribute is NAME=VALUE.
func (h *host) disk(name string, attributes ...string) {
	h.remove(name)
	for _, attribute := range append([]string{"dev=8:0", "inflight=0 0", "stat=1 0 0 0 1 0 0 0 0 0 0"}, attributes...) {
		key, value, _ := strings.Cut(attribute, "=")
		h.file("sys/class/block/"+name+"/"+key, value)
	}
}

func (h *host) remove(name string) { h.must(os.RemoveAll(h.path("sys/class/block/" + name))) }

func (h *host) rbd(id, pool, image string) {
	h.disk("rbd" + id)
	h.file("sys/bus/rbd/devices/"+id+"/pool", pool)
	h.file("sys/bus/rbd/devices/"+id+"/name", image)
}

const podVolume = "/k/pods/u/volumes/kubernetes.io~csi/pv"

// use lets the probe see a device mounted as the volume pv, and then unmounted.
func (h *host) use(name string, spec facts.Volume, change ...func(*facts.VolumeMount)) {
	h.must(os.Symlink("../../class/block/"+name, h.path("sys/dev/block/8:0")))
	h.seeAs(spec, change...)
}

func (h *host) see(change ...func(*facts.VolumeMount)) {
	h.seeAs(facts.Volume{Name: "data", Claim: "db"}, change...)
}

func (h *host) seeAs(spec facts.Volume, change ...func(*facts.VolumeMount)) {
	mount := facts.VolumeMount{PodDirUID: "u", Name: "pv", Plugin: csiPlugin, Path: podVolume + "/mount", Device: facts.DeviceNumber{Major: 8}, FSType: "ext4", Root: "/"}
	for _, apply := range change {
		apply(&mount)
	}
	mounted := h.table
	mounted.Volumes = []facts.VolumeMount{mount}
	h.probe.remember(mounted, []facts.Pod{{DirUID: "u", Volumes: []facts.Volume{spec}}}, time.Now())
	h.must(os.RemoveAll(h.path("proc/1/root/k/pods/u")))
	h.probe.remember(h.table, nil, time.Now().Add(time.Second))
}

func summarize(s facts.VolumeSearch) string {
	parts := []string{"unidentified"}
	if s.Identified {
		parts[0] = "identified"
	}
	for _, d := range s.Devices {
		parts = append(parts, strings.TrimSpace(d.Name+" "+d.Mapping+d.Filesystem))
	}
	for _, name := range s.Gone {
		parts = append(parts, "was "+name)
	}
	for _, d := range s.Related {
		parts = append(parts, map[bool]string{true: "on ", false: "like "}[d.IsDisk]+d.Name)
	}
	return strings.Join(append(append(parts, s.Directories...), s.Gaps...), "; ")
}

func TestWhichDevicesAreTheVolume(t *testing.T) {
	const uuid = "11111111-2222-3333-4444-555555555555"
	const ebs = "device/model=Amazon Elastic Block Store   "
	claim := facts.Volume{Name: "data", Claim: "db"}
	image, disk := facts.VolumeID{RBDImage: "k8s/db"}, func(driver, handle string) facts.VolumeID { return facts.VolumeID{Driver: driver, Handle: handle} }
	gce := func(name string) []string {
		return []string{"device/vendor=Google  ", "device/model=PersistentDisk  ", page83(descriptor(vendorSpecific, name))}
	}
	nbd := func(cmdline string) func(*host) {
		return func(h *host) {
			h.disk("nbd0", "pid=7")
			h.disk("nbd1")
			h.file("proc/7/cmdline", strings.ReplaceAll(cmdline, " ", "\x00"))
		}
	}
	for _, c := range []struct {
		name  string
		id    facts.VolumeID
		build func(*host)
		want  string
	}{
		{"never seen", disk("other", "h"), func(h *host) { h.disk("sdb", "diskseq=1") }, "unidentified"},
		{"seen", facts.VolumeID{}, func(h *host) { h.disk("vdb", "diskseq=1"); h.use("vdb", claim) }, "identified; vdb"},
		{"seen, on an old kernel", facts.VolumeID{}, func(h *host) { h.disk("vdb"); h.use("vdb", claim) }, "unidentified; was vdb"},
		{"its name is reused", facts.VolumeID{}, func(h *host) { h.disk("vdb", "diskseq=1"); h.use("vdb", claim); h.disk("vdb", "diskseq=2") }, "unidentified; was vdb"},
		{"back under another name", facts.VolumeID{}, func(h *host) {
			h.disk("sdb", "diskseq=1", "device/wwid=naa.1")
			h.use("sdb", claim)
			h.disk("sdb", "diskseq=2", "device/wwid=naa.2")
			h.disk("sdc", "diskseq=3", "device/wwid=naa.1")
		}, "identified; was sdb; like sdc"},
		{"under a name that it keeps, on an old kernel", facts.VolumeID{}, func(h *host) {
			h.disk("sdb", "device/wwid=naa.1")
			h.use("sdb", claim)
			h.file("sys/fs/xfs/sdb/stats", "")
		}, "identified; sdb xfs"},
		{"a partition", facts.VolumeID{}, func(h *host) {
			h.disk("vdb", "diskseq=1", "vdb1/dev=8:1", "vdb1/partition=1", "vdb1/inflight=0 0", "vdb1/stat=1 0 0 0 1 0 0 0 0 0 0")
			h.must(os.Symlink("vdb/vdb1", h.path("sys/class/block/vdb1")))
			h.use("vdb1", claim)
		}, "identified; vdb1; on vdb"},
		{"a disk, and later a share", facts.VolumeID{}, func(h *host) {
			h.disk("vdb", "diskseq=1")
			h.use("vdb", claim)
			h.see(func(m *facts.VolumeMount) { m.Device, m.FSType = facts.DeviceNumber{Minor: 50}, "nfs" })
		}, "unidentified; vdb"},
		{"detached", facts.VolumeID{}, func(h *host) {
			h.disk("loop1", "diskseq=1", "loop/backing_file=/a", "inode=5")
			h.use("loop1", claim)
			h.disk("loop1", "diskseq=2")
		}, "identified; was loop1"},
		{"detached, on a kernel that does not say from what", facts.VolumeID{}, func(h *host) {
			h.disk("loop1", "diskseq=1", "loop/backing_file=/a")
			h.use("loop1", claim)
			h.disk("loop1", "diskseq=2")
		}, "unidentified; was loop1"},
		{"under a closed LUKS device", facts.VolumeID{}, func(h *host) {
			h.disk("sdb", "diskseq=1", "sdb1/x=")
			h.disk("sdb1", "holders/dm-4=")
			h.disk("dm-4")
			h.disk("dm-0", "dm/uuid=CRYPT-1", "slaves/sdb=")
			h.use("dm-0", claim)
			h.remove("dm-0")
		}, "identified; sdb; sdb1; dm-4 /dev/sdb1; was dm-0"},
		{"an inline volume of its name", facts.VolumeID{}, func(h *host) { h.disk("vdb", "diskseq=1"); h.use("vdb", facts.Volume{Name: "pv"}) }, "unidentified"},
		{"an earlier volume of its name", disk("d", "new"), func(h *host) {
			h.disk("vdb", "diskseq=1")
			h.file("proc/1/root"+podVolume+"/vol_data.json", `{"driverName": "d", "volumeHandle": "old"}`)
			h.use("vdb", claim)
		}, "unidentified"},
		{"a directory of a disk", facts.VolumeID{}, func(h *host) {
			h.disk("vda", "diskseq=1")
			h.use("vda", claim, func(m *facts.VolumeMount) { m.Root = "/srv/pv" })
		}, "unidentified"},

		{"rbd, unmapped", image, func(h *host) { h.rbd("0", "k8s", "web") }, "identified"},
		{"rbd, mapped", image, func(h *host) { h.rbd("0", "k8s", "web"); h.rbd("1", "k8s", "db") }, "identified; rbd1 its image k8s/db"},
		{"rbd, in doubt", image, func(h *host) { h.rbd("0", "k8s/ns", "db") }, "identified; /dev/rbd0 maps k8s/ns/db, which may be the same image"},
		{"ceph-csi", disk("rbd.csi.ceph.com", "0001-0004-ceph-0000000000000002-"+uuid), func(h *host) { h.rbd("0", "p", "csi-vol-"+uuid) }, "identified; rbd0 its image p/csi-vol-" + uuid},
		{"CephFS", disk("cephfs.csi.ceph.com", "0001-0004-ceph-0000000000000002-"+uuid), func(*host) {}, "unidentified"},
		{"rbd-nbd", image, nbd("/usr/bin/rbd-nbd --id a map k8s/db --io-timeout=0"), "identified; nbd0 its image"},
		{"another's rbd-nbd", image, nbd("rbd-nbd map k8s/web"), "identified"},
		{"an unknown nbd", image, nbd("rbd-nbd map --pool k8s db"), "identified; it is not known what /dev/nbd0 maps"},

		{"EBS", disk("ebs.csi.aws.com", "vol-0a"), func(h *host) { h.disk("nvme1n1", ebs, "device/serial=vol0a  ") }, "identified; nvme1n1"},
		{"EBS, detached", disk("ebs.csi.aws.com", "vol-0a"), func(h *host) { h.disk("nvme0n1", ebs, "device/serial=vol0ab") }, "identified"},
		{"EBS with no serial", disk("ebs.csi.aws.com", "vol-0a"), func(h *host) { h.disk("nvme0n1", ebs) }, "unidentified"},
		{"EBS on Xen", disk("ebs.csi.aws.com", "vol-0a"), func(h *host) { h.disk("xvdba") }, "unidentified"},
		{"GCE", disk("pd.csi.storage.gke.io", "projects/p/zones/z/disks/d1"), func(h *host) {
			h.disk("sda", gce("d10")...)
			h.disk("sdb", gce("d1")...)
		}, "identified; sdb"},
		{"GCE, regional", disk("pd.csi.storage.gke.io", "projects/p/regions/r/disks/d1"), func(h *host) { h.disk("sdb", gce("d1_regional")...) }, "identified; sdb"},
		{"Cinder", disk("cinder.csi.openstack.org", uuid), func(h *host) { h.disk("vda", "serial="); h.disk("vdb", "serial="+uuid[:20]) }, "identified; vdb"},
		{"Hetzner", disk("csi.hetzner.cloud", "42"), func(h *host) { h.disk("sdb", "device/vendor=HC  ", "device/vpd_pg80=\x00\x80\x00\x0242") }, "identified; sdb"},

		{"directories", disk("d", "h"), func(h *host) {
			h.file("proc/1/root"+podVolume+"/vol_data.json", "")
			h.file("proc/1/root"+podVolume+"2/vol_data.json", "")
			h.file("proc/1/root/k/plugins/kubernetes.io/csi/pv/pv/vol_data.json", "")
		}, "unidentified; " + podVolume + "; /k/plugins/kubernetes.io/csi/pv/pv/vol_data.json"},
		{"a raw volume's directories", disk("d", "h"), func(h *host) {
			h.file("proc/1/root/k/plugins/kubernetes.io/csi/volumeDevices/pv/data/vol_data.json", "")
			h.file("proc/1/root/k/plugins/kubernetes.io/csi/volumeDevices/publish/pv/u", "")
		}, "unidentified; /k/plugins/kubernetes.io/csi/volumeDevices/publish/pv/u"},
		{"the wrong root", image, func(h *host) { h.table.Dir = "/elsewhere" }, "identified; the kubelet's directories cannot be read: /elsewhere has no directory pods"},
	} {
		t.Run(c.name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				h := newHost(t)
				c.build(h)
				c.id.Name = "pv"
				if got := summarize(h.search(c.id)); got != c.want {
					t.Errorf("got %q, want %q", got, c.want)
				}
			})
		})
	}
}

// Openers and Backing stand in for the kernel, by the made-up attributes "openers" and "inode".
func (h *host) Openers(name string) (facts.Openers, error) {
	if h.probe.sys.text(name, "openers") != "" {
		return facts.KeptOpen, nil
	}
	return facts.NoOpener, nil
}

func (h *host) Backing(name string) (blockdev.File, error) {
	inode, err := strconv.ParseUint(h.probe.sys.text(name, "inode"), 10, 64)
	return blockdev.File{ID: blockdev.FileID{Inode: inode}}, err
}

func newHost(t *testing.T) *host {
	h := &host{t: t, root: t.TempDir()}
	h.probe, h.table = NewProbe(h.root, h), facts.Mounts{Root: h.path("proc/1/root"), Dir: "/k"}
	h.path("proc/1/root/k/pods/none")
	h.path("sys/class/block/none")
	return h
}

func (h *host) search(id facts.VolumeID) facts.VolumeSearch {
	return h.probe.Search(h.t.Context(), id, nil, func() (facts.Mounts, facts.Health) { return h.table, facts.Healthy() })
}

func TestIOThatNoProcessExplainsIsSeen(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		h := newHost(t)
		h.rbd("0", "k8s", "db")
		time.AfterFunc(minWatch/2, func() { h.disk("rbd0", "openers=1", "inflight=0 2", "stat=1 0 0 0 2 0 0 0 0 0 0") })
		got := h.search(facts.VolumeID{RBDImage: "k8s/db"})
		// This host has no processes, as with a /proc that is not the kubelet's.
		if d := got.Devices[0]; !d.Active || d.InFlight != 2 || d.Openers != facts.BrieflyOpen || !got.Users.Partial {
			t.Errorf("got %+v", got)
		}
	})
}

func TestAKernelThatCannotBeAskedIsAGap(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		h := newHost(t)
		h.probe.kernel = blockdev.Unavailable{Err: errors.New("it is too old")}
		h.disk("vdb", "diskseq=1")
		h.use("vdb", facts.Volume{Name: "data", Claim: "db"})
		if got := h.search(facts.VolumeID{Name: "pv"}); got.Devices[0].Openers != facts.Uncounted || !strings.Contains(fmt.Sprint(got.Gaps), "too old") {
			t.Errorf("got %+v", got)
		}
	})
}

func TestASearchThatHangsIsAGap(t *testing.T) {
	h, release := newHost(t), make(chan struct{})
	defer close(release)
	ctx, cancel := context.WithCancel(t.Context())
	first := h.probe.Search(ctx, facts.VolumeID{}, nil, func() (facts.Mounts, facts.Health) { cancel(); <-release; return facts.Mounts{}, facts.Health{} })
	if got := fmt.Sprint(first.Gaps, h.search(facts.VolumeID{}).Gaps); got != "[the search did not finish in time] [an earlier search has not finished]" {
		t.Error(got)
	}
}

func TestAnImageBehindAGatewayIsNotIdentified(t *testing.T) {
	h := newHost(t)
	h.disk("nvme1n1", "diskseq=1")
	if got := h.search(facts.VolumeID{Name: "pv", Driver: "nvmeof.csi.ceph.com", RBDImage: "k8s/db"}); got.Identified {
		t.Errorf("got %+v", got)
	}
}
