package cni

import (
	"errors"
	"fmt"
	"net/netip"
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

var booted = time.Unix(1_900_000_000, 0)

func newHost(t *testing.T) string {
	t.Helper()
	const environ = "SECRET=1\x00CNI_COMMAND=ADD\x00CNI_ARGS=IgnoreUnknown=1;K8S_POD_NAMESPACE=shop;K8S_POD_NAME=a;K8S_POD_UID=uid-a\x00"
	root, files := t.TempDir(), map[string]string{
		"proc/stat":                         fmt.Sprintf("btime %d\n", booted.Unix()),
		"var/lib/cni/networks/lab/10.1.0.2": "", "var/lib/cni/networks/lab/lock": "",
	}
	for pid, p := range map[int]struct {
		parent                int
		name, cgroup, environ string
	}{
		10: {1, "containerd", "/system.slice/containerd.service", ""},
		11: {10, "the bridge", "/system.slice/containerd.service", environ},
		12: {11, "host-local", "/system.slice/containerd.service", environ},
		13: {10, "unpigz", "/system.slice/containerd.service", "PATH=/bin\x00"},
		// A pod's process can have any name and environment.
		20: {1, "containerd", "/kubepods/pod01234567-0123-0123-0123-0123456789ab/c", ""},
		21: {20, "bridge", "/kubepods/pod01234567-0123-0123-0123-0123456789ab/c", environ},
	} {
		dir := fmt.Sprintf("proc/%d/", pid)
		files[dir+"comm"], files[dir+"cgroup"], files[dir+"environ"] = p.name+"\n", "0::"+p.cgroup+"\n", p.environ
		files[dir+"status"] = fmt.Sprintf("PPid:\t%d\nUid:\t0\t0\t0\t0\n", p.parent)
		files[dir+"stat"] = fmt.Sprintf("%d (%s) S %s10000 0\n", pid, p.name, strings.Repeat("0 ", 18))
	}
	for name, content := range files {
		path := filepath.Join(root, name)
		if err := errors.Join(os.MkdirAll(filepath.Dir(path), 0o755), os.WriteFile(path, []byte(content), 0o644)); err != nil {
			t.Fatal(err)
		}
	}
	return root
}

func TestObserve(t *testing.T) {
	root, admitted := newHost(t), booted.Add(100*time.Second)
	pod := facts.PodRef{Namespace: "shop", Name: "a", UID: "uid-a"}
	calls := []facts.CNICall{{Pod: pod, Command: "ADD", Process: facts.Process{PID: 11, Name: "the bridge"}, Child: facts.Process{PID: 12, Name: "host-local"}, Started: admitted}}
	for name, test := range map[string]struct {
		age          time.Duration
		running      int
		failure, off string
		want         facts.CNI
	}{
		"a pod has just begun":    {age: 14 * time.Second},
		"its sandbox runs":        {age: time.Minute, running: 1},
		"it waits":                {age: time.Minute, want: facts.CNI{Calls: calls}},
		"the agent may not see":   {age: time.Minute, off: "no capability", want: facts.CNI{Unseen: true}},
		"the addresses have gone": {failure: "no IP addresses available in range set", want: facts.CNI{Reserved: map[string][]netip.Addr{"/var/lib/cni/networks/lab": {netip.MustParseAddr("10.1.0.2")}}}},
	} {
		snapshot := facts.Snapshot{
			Node: facts.Node{Booted: booted}, Mounts: facts.Mounts{Root: root},
			Pods:      facts.Pods{Items: []facts.Pod{{PodRef: pod, DirUID: pod.UID, Admitted: admitted}}},
			Sandboxes: map[string]facts.SandboxState{pod.UID: {Running: test.running}},
			Log:       facts.Log{Series: []facts.Series{{Signal: facts.Signal{Kind: facts.PodSyncFailed, Step: facts.CreatePodSandbox, Time: admitted, Error: test.failure}}}},
		}
		NewProbe(&probe.Env{HostRoot: root, Off: map[facts.ProbeName]string{facts.PtraceProbe: test.off}}).Observe(&snapshot, admitted.Add(test.age))
		if diff := cmp.Diff(test.want, snapshot.CNI, cmpopts.EquateComparable(netip.Addr{})); diff != "" {
			t.Errorf("%s (-want +got):\n%s", name, diff)
		}
	}
}
