package mounts

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"

	"github.com/nodesleuth/nodesleuth/probes/facts"
	"github.com/nodesleuth/nodesleuth/probes/internal/probe"
)

var booted = time.Unix(1_700_000_000, 0)

func tree(tb testing.TB, files map[string]string) string {
	tb.Helper()
	root := tb.TempDir()
	for name, content := range files {
		path := filepath.Join(root, name)
		err := os.MkdirAll(filepath.Dir(path), 0o755)
		if target, isLink := strings.CutPrefix(content, "-> "); err == nil && isLink {
			err = os.Symlink(target, path)
		} else if err == nil {
			err = os.WriteFile(path, []byte(content), 0o644)
		}
		if err != nil {
			tb.Fatal(err)
		}
	}
	return root
}

func TestObserve(t *testing.T) {
	root := tree(t, map[string]string{
		"proc/1/mountinfo": `20 1 8:1 / / rw - ext4 /dev/sda1 rw
21 20 253:2 / /data/k\040let/plugins/kubernetes.io/csi/rbd.csi.ceph.com/ab12/globalmount/h rw shared:1 - ext4 /dev/mapper/luks rw,emergency_ro
22 20 253:2 / /data/k\040let/pods/u1/volumes/kubernetes.io~csi/pv-1/mount rw shared:1 - ext4 /dev/mapper/luks rw,emergency_ro
27 20 8:16 / /data/k\040let/pods/u2/volumes/kubernetes.io~local-volume/pv-2 rw - ext4 /dev/sdb rw,errors=remount-ro
`,
		"sys/dev/block/253:2":              "-> ../../devices/virtual/block/dm-2",
		"sys/fs/ext4/dm-2/errors_count":    "3\n",
		"sys/fs/ext4/dm-2/last_error_time": "1700000100\n",
		"sys/fs/ext4/sdb/errors_count":     "0\n",
		"var/log/pods/shop_pulling_u4/app": "",
		"var/log/pods/shop_waiting_u5/app": "",
		"proc/1/root/data/k let/pods/u5/volumes/kubernetes.io~configmap/settings/key": "",
	})
	if err := os.Chtimes(root+"/var/log/pods/shop_waiting_u5", booted, booted.Add(-time.Hour)); err != nil {
		t.Fatal(err)
	}
	probe := NewProbe(&probe.Env{HostRoot: root, Node: facts.Node{Booted: booted}})
	kernel := []facts.KernelLine{
		{Time: booted, Text: "EXT4-fs (sdb): Remounting filesystem read-only"},
		{Time: booted.Add(100 * time.Second), Text: "EXT4-fs (dm-2): Remounting filesystem read-only"},
	}
	pods := []facts.Pod{
		{PodRef: facts.PodRef{Namespace: "shop", Name: "running"}, DirUID: "u1", State: facts.PodStarted},
		{PodRef: facts.PodRef{Namespace: "shop", Name: "pulling"}, DirUID: "u4"},
		{PodRef: facts.PodRef{Namespace: "shop", Name: "waiting"}, DirUID: "u5"},
	}

	luks, disk, erred := facts.DeviceNumber{Major: 253, Minor: 2}, facts.DeviceNumber{Major: 8, Minor: 16}, booted.Add(100*time.Second)
	const dir = "/data/k let"
	want := facts.Mounts{
		Others: []facts.OtherMountPoint{{Device: facts.DeviceNumber{Major: 8, Minor: 1}, Source: "/dev/sda1"}},
		Root:   root + "/proc/1/root", Dir: dir,
		Filesystems: []facts.Filesystem{
			{Device: luks, DeviceName: "dm-2", Type: "ext4", EmergencyReadOnly: true, Errors: 3, LastError: erred, Kernel: facts.KernelReport{ForcedReadOnly: erred}},
			{Device: disk, DeviceName: "sdb", Type: "ext4"},
		},
		Progress: map[string]facts.PodProgress{"u4": {Sandbox: true, Changed: booted}, "u5": {ConfigMaps: []string{"settings"}, Changed: booted}},
	}
	// That kubelet has exited, so the mounts are those of pid 1.
	if diff := cmp.Diff(want, probe.observe(booted, facts.Kubelet{PID: 77, Dir: dir}, pods, kernel), cmpopts.IgnoreFields(want, "Volumes")); diff != "" || !probe.health.Working {
		t.Errorf("(-want +got):\n%s", diff)
	}
}

func TestNoMountTable(t *testing.T) {
	_, health := Read(&probe.Env{HostRoot: t.TempDir()}, facts.Kubelet{Dir: "/var/lib/kubelet"})
	if !strings.Contains(health.Failure, "--host-root") {
		t.Errorf("got %+v", health)
	}
}

func BenchmarkObserve5000Mounts(b *testing.B) {
	var table strings.Builder
	for i := range 5000 {
		fmt.Fprintf(&table, "%d 1 0:%[1]d / /var/lib/kubelet/pods/%036d/volumes/kubernetes.io~secret/v%[1]d rw,relatime shared:%[1]d - tmpfs tmpfs rw,size=1k\n", i+2, i/20)
	}
	probe := NewProbe(&probe.Env{HostRoot: tree(b, map[string]string{"proc/1/mountinfo": table.String()})})
	for b.Loop() {
		probe.observe(booted, facts.Kubelet{Dir: "/var/lib/kubelet"}, nil, nil)
	}
}

// observe reads the table whether or not it has changed.
func (p *Probe) observe(now time.Time, kubelet facts.Kubelet, pods []facts.Pod, kernel []facts.KernelLine) facts.Mounts {
	p.read(now, kubelet, kernel)
	return p.withPods(now, pods)
}
