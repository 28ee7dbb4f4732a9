package kubelet_test

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/nodesleuth/nodesleuth/agent/diagnose"
	"github.com/nodesleuth/nodesleuth/agent/diagnose/internal/ruletest"
	"github.com/nodesleuth/nodesleuth/probes/facts"
)

type build = func(*ruletest.Scene)

func with(builds ...build) build {
	return func(s *ruletest.Scene) {
		for _, b := range builds {
			b(s)
		}
	}
}

// exited has the agent see the kubelet end at those times.
func exited(times ...int) build {
	return func(s *ruletest.Scene) {
		s.Kubelet = facts.Kubelet{Unit: "kubelet.service", Absence: facts.KubeletAbsence{Since: ruletest.At(times[0]), Expected: true}}
		for _, at := range times {
			s.Kubelet.Exits = append(s.Kubelet.Exits, ruletest.At(at))
		}
	}
}

func restarted(at int) build {
	return func(s *ruletest.Scene) {
		s.Kubelet.PID, s.Kubelet.Started, s.Kubelet.Absence.Starting = 77, ruletest.At(at), true
	}
}

func renewed(at int) build {
	return func(s *ruletest.Scene) {
		s.Health[facts.NodeLeaseProbe] = facts.Healthy()
		s.Access.Lease = facts.Lease{Renewals: []time.Time{ruletest.At(at)}, Duration: 40 * time.Second}
	}
}

func logged(signal facts.Signal, first, last int) build {
	return func(s *ruletest.Scene) { s.Repeats(signal, first, last) }
}

func exitError(text string) facts.Signal {
	return facts.Signal{Kind: facts.KubeletExited, Exit: facts.ExitError, Error: text}
}

var (
	swapOn = exitError("failed to run Kubelet: running with swap on is not supported, please disable swap")
	crash  = facts.Signal{Kind: facts.KubeletExited, Exit: facts.ExitPanic, Error: "panic: assignment to entry in nil map, in cm.(*manager).Add"}
)

func TestKubeletDown(t *testing.T) {
	event := ruletest.Lines("event KubeletDown since 0")
	neverSeen := func(expected bool) build {
		return func(s *ruletest.Scene) {
			s.Kubelet.Absence = facts.KubeletAbsence{Since: ruletest.At(100), Inherited: true, Expected: expected}
		}
	}
	settled := func(s *ruletest.Scene) { s.Kubelet.Absence = facts.KubeletAbsence{} }
	ruletest.Run(t, []ruletest.Example{
		{Name: "a restart", Build: exited(0), Now: 19},
		{Name: "a restart that has just ended", Build: with(exited(0), restarted(16)), Now: 24},
		{Name: "restarts in a row", Build: with(exited(0, 8, 16, 24), renewed(20)), Now: 24},
		{Name: "stopped", Build: exited(0), Now: 20, Want: event, Contains: []string{"is not running", "systemctl status kubelet.service"}},
		{
			Name: "a minute, with a pod", Build: with(exited(0), renewed(-3), func(s *ruletest.Scene) { s.Pod("a") }), Now: 60,
			Want: ruletest.Lines("condition KubeletDown since 0 a"),
		},
		{
			Name: "the runtime logs after its exit", Now: 61, Want: ruletest.Lines("condition KubeletDown since 0"), Contains: []string{"Evidence: panic"},
			Build: with(exited(0), renewed(-3), logged(crash, 0, 0), logged(facts.Signal{Kind: facts.OtherError, Runtime: "containerd", Error: "odd"}, 60, 60)),
		},
		{Name: "a shutdown", Build: with(exited(0), func(s *ruletest.Scene) { s.Kubelet.Absence.ShuttingDown = true }), Now: 90},
		{Name: "replaced by one that cannot be found", Build: with(exited(0), renewed(25)), Now: 30},
		{
			Name: "an error at each start", Build: with(exited(0), logged(swapOn, 0, 20)), Now: 21, Want: event,
			Contains: []string{"at each start", "swapoff -a", "systemctl restart kubelet.service", "Evidence: failed to run Kubelet"},
		},
		{Name: "between two exits", Build: with(exited(0, 11, 21), restarted(22), logged(crash, 0, 20), renewed(22)), Now: 23, Want: event, Contains: []string{"Go panic"}},
		{Name: "mended in time", Build: with(exited(0, 11), restarted(18), logged(swapOn, 0, 10)), Now: 22},
		{Name: "a panic that an earlier kubelet logged", Build: with(exited(0), logged(crash, -100, -100)), Now: 20, Want: event, Contains: []string{"no last error"}},
		{Name: "killed at each start", Build: with(exited(0, 8, 16, 24), renewed(-2)), Now: 25, Want: event, Contains: []string{"OOM killer"}},
		{
			Name: "a panic 30 s after each start", Build: with(exited(1, 31, 61), restarted(62), settled, logged(crash, 0, 60)), Now: 63,
			Want: ruletest.Lines("condition KubeletDown since 0"),
		},
		{Name: "it then stays up", Build: with(exited(1, 31, 61), restarted(62), settled, logged(crash, 0, 60)), Now: 125},
		{Name: "a pod imitates the error", Build: with(restarted(-500), settled, logged(crash, 0, 200)), Now: 200},
		{Name: "no kubelet belongs here", Build: neverSeen(false), Now: 300},
		{Name: "only the log knows of one", Build: with(neverSeen(false), logged(swapOn, 0, 100)), Now: 101, Want: event},
		{Name: "stopped before the agent began", Build: with(neverSeen(true), renewed(-10)), Now: 101, Want: ruletest.Lines("condition KubeletDown since 0")},
		{Name: "not yet started after a boot", Build: with(neverSeen(true), func(s *ruletest.Scene) { s.Node.Booted = ruletest.At(90) }), Now: 200},
	})
}

func TestAnExitWithAReasonOfItsOwnIsOneFinding(t *testing.T) {
	refused := facts.Signal{Kind: facts.RuntimeRefused, Exit: facts.ExitError, Socket: "/run/crio/crio.sock", Error: "connection refused"}
	socket := func(closed bool) build {
		return func(s *ruletest.Scene) {
			s.Runtime.KubeletStopped, s.Runtime.Socket = true, facts.RuntimeSocket{Path: refused.Socket, Closed: closed}
		}
	}
	expired := facts.Signal{Kind: facts.CertificateFailed, Cause: facts.Unauthorized, Error: "part of the existing bootstrap client certificate is expired"}
	noBootstrap := exitError("failed to run Kubelet: unable to load bootstrap kubeconfig: no such file or directory")
	ruletest.Run(t, []ruletest.Example{
		{Name: "the runtime", Build: with(exited(0), logged(refused, 0, 30), socket(true)), Now: 31, Want: ruletest.Lines("event ContainerRuntimeUnavailable since 0")},
		{Name: "the runtime is back, and the kubelet is about to be", Build: with(exited(0), logged(refused, 0, 90), socket(false)), Now: 100},
		{
			Name: "the runtime is back, and systemd has given up", Build: with(exited(0), logged(refused, 0, 90), socket(false)), Now: 110,
			Want: ruletest.Lines("event KubeletDown since 90"),
		},
		{
			Name: "its credentials", Build: with(exited(0), logged(expired, 0, 40), logged(noBootstrap, 0, 40), renewed(-5)), Now: 41,
			Want: ruletest.Lines("condition KubeletUnauthorized since 0"),
		},
		{Name: "its kubeconfig is gone", Build: with(exited(0), logged(noBootstrap, 0, 20)), Now: 21, Want: ruletest.Lines("event KubeletDown since 0")},
	})
}

func TestARestartHidesOnlyThePodsThatCameDuringIt(t *testing.T) {
	s := ruletest.NewScene()
	exited(100)(s)
	s.Pod("before")
	s.Pod("during").Admitted = ruletest.At(101)
	for _, f := range diagnose.Diagnose(&s.Snapshot, ruletest.At(110)).Findings {
		if f.Reason == "KubeletDown" && len(f.Pods) == 1 && f.Pods[0].Name == "during" {
			return
		}
	}
	t.Error("no finding has only the new pod")
}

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
