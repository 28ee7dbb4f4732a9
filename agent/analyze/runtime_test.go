package analyze

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/nodesleuth/nodesleuth/agent/render"
)

func analyzeText(t *testing.T, text string) *Report {
	t.Helper()
	report, err := Run(t.Context(), []string{"-"}, Options{Stdin: strings.NewReader(text)})
	if err != nil {
		t.Fatal(err)
	}
	return report
}

// logrus gives a line of the program, that many seconds into the log.
func logrus(program string, second int, level, msg, err string) string {
	at := time.Date(2025, 3, 1, 10, 0, second, 0, time.UTC)
	return fmt.Sprintf("%s n1 %s[5]: time=%q level=%s msg=%q error=%q\n", at.Format(time.Stamp), program, at.Format(time.RFC3339), level, msg, err)
}

const sandbox = "RunPodSandbox for &PodSandboxMetadata{Name:web-0,Uid:u-1,Namespace:shop,Attempt:0,}"

// podsLife is what a healthy containerd logs of a pod, whose first sandbox comes before its network plugin is up.
func podsLife(second int) string {
	id, line := fmt.Sprintf(`"%064x"`, second), func(after int, level, msg, err string) string {
		return logrus("containerd", second+after, level, msg, err)
	}
	return line(0, "warning", "failed to load plugin io.containerd.snapshotter.v1.devmapper", "devmapper not configured") +
		line(0, "error", "failed to load cni during init, please check CRI plugin status before setting up network for pods", "cni config load failed: no network config found in /etc/cni/net.d: cni plugin not initialized") +
		line(1, "error", "Failed to destroy network for sandbox "+id, `plugin type="calico" failed (delete): stat /var/lib/calico/nodename: no such file or directory`) +
		line(1, "error", sandbox+" failed, error", "failed to setup network for sandbox "+id+`: plugin type="calico" failed (add): stat /var/lib/calico/nodename: no such file or directory`) +
		line(1, "error", "StopPodSandbox for "+id+" failed", "failed to destroy network for sandbox "+id+`: plugin type="calico" failed (delete): stat /var/lib/calico/nodename: no such file or directory`) +
		line(12, "info", "StopPodSandbox for "+id+" returns successfully", "") +
		line(12, "info", sandbox+" returns sandbox id "+id, "") +
		line(13, "error", "ExecSync for "+id+" failed", "rpc error: code = DeadlineExceeded desc = failed to exec in container: timeout 1s exceeded: context deadline exceeded") +
		line(14, "warning", "cleaning up after shim disconnected", "") +
		line(14, "error", "copy shim log", "read /proc/self/fd/14: file already closed") +
		line(14, "error", "ttrpc: received message on inactive stream", "") +
		line(15, "error", "ContainerStatus for "+id+" failed", "rpc error: code = NotFound desc = an error occurred when try to find container "+id+": not found") +
		line(15, "warning", "Failed to get podSandbox status for container event for sandboxID "+id+": an error occurred when try to find sandbox: not found. Sending the event with nil podSandboxStatus.", "")
}

// otherRuntimes is what a healthy CRI-O and a healthy dockerd log of a pod that ignores SIGTERM.
func otherRuntimes(second int) (lines string) {
	id := fmt.Sprintf("%064x", second)
	for _, msg := range []string{
		"Stopping container " + id + " with stop signal(15) timed out. Killing...",
		"Killing container " + id + " failed: `/usr/bin/runc --root /run/runc kill " + id + " KILL` failed: container not running",
		"Failed to find container exit file for " + id + ": timed out waiting for the condition",
		"Could not get sandbox " + id + ", it's probably been removed already: sandbox not created",
		"Failed to update container state for " + id + ": stdout: , stderr: container does not exist",
		"Error loading CNI config file /etc/cni/net.d/10-a.conf: unexpected end of JSON input",
		"Error encountered when checking whether cri-o should wipe containers: open /var/run/crio/version: no such file or directory",
	} {
		lines += logrus("crio", second, "warning", msg, "")
	}
	for _, msg := range []string{
		"Container failed to exit within 30s of signal 15 - using the force",
		"Handler for GET /v1.41/containers/" + id + "/json returned error: No such container: " + id,
		"stream copy error: reading from a closed fifo",
		id + " cleanup: failed to delete container from containerd: no such container",
		"Your kernel does not support swap memory limit",
	} {
		lines += logrus("dockerd", second, "error", msg, "")
	}
	return lines
}

func TestAHealthyRuntimesLogIsNoAllClearForTheKubelet(t *testing.T) {
	var day string
	for second := 0; second < 3600; second += 100 {
		day += podsLife(second) + otherRuntimes(second+20)
	}
	// A busy shim answers late now and then.
	day += logrus("containerd", 3600, "error", fmt.Sprintf("get state for %064x", 1), "context deadline exceeded: unknown")
	for _, text := range []string{podsLife(0), otherRuntimes(0), day} {
		report := analyzeText(t, text)
		var printed strings.Builder
		if err := report.Print(render.NewPage(&printed)); err != nil {
			t.Fatal(err)
		}
		if report.Outcome() != nil || strings.Contains(printed.String(), "No cause found") || !strings.Contains(strings.Join(report.Warnings, ""), "were not checked") {
			t.Errorf("got:\n%s", &printed)
		}
	}
	if report := analyzeText(t, day+"Mar  1 11:00:00 n1 kubelet[7]: I0301 11:00:00.000000 7 a.go:1] Hello\n"); len(report.Warnings) > 0 {
		t.Errorf("with the kubelet's log, it warns: %q", report.Warnings)
	}
}

func TestARuntimesLogShowsItsFaults(t *testing.T) {
	const waits, criPlugin = "Waiting for containerd startup: rpc error: code = Unavailable desc = connection refused", "failed to load plugin io.containerd.grpc.v1.cri"
	var failing string
	for second := 400; second < 600; second += 15 {
		failing += logrus("containerd", second, "error", fmt.Sprintf(`StopPodSandbox for "%064x" failed`, 7), "a fault that has no name: yet")
	}
	for name, c := range map[string]struct {
		text string
		want []string
	}{
		"k3s waits":          {logrus("k3s", 0, "info", waits, ""), []string{"ContainerRuntimeUnavailable"}},
		"k3s starts":         {logrus("k3s", 0, "info", waits, "") + logrus("k3s", 1, "info", "containerd is now running", ""), nil},
		"no CRI plugin":      {logrus("containerd", 0, "warning", criPlugin, "invalid plugin config"), []string{"ContainerRuntimeUnavailable"}},
		"its config is back": {logrus("containerd", 0, "warning", criPlugin, "invalid plugin config") + logrus("containerd", 20, "info", "Start streaming server", ""), nil},
		"containerd exits":   {"Mar  1 10:00:00 n1 containerd[5]: containerd: failed to load TOML: (1, 2): unexpected token\n", []string{"ContainerRuntimeUnavailable"}},
		"CRI-O exits":        {logrus("crio", 0, "fatal", "validating runtime config: no such runtime", ""), []string{"ContainerRuntimeUnavailable"}},
		"cgroup drivers": {
			logrus("containerd", 0, "error", sandbox+" failed, error", `runc create failed: expected cgroupsPath to be of format "slice:prefix:name"`), []string{"CgroupDriverMismatch"},
		},
		"an unknown error that lasts": {podsLife(0) + podsLife(100) + podsLife(200) + podsLife(300) + failing, []string{"PodStuck"}},
	} {
		if got := analyzeText(t, c.text).reasons(); !slices.Equal(got, c.want) {
			t.Errorf("%s: got %q", name, got)
		}
	}
}
