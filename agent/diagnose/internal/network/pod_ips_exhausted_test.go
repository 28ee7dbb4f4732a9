package network_test

import (
	"net/netip"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/nodesleuth/nodesleuth/agent/diagnose"
	"github.com/nodesleuth/nodesleuth/agent/diagnose/internal/ruletest"
	"github.com/nodesleuth/nodesleuth/probes/facts"
)

const rangeIsFull = "failed to allocate for range 0: no IP addresses available in range set: 10.1.0.1-10.1.0.4"

const awsIsFull = "add cmd: failed to assign an IP address to container"

func errorOf(plugin, text string) string {
	return strings.Replace(addFailed, "calico", plugin, 1) + text
}

func refusedBy(plugin, text string) change {
	return func(s *ruletest.Scene) { s.SandboxFails("a", errorOf(plugin, text), 0, 110) }
}

func address(last byte) netip.Addr { return netip.AddrFrom4([4]byte{10, 1, 0, last}) }

func reserved(lasts ...byte) change {
	return func(s *ruletest.Scene) {
		s.CNI.Reserved = map[string][]netip.Addr{"/var/lib/cni/networks/other": {netip.MustParseAddr("10.2.0.2")}}
		for _, last := range lasts {
			s.CNI.Reserved["/var/lib/cni/networks/pods"] = append(s.CNI.Reserved["/var/lib/cni/networks/pods"], address(last))
		}
	}
}

func holding(name string, state facts.PodState, last byte) change {
	return func(s *ruletest.Scene) {
		pod := s.Pod(name)
		pod.State, pod.Addresses = state, []netip.Addr{address(last)}
	}
}

func TestPodIPsExhausted(t *testing.T) {
	event, condition := ruletest.Lines("event PodIPsExhausted since 0 a"), ruletest.Lines("condition PodIPsExhausted since 0 a")
	pulling := func(s *ruletest.Scene) {
		s.AtSandbox("pulling")
		s.Sandboxes["uid-pulling"] = facts.SandboxState{Begun: ruletest.At(15), HasCgroup: true, Running: 1, Network: facts.NetworkUp}
	}
	ruletest.Run(t, []ruletest.Example{
		{
			Name: "a rollout is briefly short of addresses", Now: 25,
			Build: with(failing(rangeIsFull, 14, "a"), reserved(2, 3, 4), holding("b", facts.PodStarted, 2), holding("c", facts.PodStarted, 3)),
		},
		{Name: "one has just come back", Build: with(failing(rangeIsFull, 0, "a"), reserved(2, 3)), Now: 7},
		{Name: "a leak needs no second error", Build: with(failing(rangeIsFull, 0, "a"), reserved(2, 3, 4)), Now: 7, Want: event},
		{
			Name: "they have leaked", Build: with(failing(rangeIsFull, 21, "a"), reserved(2, 3, 4), holding("b", facts.PodStarted, 2), holding("done", facts.PodFinished, 3)), Now: 21, Want: event,
			Contains: []string{"3 of the 3 pod addresses in 10.1.0.1-10.1.0.4", "no live pod holds 2 of them", `grep -LF "$ids" /var/lib/cni/networks/pods/`},
		},
		{
			Name: "the range is too small", Build: with(failing(rangeIsFull, 21, "a"), reserved(2, 3, 4), holding("b", facts.PodStarted, 2), holding("c", facts.PodStarted, 3), pulling), Now: 21, Want: event,
			Contains: []string{"live pods hold them all", "maxPods to 3"},
		},
		{Name: "another pod got the one that came free", Build: with(failing(rangeIsFull, 110, "a"), reserved(2, 3, 4), addedAt(50)), Now: 120, Want: condition},
		{Name: "one is free", Build: with(failing(rangeIsFull, 110, "a"), reserved(2, 3)), Now: 120},
		{Name: "the directory cannot be read", Build: with(failing(rangeIsFull, 110, "a")), Now: 120, Want: condition, Contains: []string{"no free pod address in 10.1.0.1-10.1.0.4"}},
		{Name: "it is a tenant's own network", Build: with(failing(rangeIsFull, 110, "a"), reserved(2, 3, 4), usingMultus), Now: 120, Want: ruletest.Lines("pod-event PodIPsExhausted since 0 a")},
		{
			Name: "it may be a namespace's own pool", Build: with(failing("IPAM allocated only 0", 110, "a", "b")), Now: 120,
			Want: ruletest.Lines("pod-event PodIPsExhausted since 0 a", "pod-event PodIPsExhausted since 0 b"),
		},
		{Name: "two namespaces have run out", Build: with(failing("IPAM allocated only 0", 110, "a", "b"), inTwoNamespaces), Now: 120, Want: ruletest.Lines("condition PodIPsExhausted since 0 a b")},
		{Name: "other pods get addresses from AWS", Build: with(refusedBy("aws-cni", awsIsFull), addedAt(50)), Now: 120, Want: ruletest.Lines("pod-event PodIPsExhausted since 0 a")},
		{Name: "none does", Build: with(refusedBy("aws-cni", awsIsFull)), Now: 120, Want: condition},
		{Name: "another plugin echoes an annotation", Build: with(refusedBy("istio-cni", "bad mode: no IPs available"), annotated), Now: 120, Want: ruletest.Lines("pod-event CNIAddFailed since 0 a")},
		{Name: "the annotation names the plugin too", Build: with(refusedBy("aws-cni", awsIsFull), annotated), Now: 120, Want: ruletest.Lines("pod-event PodIPsExhausted since 0 a")},
	})
}

func TestEachAllocatorsWording(t *testing.T) {
	for _, test := range []struct{ plugin, text, level, want string }{
		{"bridge", rangeIsFull + ",fd00::1-fd00::ff", "condition", "host-local has no free pod address in 10.1.0.1-10.1.0.4 and fd00::1-fd00::ff"},
		{"aws-cni", awsIsFull, "condition", "AWS"},
		{"azure-vnet", "Failed to allocate address: No available addresses", "condition", "Azure"},
		{"azure-vnet", "AllocateIPConfig failed: not enough IPs available for 9c", "condition", "Azure"},
		{"calico", "failed to request IPv4 addresses: Assigned 0 out of 1 requested IPv4 addresses", "pod-event", "Calico"},
		{"cilium-cni", "unable to allocate IP via local cilium agent: [POST /ipam][502] postIpamFailure range is full", "pod-event", "Cilium"},
		{"macvlan", "Could not allocate IP in range: ip: 10.3.0.1 / - 10.3.0.6", "pod-event", "Whereabouts"},
	} {
		ruletest.Run(t, []ruletest.Example{{
			Name: test.want, Build: refusedBy(test.plugin, test.text), Now: 120, Want: ruletest.Lines(test.level + " PodIPsExhausted since 0 a"), Contains: []string{test.want},
		}})
		ruletest.WantAnalyzed(t, "Failed to create pod sandbox: rpc error: code = Unknown desc = "+errorOf(test.plugin, test.text), "PodIPsExhausted", test.want)
	}
}

func TestTheCommandListsLeaksOnlyIfCrictlAnswers(t *testing.T) {
	dir, s := t.TempDir(), ruletest.NewScene()
	failing(rangeIsFull, 21, "a")(s)
	s.CNI.Reserved = map[string][]netip.Addr{dir: {address(2), address(3), address(4)}}
	for name, id := range map[string]string{"10.1.0.2": "live1", "10.1.0.3": "gone", "10.1.0.4": "live2", "lock": ""} {
		if err := os.WriteFile(filepath.Join(dir, name), []byte(id+"\r\neth0"), 0o644); err != nil {
			t.Fatal(err)
		}
	}
	command := diagnose.Diagnose(&s.Snapshot, ruletest.At(21)).Findings[0].Command
	for crictl, want := range map[string]string{"echo live1; echo live2": dir + "/10.1.0.3\n", "echo live1; false": "", "true": ""} {
		// The exit status of grep -L varies by version.
		if got, _ := exec.CommandContext(t.Context(), "sh", "-c", "crictl() { "+crictl+"; }; "+command).Output(); string(got) != want {
			t.Errorf("with crictl as %q, it lists %q", crictl, got)
		}
	}
}
