package network_test

import (
	"net/netip"
	"testing"

	"github.com/nodesleuth/nodesleuth/agent/diagnose/internal/ruletest"
	"github.com/nodesleuth/nodesleuth/probes/facts"
)

const rangeIsFull = "failed to allocate for range 0: no IP addresses available in range set: 10.1.0.1-10.1.0.4"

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
		{Name: "a rollout is briefly short of addresses", Build: with(failing(rangeIsFull, 14, "a"), reserved(2, 3, 4)), Now: 25},
		{
			Name: "they have leaked", Build: with(failing(rangeIsFull, 21, "a"), reserved(2, 3, 4), holding("b", facts.PodStarted, 2), holding("done", facts.PodFinished, 3)), Now: 21, Want: event,
			Contains: []string{"3 of the 3 pod addresses in 10.1.0.1-10.1.0.4", "no live pod holds 2 of them", "grep -LFf - /var/lib/cni/networks/pods/"},
		},
		{
			Name: "the range is too small", Build: with(failing(rangeIsFull, 21, "a"), reserved(2, 3, 4), holding("b", facts.PodStarted, 2), holding("c", facts.PodStarted, 3), pulling), Now: 21, Want: event,
			Contains: []string{"live pods hold them all", "maxPods to 3"},
		},
		{Name: "another pod got the one that came free", Build: with(failing(rangeIsFull, 110, "a"), reserved(2, 3, 4), addedAt(50)), Now: 120, Want: condition},
		{Name: "one is free", Build: with(failing(rangeIsFull, 110, "a"), reserved(2, 3)), Now: 120},
		{Name: "the directory cannot be read", Build: with(failing(rangeIsFull, 110, "a")), Now: 120, Want: condition, Contains: []string{"no free pod address in 10.1.0.1-10.1.0.4"}},
		{Name: "it is a tenant's own network", Build: with(failing(rangeIsFull, 110, "a"), reserved(2, 3, 4), usingMultus), Now: 120, Want: ruletest.Lines("pod-event PodIPsExhausted since 0 a")},
		{Name: "it may be a namespace's own pool", Build: with(failing("IPAM allocated only 0", 110, "a"), addedAt(50)), Now: 120, Want: ruletest.Lines("pod-event PodIPsExhausted since 0 a")},
	})
}

func TestEachAllocatorsWording(t *testing.T) {
	for text, want := range map[string]string{
		rangeIsFull + ",fd00::1-fd00::ff":                                                               "host-local has no free pod address in 10.1.0.1-10.1.0.4 and fd00::1-fd00::ff",
		"add cmd: failed to assign an IP address to container":                                          "AWS",
		"Failed to allocate address: No available addresses":                                            "Azure",
		"AllocateIPConfig failed: not enough IPs available for 9c":                                      "Azure",
		"failed to request IPv4 addresses: Assigned 0 out of 1 requested IPv4 addresses":                "Calico",
		"unable to allocate IP via local cilium agent: [POST /ipam][502] postIpamFailure range is full": "Cilium",
	} {
		ruletest.Run(t, []ruletest.Example{{Name: want, Build: with(failing(text, 21, "a")), Now: 21, Want: ruletest.Lines("event PodIPsExhausted since 0 a"), Contains: []string{want}}})
		ruletest.WantAnalyzed(t, "Failed to create pod sandbox: rpc error: code = Unknown desc = "+addFailed+text, "PodIPsExhausted", want)
	}
}
