package kubelet_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/nodesleuth/nodesleuth/agent/diagnose/internal/ruletest"
)

const (
	swapLine   = `E0102 02:00:00.000000 7 run.go:72] "command failed" err="failed to run Kubelet: running with swap on is not supported, please disable swap"`
	failedLine = "kubelet.service: Main process exited, code=exited, status=1/FAILURE"
	panicLines = `panic: runtime error: invalid memory address or nil pointer dereference [recovered]
[signal SIGSEGV: segmentation violation code=0x1 addr=0x0 pc=0x1]

goroutine 9 [running]:
k8s.io/apimachinery/pkg/util/runtime.HandleCrash({0x0, 0x0, 0x1?})
	vendor/k8s.io/apimachinery/pkg/util/runtime/runtime.go:56 +0xd7
panic({0x1, 0x2})
	/usr/local/go/src/runtime/panic.go:884 +0x213
k8s.io/kubernetes/pkg/kubelet/cm.(*manager).Add(0x0)
	pkg/kubelet/cm/manager.go:10 +0x1`
)

// journal gives lines as journalctl prints them, at that many seconds past two.
func journal(second int, writer, lines string) string {
	clock := fmt.Sprintf("02:%02d:%02d", second/60, second%60)
	prefix := fmt.Sprintf("Jan 02 %s n1 %s: ", clock, writer)
	return prefix + strings.NewReplacer("\n", "\n"+prefix, "02:00:00", clock).Replace(lines) + "\n"
}

func chatter(from, to int) (lines string) {
	for second := from; second < to; second += 2 {
		lines += journal(second, "kubelet[8]", `I0102 02:00:00.000000 8 kubelet.go:1] "SyncLoop ADD"`)
	}
	return lines
}

// loop is a kubelet that ends with those lines every 10 s.
func loop(times int, lines string) (log string) {
	for i := range times {
		log += journal(10*i, "systemd[1]", "Stopped kubelet: The Kubernetes Node Agent.\nStarted kubelet: The Kubernetes Node Agent.")
		log += journal(10*i, "kubelet[7]", lines) + journal(10*i, "systemd[1]", failedLine)
	}
	return log
}

func TestKubeletDownInASavedLog(t *testing.T) {
	ruletest.WantAnalyzed(t, swapLine, "KubeletDown", "swap on is not supported")
	ruletest.WantAnalyzed(t, panicLines, "KubeletDown", "Go panic", "nil pointer dereference, in cm.(*manager).Add")
	ruletest.WantAnalyzed(t, "Error: failed to parse kubelet flag: unknown flag: --network-plugin\nUsage:", "KubeletDown", "--network-plugin")

	const dial = `E0102 02:00:00.000000 7 run.go:72] "command failed" err="failed to run Kubelet: validate service connection: rpc error: code = Unavailable ` +
		`desc = connection error: desc = \"transport: Error while dialing: dial unix /run/containerd/containerd.sock: connect: no such file or directory\""`
	registered := `I0102 02:00:00.000000 8 kubelet_node_status.go:1] "Successfully registered node" node="n1"`
	for name, test := range map[string]struct{ log, reason, part string }{
		"a crash loop":        {loop(40, swapLine), "KubeletDown", "exits with an error at each start"},
		"fatal, before 1.21":  {loop(2, "F0102 02:00:00.000000 7 kubelet.go:1] Failed to start ContainerManager no rootfs"), "KubeletDown", "no rootfs"},
		"a panic at the end":  {chatter(0, 200) + journal(200, "kubelet[8]", panicLines), "KubeletDown", "in cm.(*manager).Add"},
		"systemd's alone":     {journal(0, "systemd[1]", "kubelet.service: Main process exited, code=exited, status=203/EXEC"), "KubeletDown", "203/EXEC"},
		"stopped for good":    {chatter(0, 200) + journal(200, "systemd[1]", "Stopped kubelet.service - kubelet."), "KubeletDown", "has stopped the kubelet"},
		"its runtime":         {loop(40, dial), "ContainerRuntimeUnavailable", "containerd.sock"},
		"a restart":           {log: journal(0, "systemd[1]", "Stopped Kubernetes Kubelet.\nStarted Kubernetes Kubelet.") + chatter(0, 10)},
		"a shutdown":          {log: chatter(0, 10) + journal(10, "systemd[1]", "Stopped Kubernetes Kubelet.\nReached target Shutdown.")},
		"one exit, then well": {log: loop(1, swapLine) + journal(12, "kubelet[8]", registered) + chatter(12, 200)},
		"before kubeadm join": {log: loop(20, `E0102 02:00:00.000000 7 run.go:72] "command failed" err="failed to load kubelet config file, `+
			`error: open /var/lib/kubelet/config.yaml: no such file or directory"`) + chatter(200, 400)},
		"another unit":     {log: chatter(0, 10) + journal(10, "systemd[1]", "kubelet-monitor.service: Main process exited, code=exited, status=1/FAILURE")},
		"another program":  {log: `E0102 02:00:00.000000 1 run.go:74] "command failed" err="failed complete: no such host"` + "\npanic: boom\n\ngoroutine 1 [running]:\nmain.main()"},
		"a helper's panic": {log: journal(0, "kubelet[8]", "E0102 02:00:00.000000 8 driver-call.go:1] FlexVolume call failed, output: \npanic: boom")},
	} {
		t.Run(name, func(t *testing.T) {
			found := ruletest.Analyze(t, test.log)
			switch {
			case test.reason == "" && len(found) == 0:
			case len(found) != 1 || string(found[0].Reason) != test.reason:
				t.Errorf("want %q, got %+v", test.reason, found)
			case !strings.Contains(found[0].Summary+strings.Join(found[0].Log.Quotes, "\n"), test.part):
				t.Errorf("%q is missing from %s %q", test.part, found[0].Summary, found[0].Log.Quotes)
			}
		})
	}
}
