package lifecycle_test

import (
	"testing"

	"github.com/nodesleuth/nodesleuth/agent/diagnose/internal/ruletest"
	"github.com/nodesleuth/nodesleuth/probes/facts"
)

const (
	runcFailed   = "failed to create containerd task: failed to create shim task: OCI runtime create failed: runc create failed: unable to start container process: "
	noPauseImage = `failed to get sandbox image "registry.lan/pause:3.9": failed to pull image "registry.lan/pause:3.9": 401 Unauthorized`
	badSysctl    = runcFailed + "error during container init: open /proc/sys/net/ipv4/absent: no such file or directory: unknown"
)

func TestEachKindOfSandboxError(t *testing.T) {
	const node, pod = "condition", "pod-event"
	for _, test := range []struct{ text, sysctls, level, says string }{
		{noPauseImage, "net.core.somaxconn", node, "lacks the pause image registry.lan/pause:3.9, and"},
		{`creating pod sandbox with name "k8s_a": initializing source docker://registry.lan/pause:3.9: pinging container registry`, "", node, "pause image registry.lan/pause:3.9, and"},
		{`Failed to generate sandbox config for pod "a_shop(1)": open /run/systemd/resolve/resolv.conf: no such file or directory`, "", node, "/run/systemd/resolve/resolv.conf, does not exist"},
		{`failed to create shim task: OCI runtime create failed: exec: "runc": executable file not found in $PATH`, "", node, "cannot run runc"},
		{`failed to get sandbox runtime: no runtime for "kata" is configured`, "", pod, "no handler kata"},
		{`failed to find runtime handler kata from runtime list map[]`, "", pod, "no handler kata"},
		{badSysctl, "net.ipv4.absent", pod, "the sysctl net/ipv4/absent cannot be set"},
		{badSysctl, "", node, "the sysctl net/ipv4/absent cannot be set"},
		{runcFailed + `write sysctl key net.core.somaxconn: failed to write "` + noPauseImage + `"`, "net.core.somaxconn", pod, "the sysctl net.core.somaxconn"},
		{`failed to generate seccomp spec opts: cannot load seccomp profile "/x/` + noPauseImage, "", pod, "seccomp settings"},
		{runcFailed + "container init was OOM-killed (memory limit too low?): unknown", "", pod, "memory limit is too low"},
		{runcFailed + "unable to apply cgroup configuration", "", pod, "fails to start sandboxes"},
	} {
		ruletest.Run(t, []ruletest.Example{{
			Name: test.says, Now: 120, Want: ruletest.Lines(test.level + " SandboxStartFailed since 0 a"), Contains: []string{test.says},
			Build: func(s *ruletest.Scene) { s.SandboxFails("a", test.text, 0, 110).Sandbox.Sysctls = test.sysctls },
		}})
		ruletest.WantAnalyzed(t, "Failed to create pod sandbox: rpc error: code = Unknown desc = "+test.text, "SandboxStartFailed", test.says)
	}
}

func TestWhoseFaultAnUnknownSandboxErrorIs(t *testing.T) {
	twoPods := func(namespace, class string, more func(*ruletest.Scene)) func(*ruletest.Scene) {
		return func(s *ruletest.Scene) {
			s.SandboxFails("a", runcFailed+"can't get final child's PID from pipe: EOF", 0, 110)
			b := s.SandboxFails("b", runcFailed+"can't get final child's PID from pipe: EOF", 0, 110)
			b.Namespace, b.RuntimeClass = namespace, class
			more(s)
		}
	}
	nothing, ofPods := func(*ruletest.Scene) {}, ruletest.Lines("pod-event SandboxStartFailed since 0 a", "pod-event SandboxStartFailed since 0 b")
	ruletest.Run(t, []ruletest.Example{
		{Name: "two namespaces", Build: twoPods("web", "", nothing), Now: 120, Want: ruletest.Lines("condition SandboxStartFailed since 0 a b"), Contains: []string{"Evidence: unable to start container process"}},
		{Name: "one namespace", Build: twoPods("shop", "", nothing), Now: 120, Want: ofPods},
		{Name: "another runtime", Build: twoPods("web", "kata", nothing), Now: 120, Want: ofPods},
		{Name: "a third pod has started", Now: 120, Want: ofPods, Build: twoPods("web", "", func(s *ruletest.Scene) {
			c := s.Pod("c")
			c.State, c.Admitted = facts.PodStarted, ruletest.At(40)
		})},
		{Name: "a user namespace refuses the runtime's own sysctl", Now: 120, Want: ofPods[:1], Contains: []string{"hostUsers is false"}, Build: func(s *ruletest.Scene) {
			s.SandboxFails("a", runcFailed+"write /proc/sys/net/ipv4/ping_group_range: invalid argument", 0, 110).Sandbox.UserNamespace = true
		}},
		{
			Name: "a retry does not find the handler either", Now: 12, Want: ruletest.Lines("pod-event SandboxStartFailed since 0 a"),
			Build: func(s *ruletest.Scene) { s.SandboxFails("a", `no runtime for "kata" is configured`, 0, 12) },
		},
		{Name: "a registry has failed twice, and the third attempt is awaited", Build: func(s *ruletest.Scene) { s.SandboxFails("a", noPauseImage, 0, 15) }, Now: 26},
		{Name: "the runtime restarts", Build: func(s *ruletest.Scene) { s.SandboxFails("a", "error reading from server: EOF", 0, 0) }, Now: 25},
	})
}

func TestSandboxStartFailedInASavedLog(t *testing.T) {
	ruletest.WantAnalyzed(t, `E0102 03:00:01.000000 64 log.go:32] "RunPodSandbox from runtime service failed" err="rpc error: code = Unknown desc = failed to get sandbox runtime: no runtime for \"kata\" is configured"
E0102 03:00:01.000001 64 kuberuntime_sandbox.go:71] "Failed to create sandbox for pod" err="rpc error: code = Unknown desc = failed to get sandbox runtime: no runtime for \"kata\" is configured" pod="shop/a"`,
		"SandboxStartFailed", "no handler kata")
	ruletest.WantAnalyzed(t, `E0102 03:00:01.000001 64 kuberuntime_sandbox.go:45] "Failed to generate sandbox config for pod" err="open /run/systemd/resolve/resolv.conf: no such file or directory" pod="shop/a"`,
		"SandboxStartFailed", "resolv.conf, does not exist")
}
