package probes

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/nodesleuth/nodesleuth/agent/diagnose" //nolint:depguard // The rules are part of the cost of a pass.
	"github.com/nodesleuth/nodesleuth/probes/facts"
	"github.com/nodesleuth/nodesleuth/probes/internal/probe"
	"github.com/nodesleuth/nodesleuth/probes/internal/storage/blockdev"
	"github.com/nodesleuth/nodesleuth/probes/internal/storage/devices"
	"github.com/nodesleuth/nodesleuth/probes/internal/storage/holders"
	"github.com/nodesleuth/nodesleuth/probes/internal/storage/mounts"
	"github.com/nodesleuth/nodesleuth/probes/internal/storage/rbd"
	"github.com/nodesleuth/nodesleuth/probes/internal/storage/volumehealth"
)

// fullNode writes a host with 250 running pods. Each has a staged rbd image of its own, and 18 Secrets.
func fullNode(b *testing.B) (root string, pods []facts.Pod) {
	b.Helper()
	root = b.TempDir()
	write := func(name, content string) {
		path := filepath.Join(root, name)
		if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
			b.Fatal(err)
		}
		if err := os.WriteFile(path, []byte(content), 0o644); err != nil {
			b.Fatal(err)
		}
	}
	var table, diskstats strings.Builder
	id := 1
	mount := func(device, path, filesystem string) {
		id++
		fmt.Fprintf(&table, "%d 1 %s / /var/lib/kubelet/%s rw,relatime shared:%[1]d - %[4]s\n", id, device, path, filesystem)
	}
	for i := range 250 {
		uid, disk, device := fmt.Sprintf("%036d", i), fmt.Sprint("rbd", i), fmt.Sprint("259:", i)
		pod := facts.Pod{PodRef: facts.PodRef{Namespace: "shop", Name: uid, UID: uid}, DirUID: uid, State: facts.PodStarted}
		pod.Volumes = []facts.Volume{{Name: "data", Claim: disk}}
		mount(device, fmt.Sprintf("plugins/kubernetes.io/csi/disk.csi/%064d/globalmount", i), "ext4 /dev/"+disk+" rw")
		mount(device, "pods/"+uid+"/volumes/kubernetes.io~csi/pv-"+disk+"/mount", "ext4 /dev/"+disk+" rw")
		for j := range 18 {
			name := fmt.Sprint("secret-", j)
			pod.Volumes = append(pod.Volumes, facts.Volume{Name: name})
			mount(fmt.Sprint("0:", id), "pods/"+uid+"/volumes/kubernetes.io~secret/"+name, "tmpfs tmpfs rw,size=65536k")
		}
		write("sys/fs/ext4/"+disk+"/errors_count", "0\n")
		const stat = "1 0 8 1 1 0 8 1 0 2 2 0 0 0 0 0 0\n"
		fmt.Fprintf(&diskstats, "259 %d %s %s", i, disk, stat)
		for name, content := range map[string]string{"inflight": "0 0\n", "stat": stat, "dev": device, "ro": "0"} {
			write("sys/block/"+disk+"/"+name, content)
		}
		for _, name := range []string{"pool", "pool_ns", "name", "cluster_fsid", "image_id", "client_id", "client_addr"} {
			write(fmt.Sprint("sys/bus/rbd/devices/", i, "/", name), disk)
		}
		pods = append(pods, pod)
	}
	write("proc/1/mountinfo", table.String())
	write("proc/diskstats", diskstats.String())
	return root, pods
}

// BenchmarkPass is all the work of one pass of the agent that grows with pods and mounts.
func BenchmarkPass(b *testing.B) {
	root, pods := fullNode(b)
	env := &probe.Env{HostRoot: root, Targets: Targets{Holders: func(s *facts.Snapshot, leftovers []facts.Leftover, now time.Time) []facts.HoldTarget {
		return append(diagnose.StuckTargets(leftovers, s.Log, now), diagnose.LeakTargets(s, now)...)
	}}}
	blocks := blockdev.NewReader(env.SysDir())
	storage := []Probe{mounts.NewProbe(env), devices.NewProbe(root, blocks), rbd.NewProbe(env), volumehealth.NewProbe(env), holders.NewProbe(env, blocks)}
	now := time.Now()
	pass := func() {
		now = now.Add(4 * time.Second)
		s := &facts.Snapshot{Health: map[facts.ProbeName]facts.Health{}, Kubelet: facts.Kubelet{Dir: "/var/lib/kubelet"}, Pods: facts.Pods{Items: pods}}
		for _, name := range []facts.ProbeName{facts.PodsProbe, facts.KubeletLogProbe, facts.KernelLogProbe, facts.StorageLookupsProbe} {
			s.Health[name] = facts.Healthy()
		}
		for _, p := range storage {
			s.Health[p.Name()] = p.Observe(s, now)
		}
		if found := diagnose.Diagnose(s, now).Findings; len(s.Mounts.Volumes) != 5000 || len(s.RBD.Devices) != 250 || len(s.VolumeHealth.Disks) != 250 || len(found) > 0 {
			b.Fatalf("%d mounts, and the findings %+v", len(s.Mounts.Volumes), found)
		}
	}
	pass() // The first also reads what never changes.
	began := cpuTime(b)
	for b.Loop() {
		pass()
	}
	b.ReportMetric((cpuTime(b)-began).Seconds()*1000/float64(b.N), "cpu-ms/op")
}

// cpuTime counts the garbage collector too, and not the time that other processes take.
func cpuTime(b *testing.B) time.Duration {
	b.Helper()
	var usage syscall.Rusage
	if err := syscall.Getrusage(syscall.RUSAGE_SELF, &usage); err != nil {
		b.Fatal(err)
	}
	return time.Duration(usage.Utime.Nano() + usage.Stime.Nano())
}
