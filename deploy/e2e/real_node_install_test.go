//go:build root && long && node

package e2e

import (
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/nodesleuth/nodesleuth/agent/api"
	"github.com/nodesleuth/nodesleuth/agent/diagnose"
	"github.com/nodesleuth/nodesleuth/deploy/lab/fault"
)

// The installs follow each other on one node.
func TestRealNodeWithEachProfileAndTheUnit(t *testing.T) {
	n := bootRealNode(t, ownCluster(), "installed")
	must(t, mentions(n.sh("cat /proc/1/comm /sys/module/apparmor/parameters/enabled; stat -f -c %%T /sys/fs/cgroup"), "systemd\nY\ncgroup2fs"))
	for _, profile := range []string{"full", "no-ebpf", "minimal"} {
		if n.off = nil; profile == "minimal" {
			n.off = []diagnose.Condition{conditionOf("NodeDiskFull")}
		}
		n.installChart("--set=profile=" + profile)
		n.diagnosesWithEveryProbe(profile, profile == "full")
		if log := n.agentLog(); strings.Contains(log, `"level":"error"`) || strings.Contains(log, `"probe failed`) {
			t.Errorf("the agent of the profile %s complains:\n%s", profile, log)
		}
		_, err := n.tryHelm("uninstall", "nodesleuth")
		must(t, err)
		n.kubectl("delete", "namespace", "nodesleuth")
		n.mu.Lock()
		clear(n.history)
		clear(n.latest)
		n.mu.Unlock()
	}

	n.off = nil
	n.installUnitForReal()
	n.awaitHealthy()
	n.diagnosesWithEveryProbe("unit", true)
	if log := n.sh("journalctl --unit=nodesleuth"); strings.Contains(log, `"level":"error"`) || strings.Contains(log, `"probe failed`) || strings.Contains(log, "not permitted") {
		t.Errorf("the unit's agent complains:\n%s", log)
	}
	must(t, mentions(n.sh("systemctl stop nodesleuth; systemctl show --property=NRestarts,Result nodesleuth"), "NRestarts=0", "Result=success"))
}

// diagnosesWithEveryProbe causes faults that need the kernel's log, the threads of a confined pod, and the path to the apiserver.
func (n *realNode) diagnosesWithEveryProbe(name string, traces bool) {
	t, ctx := n.t, n.t.Context()
	device, volume := n.localDisk(name)
	pod := n.writer(name, volume)
	path := n.startPods(pod)[name] + "/volumes/kubernetes.io~local-volume/pv-" + n.Name + "-" + name
	must(t, mentions(n.sh("cat /proc/$(pgrep -of data/%s.bs)/attr/current", name), "(enforce)"))
	await(t, func(ctx context.Context) error { // A pod that was slow to start has a probe measuring for a moment.
		view, err := viewIn(n.vm.Run(ctx, askAgent))
		if err != nil {
			return err
		}
		if slices.ContainsFunc(view.Unchecked, func(u api.Unchecked) bool { return !u.Off || traces }) ||
			slices.ContainsFunc(view.Probes, func(p api.Probe) bool { return !p.Working && !p.Off }) {
			return fmt.Errorf("%s: got the probes %+v, and unchecked %+v", name, view.Probes, view.Unchecked)
		}
		return nil
	})

	n.sh("echo \"the lab's fault\" >/sys/fs/ext4/%s/trigger_fs_error", filepath.Base(device))
	n.awaitRaised("FilesystemReadOnly", time.Now(), device, "the lab's fault")
	n.sh("systemd-run --quiet --unit=backup --working-directory=%s sleep infinity", path)
	n.deletePods(name)
	if name != "minimal" {
		n.awaitEarlyEvent("VolumeUnmountStuck", time.Now(), "pv-"+n.Name+"-"+name, "backup.service")
	}
	n.sh("systemctl stop backup")
	must(t, n.cluster.AwaitGone(ctx, n.Name, name))
	n.awaitStatus(diagnose.VolumeHealthProblem, "False")

	if traces {
		mend := n.cause(fault.DropKubeletTraffic(ctx, n.Worker))
		n.awaitRaised("APIServerConnectTimeout", time.Now(), `"kubelet" (pid `, "retransmitted")
		mend()
		n.awaitCleared("APIServerConnectTimeout", time.Now())
	}
}

// installUnitForReal follows docs/install.md.
func (n *realNode) installUnitForReal() {
	t, ctx := n.t, n.t.Context()
	_, err := n.tryHelm("install", "nodesleuth", n.absolute(chartPath), "--create-namespace", "--set=hostAgents.enabled=true,daemonSet.enabled=false")
	must(t, err)
	must(t, n.cluster.StartSigner())
	kubeconfig, err := n.cluster.Control.Run(ctx, n.absolute("../systemd/make-kubeconfig.sh"), n.Name)
	must(t, errors.Join(err,
		n.vm.CopyFile(ctx, agentBinary, "/usr/local/bin/nodesleuth", 0o755),
		n.vm.CopyFile(ctx, "../systemd/nodesleuth.service", "/etc/systemd/system/nodesleuth.service", 0o644),
		n.vm.WriteFile(ctx, "/etc/nodesleuth/kubeconfig", []byte(kubeconfig), 0o600),
	))
	n.sh("systemctl daemon-reload; systemctl enable --now nodesleuth")
	await(t, func(ctx context.Context) error {
		_, err := viewIn(n.vm.Run(ctx, askAgent))
		return err
	})
}
