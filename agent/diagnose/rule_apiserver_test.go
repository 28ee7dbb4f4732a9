package diagnose

import (
	"net/netip"
	"testing"

	"github.com/nodesleuth/nodesleuth/probes/facts"
)

func (s *scene) dial(address string, outcome facts.DialOutcome, since int) {
	s.APIPath.Server = "api.invalid:6443"
	s.APIPath.Dials = append(s.APIPath.Dials, facts.Dial{Address: netip.MustParseAddrPort(address), Outcome: outcome, Since: at(since)})
}

func (s *scene) retransmit(process string, first, last int) {
	s.APIPath.Sockets = append(s.APIPath.Sockets, facts.Socket{
		Process: facts.Process{PID: 7, Name: process}, Source: netip.MustParseAddrPort("192.0.2.9:5000"),
		Trouble: facts.Retransmitting, First: at(first), Last: at(last), Retransmits: 3,
	})
}

func TestAPIServerConnectTimeout(t *testing.T) {
	const address = "192.0.2.1:6443"
	down := func(s *scene) {
		s.retransmit("curl", 10, 14)
		s.retransmit("kubelet", 10, 14)
		s.dial(address, facts.DialTimedOut, 11)
	}
	run(t, []example{
		{
			name: "retransmits and a failed dial", build: down, now: 17, want: lines("condition APIServerConnectTimeout since 10"),
			says: []string{"api.invalid:6443 (192.0.2.1:6443)", `"kubelet" (pid 7) has retransmitted`, "ip route get 192.0.2.1"},
		},
		{name: "just after boot", now: 17, want: lines("condition APIServerConnectTimeout since 10"), build: func(s *scene) { down(s); s.Node.Booted = start }},
		{name: "a lossy path that answers", now: 17, build: func(s *scene) { s.retransmit("kubelet", 10, 14); s.dial(address, facts.DialConnected, 0) }},
		{name: "a refusal is no timeout", now: 17, build: func(s *scene) { s.retransmit("kubelet", 10, 14); s.dial(address, facts.DialRejected, 11) }},
		{name: "another address answers", now: 17, build: func(s *scene) { down(s); s.dial("192.0.2.2:6443", facts.DialConnected, 0) }},
		{name: "only the agent's dial fails", now: 120, build: func(s *scene) { s.retransmit("kubelet", 0, 1); s.dial(address, facts.DialTimedOut, 100) }},
		{
			name: "and that hides nothing", now: 130, want: lines("condition VolumeMountFailed since 0 a"),
			build: func(s *scene) {
				s.dial(address, facts.DialTimedOut, -100)
				s.pod("a")
				s.log(mountFailed("a", "disk.csi"), 0, 125)
			},
		},
		{
			name: "the log in place of the tracer", now: 30, want: lines("condition APIServerConnectTimeout since 20"), says: []string{"Evidence: Put"},
			build: func(s *scene) {
				s.log(facts.Signal{Kind: facts.HeartbeatFailed, Cause: facts.APIUnanswered, Error: "Put ...: i/o timeout"}, 20, 20)
				s.dial(address, facts.DialTimedOut, 22)
			},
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

func TestARejectionDoesNotEndATimeout(t *testing.T) {
	s := newScene()
	s.dial("192.0.2.1:6443", facts.DialRejected, 0)
	if got := Diagnose(&s.Snapshot, at(60)).Findings; len(got) != 1 || !got[0].Tentative {
		t.Errorf("got %+v, want one tentative finding", got)
	}
}
