package diagnose

import (
	"net/netip"
	"testing"

	"github.com/nodesleuth/nodesleuth/probes/facts"
)

const (
	balancer   = "192.0.2.1:6443"
	serviceIP  = "198.51.100.1:443"
	kubeletPID = 7
)

var addr = netip.MustParseAddrPort

// dial adds an address of the kubelet's.
func (s *scene) dial(address string, outcome facts.DialOutcome, since int) {
	path := &s.APIPath
	path.Server, path.KubeletPID = "api.invalid:6443", kubeletPID
	path.Dials = append(path.Dials, facts.Dial{Address: addr(address), Outcome: outcome, At: at(since), Reached: true, Route: facts.Route{
		Source: netip.MustParseAddr("192.0.2.9"), Interface: "eth0", Gateway: netip.MustParseAddr("192.0.2.254"),
	}})
	if path.DownSince = at(since); !isUnreachable(path.Dials) {
		path.DownSince = facts.APIPath{}.DownSince
	}
}

// survey gives the Service the endpoints 192.0.2.11 and up, and their outcomes.
func (s *scene) survey(when int, outcomes ...facts.DialOutcome) {
	s.APIServers = facts.APIServers{Health: facts.Healthy(), Service: addr(serviceIP)}
	for i, outcome := range outcomes {
		endpoint := netip.AddrPortFrom(netip.AddrFrom4([4]byte{192, 0, 2, byte(11 + i)}), 6443)
		s.APIServers.Endpoints = append(s.APIServers.Endpoints, endpoint)
		s.APIPath.Others = append(s.APIPath.Others, facts.Dial{Address: endpoint, Outcome: outcome, At: at(when), Reached: true})
	}
	s.APIPath.Others = append(s.APIPath.Others, facts.Dial{Address: addr(serviceIP), Outcome: facts.DialConnected, At: at(when), Reached: true})
}

func process(name string) facts.Process {
	if name == "kubelet" {
		return facts.Process{PID: kubeletPID, Name: name}
	}
	return facts.Process{PID: 99, Name: name}
}

func (s *scene) retransmit(name string, first, last int) {
	s.APIPath.Sockets = append(s.APIPath.Sockets, facts.Socket{
		Process: process(name), Source: addr("192.0.2.9:5000"), Destination: addr(balancer), First: at(first), Last: at(last), Retransmits: 3,
	})
}

const (
	answers = facts.DialConnected
	silent  = facts.DialTimedOut
)

func TestAPIServerConnectTimeout(t *testing.T) {
	down := func(s *scene) {
		s.retransmit("curl", 10, 14)
		s.retransmit("kubelet", 10, 14)
		s.dial(balancer, silent, 11)
	}
	raised := lines("condition APIServerConnectTimeout since 10")
	run(t, []example{
		{
			name: "retransmits and a failed dial", build: down, now: 17, want: raised,
			says: []string{
				"api.invalid:6443 (192.0.2.1:6443) is silent.", `"kubelet" (pid 7) has retransmitted`, "ip route get 192.0.2.1",
				"from 192.0.2.9 on eth0, through the gateway 192.0.2.254",
			},
		},
		{name: "just after boot", now: 17, want: raised, build: func(s *scene) { down(s); s.Node.Booted = start }},
		{name: "a lossy path that answers", now: 17, build: func(s *scene) { s.retransmit("kubelet", 10, 14); s.dial(balancer, answers, 0) }},
		{name: "another address answers", now: 17, build: func(s *scene) { down(s); s.dial("192.0.2.2:6443", answers, 0) }},
		{name: "another address has no route", now: 17, want: raised, build: func(s *scene) { s.dial("[2001:db8::1]:6443", facts.DialNoRoute, 11); down(s) }},
		{name: "only the agent's dial fails", now: 120, build: func(s *scene) { s.retransmit("kubelet", 0, 1); s.dial(balancer, silent, 100) }},
		{name: "and it loses one packet", now: 17, build: func(s *scene) { down(s); s.APIPath.Sockets[1].Retransmits = 1 }},
		{name: "it had got over its retransmits", now: 17, build: func(s *scene) { s.retransmit("kubelet", 1, 3); s.dial(balancer, silent, 11) }},
		{name: "the kubelet's connection is spared", now: 17, build: func(s *scene) { s.retransmit("curl", 10, 14); s.dial(balancer, silent, 11) }},
		{
			name: "and that hides nothing", now: 130, want: lines("condition VolumeMountFailed since 0 a"),
			build: func(s *scene) {
				s.dial(balancer, silent, -100)
				s.pod("a")
				s.log(mountFailed("a", "disk.csi"), 0, 125)
			},
		},
		{
			name: "the log in place of the tracer", now: 30, want: lines("condition APIServerConnectTimeout since 10"), says: []string{"Evidence: Put"},
			build: func(s *scene) { s.log(beat(facts.APITooSlow), 20, 20); s.dial(balancer, silent, 22) },
		},
		{
			name: "it explains the pods that it blocks, and no others", now: 150,
			want: lines("condition APIServerConnectTimeout since 10 a c", "condition VolumeMountFailed since 0 b"),
			build: func(s *scene) {
				down(s)
				s.pod("a")
				s.log(configFailed("a", facts.CacheNotSynced), 12, 140)
				s.log(timedOut("a", "config", "data"), 123, 123)
				s.pod("b")
				s.log(mountFailed("b", "disk.csi"), 0, 125)
				s.pod("c").Admitted = at(11)
			},
		},
	})
}

func TestTheHopAtFault(t *testing.T) {
	var examples []example
	for says, build := range map[string]func(*scene){
		"the load balancer at api.invalid:6443 (192.0.2.1:6443) is silent, and all 3 apiservers answer directly.": func(s *scene) { s.survey(11, answers, answers, answers) },
		"the other answers directly. The node goes NotReady while this lasts, though its pods keep running. Next: check what holds": func(s *scene) {
			s.survey(11, answers, facts.DialNoEtcd)
			s.APIPath.Dials[0].Route = facts.Route{}
		},
		"is silent, and the apiserver answers directly.":                         func(s *scene) { s.survey(11, answers) },
		"is silent, and none of the 2 apiservers answers directly.":              func(s *scene) { s.survey(11, silent, facts.DialRefused) },
		"and 1 of 3 apiservers (192.0.2.12:6443) is unreachable from this node.": func(s *scene) { s.survey(11, answers, silent, answers) },
		"and 1 of 2 apiservers (192.0.2.12:6443) does not answer this node.":     func(s *scene) { s.survey(11, answers, facts.DialStalled) },
		"Next: check 192.0.2.12:6443, and the route":                             func(s *scene) { s.survey(11, answers, silent) },
		"is silent, and the apiserver known to this node answers directly.":      func(s *scene) { s.survey(11, answers, silent); s.APIPath.Others[1].Reached = false },
		"is silent, and all 2 apiservers answer directly.": func(s *scene) {
			s.survey(11, answers, answers, silent)
			s.APIServers.Endpoints = s.APIServers.Endpoints[:2]
		},
		"the load balancer at api.invalid:6443 (192.0.2.1:6443) is silent. The ": func(s *scene) { s.survey(-100, answers, silent) },
		"the apiserver at api.invalid:6443 (192.0.2.1:6443) is silent, and the other apiserver answers": func(s *scene) {
			s.survey(11, answers)
			s.APIServers.Endpoints = append(s.APIServers.Endpoints, addr(balancer))
		},
		"(192.0.2.1:6443) is silent. The route": func(s *scene) { s.survey(11, answers, silent); s.APIServers.Health = facts.Health{Failure: "stale"} },
	} {
		examples = append(examples, example{
			name: says, now: 17, want: lines("condition APIServerConnectTimeout since 10"), says: []string{says},
			build: func(s *scene) { s.retransmit("kubelet", 10, 14); s.dial(balancer, silent, 11); build(s) },
		})
	}
	run(t, examples)
}

func TestRejectedConnects(t *testing.T) {
	rejected := func(outcome facts.DialOutcome) func(*scene) {
		return func(s *scene) {
			s.connect("kubelet", balancer, 10, 0, outcome)
			s.dial(balancer, outcome, 11)
		}
	}
	run(t, []example{
		{name: "a load balancer that restarts", now: 24, build: rejected(facts.DialRefused)},
		{
			name: "refused", now: 25, build: rejected(facts.DialRefused), want: lines("condition APIServerConnectionRefused since 10"),
			says: []string{"refuses connections", `"kubelet" (pid 7) has failed to connect`},
		},
		{name: "no route", now: 25, build: rejected(facts.DialNoRoute), want: lines("condition APIServerNoRoute since 10"), says: []string{"there is no route to"}},
		{
			name: "only another process is refused", now: 100,
			build: func(s *scene) {
				s.connect("curl", balancer, 10, 0, facts.DialRefused)
				s.dial(balancer, facts.DialRefused, 11)
			},
		},
	})
}

func TestWhatKeepsAnOutageFromEnding(t *testing.T) {
	listensAgain := func(renewals ...int) func(*scene) {
		return func(s *scene) {
			s.dial(balancer, facts.DialRefused, 0)
			s.APIPath.LastDown, s.APIPath.Dials, s.APIPath.Recovered = s.APIPath.Dials, nil, at(40)
			s.dial(balancer, answers, 40)
			s.renewed(renewals...)
		}
	}
	for name, test := range map[string]struct {
		build func(*scene)
		now   int
		kept  bool
	}{
		"it listens, but the Lease is not renewed": {listensAgain(0), 60, true},
		"the Lease is renewed":                     {listensAgain(0, 38), 45, false},
		"dials fail, for a new agent":              {func(s *scene) { s.dial(balancer, facts.DialRefused, 0) }, 60, true},
		"and the kubelet never minds":              {func(s *scene) { s.dial(balancer, facts.DialRefused, 0) }, 180, false},
	} {
		s := newScene()
		test.build(s)
		got := Diagnose(&s.Snapshot, at(test.now)).Findings
		if kept := len(got) == 1 && got[0].Tentative && got[0].Reason == APIServerConnectionRefused; kept != test.kept || (!kept && len(got) > 0) {
			t.Errorf("%s: got %+v", name, got)
		}
	}
}
