package apiserver_test

import (
	"testing"
	"time"

	"github.com/nodesleuth/nodesleuth/agent/diagnose"
	"github.com/nodesleuth/nodesleuth/agent/diagnose/internal/ruletest"
	"github.com/nodesleuth/nodesleuth/probes/facts"
)

// connect adds one that began at a time, and had its outcome, or its last retransmit, some seconds later.
func connect(s *ruletest.Scene, name, to string, began, took float64, outcome facts.DialOutcome) *facts.Connect {
	seconds := func(n float64) time.Time { return ruletest.Start.Add(time.Duration(n * float64(time.Second))) }
	s.APIPath.Connects = append(s.APIPath.Connects, facts.Connect{
		Process: process(name), Source: addr("192.0.2.9:5000"), Destination: addr(to), Outcome: outcome,
		Count: 1, Began: seconds(began), Last: seconds(began + took), Retransmits: int(took),
	})
	return &s.APIPath.Connects[len(s.APIPath.Connects)-1]
}

// takeTurns has every other connect hang for 3 s, from 0 s on.
func takeTurns(s *ruletest.Scene, to string, hangs int) {
	for i := range hangs {
		connect(s, "curl", to, float64(4*i), 3, silent)
		connect(s, "curl", to, float64(4*i)+3.5, 0, answers)
	}
}

// move has a floating IP away for 5 s, under a client that connects twice a second.
func move(s *ruletest.Scene, from float64) {
	for began := from - 2; began < from+8; began += 0.5 {
		took := 0.0
		if began >= from && began < from+5 {
			took = float64(int(from+5-began) + 1)
		}
		connect(s, "curl", balancer, began, took, answers)
	}
}

func onWorkingPath(examples []ruletest.Example) []ruletest.Example {
	for i, e := range examples {
		examples[i].Build = func(s *ruletest.Scene) { dial(s, balancer, answers, 1); e.Build(s) }
	}
	return examples
}

func TestConnectsThatHangNowAndThen(t *testing.T) {
	told := ruletest.Lines("event APIServerConnectTimeout since 0")
	ruletest.Run(t, onWorkingPath([]ruletest.Example{
		{
			Name: "three among others that work", Now: 12, Want: told, Build: func(s *ruletest.Scene) { takeTurns(s, balancer, 3) },
			Contains: []string{`3 of 6 connects to the apiserver address 192.0.2.1:6443 hung, for up to 3 s. They were made by "curl" (pid 99).`, "on eth0, through the gateway"},
		},
		{Name: "two", Now: 12, Build: func(s *ruletest.Scene) { takeTurns(s, balancer, 2) }},
		{Name: "they have stopped", Now: 57, Build: func(s *ruletest.Scene) { takeTurns(s, balancer, 3) }},
		{Name: "they were part of an outage", Now: 14, Build: func(s *ruletest.Scene) { takeTurns(s, balancer, 3); s.APIPath.Recovered = ruletest.At(12) }},
		{Name: "half of a burst", Now: 4, Want: told, Contains: []string{"3 of 7 connects"}, Build: func(s *ruletest.Scene) {
			connect(s, "curl", balancer, 0, 0.1, answers).Count = 4
			for _, began := range []float64{0, 0.02, 0.04} {
				connect(s, "curl", balancer, began, 3, 0)
			}
		}},
		{Name: "callers that give up at 2 s", Now: 25, Want: told, Build: func(s *ruletest.Scene) {
			for _, began := range []float64{0, 10, 20} {
				connect(s, "curl", balancer, began, 1.999, silent)
			}
		}},
		{Name: "one for 30 s", Now: 31, Want: told, Contains: []string{"1 of 1 connect to", "It was made by"}, Build: func(s *ruletest.Scene) { connect(s, "ansible", balancer, 0, 30, 0) }},
		{Name: "which still waits", Now: 130, Want: told, Build: func(s *ruletest.Scene) { connect(s, "ansible", balancer, 0, 67, 0) }},
		{Name: "one for 29 s", Now: 31, Build: func(s *ruletest.Scene) { connect(s, "ansible", balancer, 0, 29, answers) }},
		{Name: "lost SYNs", Now: 40, Build: func(s *ruletest.Scene) {
			for i := range 10 {
				connect(s, "curl", balancer, float64(4*i), 1.02, answers)
				connect(s, "curl", balancer, float64(4*i+2), 0, answers)
			}
		}},
		{Name: "a floating IP that moves, and moves back", Now: 40, Build: func(s *ruletest.Scene) { move(s, 2); move(s, 25) }},
		{
			Name: "one apiserver behind the Service IP", Now: 12, Want: told, Contains: []string{"the Service IP", "1 of 5 apiservers (192.0.2.13:6443) is unreachable from this node"},
			Build: func(s *ruletest.Scene) {
				takeTurns(s, serviceIP, 3)
				directDials(s, 1, answers, answers, silent, answers, answers)
			},
		},
		{Name: "an endpoint", Now: 12, Want: told, Build: func(s *ruletest.Scene) { takeTurns(s, "192.0.2.11:6443", 3); directDials(s, 1, silent) }},
		{Name: "an endpoint that was never reachable", Now: 12, Build: func(s *ruletest.Scene) {
			takeTurns(s, "192.0.2.11:6443", 3)
			directDials(s, 1, silent)
			s.APIPath.Others[0].Reached = false
		}},
		{Name: "an endpoint that has left", Now: 12, Build: func(s *ruletest.Scene) { takeTurns(s, "192.0.2.12:6443", 3); directDials(s, 1, answers) }},
	}))
}

func TestConnectsFromInsideAPod(t *testing.T) {
	blocked := func(took float64, outcome facts.DialOutcome, endpoints ...facts.DialOutcome) func(*ruletest.Scene) {
		return func(s *ruletest.Scene) {
			s.Pod("a").State = facts.PodStarted
			directDials(s, 1, endpoints...)
			for _, began := range []float64{0, 10, 20} {
				c := connect(s, "app", serviceIP, began, took, outcome)
				c.Isolated, c.PodDirUID = true, ruletest.Ref("a").UID
			}
		}
	}
	ruletest.Run(t, onWorkingPath([]ruletest.Example{
		{Name: "dropped", Now: 25, Build: blocked(3, silent, answers), Want: ruletest.Lines("pod-event APIServerConnectTimeout since 0 a"), Contains: []string{"3 of 3", "NetworkPolicy"}},
		{Name: "rejected", Now: 25, Build: blocked(0, facts.DialRefused, answers), Want: ruletest.Lines("pod-event APIServerConnectionRefused since 0 a"), Contains: []string{"were rejected"}},
		{Name: "an apiserver that restarts", Now: 25, Build: blocked(0, facts.DialRefused, answers, facts.DialRefused)},
		{Name: "the host's own trouble comes later", Now: 52, Want: ruletest.Lines("event APIServerConnectTimeout since 21"), Contains: []string{"1 of 1"}, Build: func(s *ruletest.Scene) {
			blocked(3, silent, answers)(s)
			connect(s, "curl", serviceIP, 21, 30, 0)
		}},
		{Name: "the host has the same trouble", Now: 25, Build: blocked(3, silent, answers, silent), Want: ruletest.Lines("event APIServerConnectTimeout since 0 a")},
	}))
}

func TestConnectsThatHungBeforeAnOutageAreKept(t *testing.T) {
	// Three hang from 0 s on, the heartbeat fails from 30 s to 60 s, and one more hangs in that time.
	outage := func(more func(*ruletest.Scene)) func(*ruletest.Scene) {
		return func(s *ruletest.Scene) {
			takeTurns(s, balancer, 3)
			s.Logged(ruletest.HeartbeatFailed(facts.APITooSlow), 40, 60)
			connect(s, "curl", balancer, 45, 3, silent)
			renewed(s, 30, 61)
			more(s)
		}
	}
	again := func(s *ruletest.Scene) { connect(s, "curl", balancer, 62, 3, silent) }
	told := ruletest.Lines("event APIServerConnectTimeout since 0")
	ruletest.Run(t, onWorkingPath([]ruletest.Example{
		{Name: "they go on", Now: 66, Want: told, Contains: []string{"4 of 7 connects"}, Build: outage(again)},
		{Name: "lost flows caused it", Now: 66, Want: told, Contains: []string{"5 of 8 connects"}, Build: outage(func(s *ruletest.Scene) { again(s); sample(s, 41, 6) })},
		{Name: "they have ended with it", Now: 66, Build: outage(func(s *ruletest.Scene) { sample(s, 41, 6) })},
		{Name: "the path was dead", Now: 66, Want: told, Contains: []string{"4 of 7 connects"}, Build: outage(func(s *ruletest.Scene) {
			again(s)
			s.Log.Series, s.APIPath.WentDown, s.APIPath.Recovered = nil, ruletest.At(40), ruletest.At(60)
		})},
	}))

	// While it lasts, their finding is neither told again nor taken to have ended.
	s := ruletest.NewScene()
	dial(s, balancer, answers, 41)
	outage(func(s *ruletest.Scene) { renewed(s, 30); sample(s, 41, 6) })(s)
	findings := diagnose.Diagnose(&s.Snapshot, ruletest.At(60)).Findings
	if len(findings) != 2 || !findings[0].EventsOnly || !findings[0].Tentative || findings[1].Tentative {
		t.Errorf("got %+v", findings)
	}
}
