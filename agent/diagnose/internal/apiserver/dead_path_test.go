package apiserver_test

import (
	"net/netip"
	"slices"
	"testing"

	"github.com/nodesleuth/nodesleuth/agent/diagnose"
	"github.com/nodesleuth/nodesleuth/agent/diagnose/internal/ruletest"
	"github.com/nodesleuth/nodesleuth/probes/facts"
)

const (
	balancer   = "192.0.2.1:6443"
	serviceIP  = "198.51.100.1:443"
	kubeletPID = 7
)

var addr = netip.MustParseAddrPort

// dial adds an address of the kubelet's.
func dial(s *ruletest.Scene, address string, outcome facts.DialOutcome, since int) {
	path := &s.APIPath
	path.Server, path.KubeletPID = "api.invalid:6443", kubeletPID
	path.Dials = append(path.Dials, facts.Dial{Address: addr(address), Outcome: outcome, At: ruletest.At(since), Reached: true, Route: facts.Route{
		Source: netip.MustParseAddr("192.0.2.9"), Interface: "eth0", Gateway: netip.MustParseAddr("192.0.2.254"),
	}})
	if path.DownSince = ruletest.At(since); slices.ContainsFunc(path.Dials, func(d facts.Dial) bool { return d.Outcome.Connects() }) {
		path.DownSince = facts.APIPath{}.DownSince
	}
}

// directDials gives the Service the endpoints 192.0.2.11 and up, and their outcomes.
func directDials(s *ruletest.Scene, when int, outcomes ...facts.DialOutcome) {
	s.APIServers, s.Health[facts.APIServerAddressesProbe] = facts.APIServers{Service: addr(serviceIP)}, facts.Healthy()
	for i, outcome := range outcomes {
		endpoint := netip.AddrPortFrom(netip.AddrFrom4([4]byte{192, 0, 2, byte(11 + i)}), 6443)
		s.APIServers.Endpoints = append(s.APIServers.Endpoints, endpoint)
		s.APIPath.Others = append(s.APIPath.Others, facts.Dial{Address: endpoint, Outcome: outcome, At: ruletest.At(when), Reached: true})
	}
	s.APIPath.Others = append(s.APIPath.Others, facts.Dial{Address: addr(serviceIP), Outcome: facts.DialConnected, At: ruletest.At(when), Reached: true})
}

func process(name string) facts.Process {
	if name == "kubelet" {
		return facts.Process{PID: kubeletPID, Name: name}
	}
	return facts.Process{PID: 99, Name: name}
}

func retransmit(s *ruletest.Scene, name string, first, last int) {
	s.APIPath.Sockets = append(s.APIPath.Sockets, facts.Socket{
		Process: process(name), Source: addr("192.0.2.9:5000"), Destination: addr(balancer), First: ruletest.At(first), Last: ruletest.At(last), Retransmits: 3,
	})
}

const (
	answers = facts.DialConnected
	silent  = facts.DialTimedOut
)

func TestAPIServerConnectTimeout(t *testing.T) {
	down := func(s *ruletest.Scene) {
		retransmit(s, "curl", 10, 14)
		retransmit(s, "kubelet", 10, 14)
		dial(s, balancer, silent, 11)
		left(s, "kubelet", 14)
	}
	raised := ruletest.Lines("condition APIServerConnectTimeout since 10")
	ruletest.Run(t, []ruletest.Example{
		{
			Name: "retransmits and a failed dial", Build: down, Now: 17, Want: raised,
			Contains: []string{
				"api.invalid:6443 (192.0.2.1:6443) is silent.", `"kubelet" (pid 7) has retransmitted`, "ip route get 192.0.2.1",
				"from 192.0.2.9 on eth0, through the gateway 192.0.2.254",
			},
		},
		{Name: "just after boot", Now: 17, Want: raised, Build: func(s *ruletest.Scene) { down(s); s.Node.Booted = ruletest.Start }},
		{Name: "a lossy path that answers", Now: 17, Build: func(s *ruletest.Scene) { retransmit(s, "kubelet", 10, 14); dial(s, balancer, answers, 0) }},
		{Name: "another address answers", Now: 17, Build: func(s *ruletest.Scene) { down(s); dial(s, "192.0.2.2:6443", answers, 0) }},
		{Name: "another address has no route", Now: 17, Want: raised, Build: func(s *ruletest.Scene) { dial(s, "[2001:db8::1]:6443", facts.DialNoRoute, 11); down(s) }},
		{Name: "only the agent's dial fails", Now: 120, Build: func(s *ruletest.Scene) { retransmit(s, "kubelet", 0, 1); dial(s, balancer, silent, 100) }},
		{Name: "and it loses one packet", Now: 17, Build: func(s *ruletest.Scene) { down(s); s.APIPath.Sockets[1].Retransmits = 1 }},
		{Name: "it had got over its retransmits", Now: 17, Build: func(s *ruletest.Scene) { retransmit(s, "kubelet", 1, 3); dial(s, balancer, silent, 11) }},
		{Name: "the kubelet's connection is spared", Now: 17, Build: func(s *ruletest.Scene) { retransmit(s, "curl", 10, 14); dial(s, balancer, silent, 11) }},
		{
			Name: "and that hides nothing", Now: 130, Want: ruletest.Lines("condition VolumeMountFailed since 0 a"),
			Build: func(s *ruletest.Scene) {
				dial(s, balancer, silent, -100)
				s.Pod("a")
				s.Logged(ruletest.MountFailed("a", "disk.csi"), 0, 125)
			},
		},
		{
			Name: "the log in place of the tracer", Now: 30, Want: ruletest.Lines("condition APIServerConnectTimeout since 10"), Contains: []string{"Evidence: Put"},
			Build: func(s *ruletest.Scene) {
				s.Logged(ruletest.HeartbeatFailed(facts.APITooSlow), 20, 20)
				dial(s, balancer, silent, 22)
			},
		},
		{
			Name: "it explains the pods that it blocks, and no others", Now: 150,
			Want: ruletest.Lines("condition APIServerConnectTimeout since 10 a c", "condition VolumeMountFailed since 0 b"),
			Build: func(s *ruletest.Scene) {
				down(s)
				s.Pod("a")
				s.Logged(ruletest.ConfigFailed("a", facts.CacheNotSynced), 12, 140)
				s.Logged(ruletest.TimedOut("a", "config", "data"), 123, 123)
				s.Pod("b")
				s.Logged(ruletest.MountFailed("b", "disk.csi"), 0, 125)
				s.Pod("c").Admitted = ruletest.At(11)
			},
		},
	})
}

func TestTheHopAtFault(t *testing.T) {
	var examples []ruletest.Example
	for summary, build := range map[string]func(*ruletest.Scene){
		"the load balancer at api.invalid:6443 (192.0.2.1:6443) is silent, and all 3 apiservers answer directly.": func(s *ruletest.Scene) { directDials(s, 11, answers, answers, answers) },
		"the other answers directly. The packets did leave this node, by eth0 to the next hop 192.0.2.254. The node goes NotReady while this lasts, though its pods keep running. Next: check what holds": func(s *ruletest.Scene) {
			directDials(s, 11, answers, facts.DialNoEtcd)
			s.APIPath.Dials[0].Route = facts.Route{}
		},
		"is silent, and the apiserver answers directly.":                         func(s *ruletest.Scene) { directDials(s, 11, answers) },
		"is silent, and none of the 2 apiservers answers directly.":              func(s *ruletest.Scene) { directDials(s, 11, silent, facts.DialRefused) },
		"and 1 of 3 apiservers (192.0.2.12:6443) is unreachable from this node.": func(s *ruletest.Scene) { directDials(s, 11, answers, silent, answers) },
		"and 1 of 2 apiservers (192.0.2.12:6443) does not answer this node.":     func(s *ruletest.Scene) { directDials(s, 11, answers, facts.DialStalled) },
		"Next: check 192.0.2.12:6443, and the route":                             func(s *ruletest.Scene) { directDials(s, 11, answers, silent) },
		"is silent, and the apiserver known to this node answers directly.":      func(s *ruletest.Scene) { directDials(s, 11, answers, silent); s.APIPath.Others[1].Reached = false },
		"is silent, and all 2 apiservers answer directly.": func(s *ruletest.Scene) {
			directDials(s, 11, answers, answers, silent)
			s.APIServers.Endpoints = s.APIServers.Endpoints[:2]
		},
		"the load balancer at api.invalid:6443 (192.0.2.1:6443) is silent. The ": func(s *ruletest.Scene) { directDials(s, -100, answers, silent) },
		"the apiserver at api.invalid:6443 (192.0.2.1:6443) is silent, and the other apiserver answers": func(s *ruletest.Scene) {
			directDials(s, 11, answers)
			s.APIServers.Endpoints = append(s.APIServers.Endpoints, addr(balancer))
		},
		"(192.0.2.1:6443) is silent. The route": func(s *ruletest.Scene) {
			directDials(s, 11, answers, silent)
			s.Health[facts.APIServerAddressesProbe] = facts.Health{Failure: "stale"}
		},
	} {
		examples = append(examples, ruletest.Example{
			Name: summary, Now: 17, Want: ruletest.Lines("condition APIServerConnectTimeout since 10"), Contains: []string{summary},
			Build: func(s *ruletest.Scene) {
				retransmit(s, "kubelet", 10, 14)
				dial(s, balancer, silent, 11)
				left(s, "kubelet", 14)
				build(s)
			},
		})
	}
	ruletest.Run(t, examples)
}

func TestRejectedConnects(t *testing.T) {
	rejected := func(outcome facts.DialOutcome) func(*ruletest.Scene) {
		return func(s *ruletest.Scene) {
			connect(s, "kubelet", balancer, 10, 0, outcome)
			dial(s, balancer, outcome, 11)
		}
	}
	ruletest.Run(t, []ruletest.Example{
		{Name: "a load balancer that restarts", Now: 24, Build: rejected(facts.DialRefused)},
		{
			Name: "refused", Now: 25, Build: rejected(facts.DialRefused), Want: ruletest.Lines("condition APIServerConnectionRefused since 10"),
			Contains: []string{"refuses connections", `"kubelet" (pid 7) has failed to connect`},
		},
		{Name: "no route", Now: 25, Build: rejected(facts.DialNoRoute), Want: ruletest.Lines("condition APIServerNoRoute since 10"), Contains: []string{"there is no route to"}},
		{
			Name: "only another process is refused", Now: 100,
			Build: func(s *ruletest.Scene) {
				connect(s, "curl", balancer, 10, 0, facts.DialRefused)
				dial(s, balancer, facts.DialRefused, 11)
			},
		},
	})
}

func TestWhatKeepsAnOutageFromEnding(t *testing.T) {
	listensAgain := func(renewals ...int) func(*ruletest.Scene) {
		return func(s *ruletest.Scene) {
			dial(s, balancer, facts.DialRefused, 0)
			s.APIPath.LastDown, s.APIPath.Dials, s.APIPath.Recovered = s.APIPath.Dials, nil, ruletest.At(40)
			dial(s, balancer, answers, 40)
			renewed(s, renewals...)
		}
	}
	for name, test := range map[string]struct {
		build func(*ruletest.Scene)
		now   int
		kept  bool
	}{
		"it listens, but the Lease is not renewed": {listensAgain(0), 60, true},
		"the Lease is renewed":                     {listensAgain(0, 38), 45, false},
		"dials fail, for a new agent":              {func(s *ruletest.Scene) { dial(s, balancer, facts.DialRefused, 0) }, 60, true},
		"and the kubelet never minds":              {func(s *ruletest.Scene) { dial(s, balancer, facts.DialRefused, 0) }, 180, false},
	} {
		s := ruletest.NewScene()
		test.build(s)
		got := diagnose.Diagnose(&s.Snapshot, ruletest.At(test.now)).Findings
		if kept := len(got) == 1 && got[0].Tentative && got[0].Reason == "APIServerConnectionRefused"; kept != test.kept || (!kept && len(got) > 0) {
			t.Errorf("%s: got %+v", name, got)
		}
	}
}
