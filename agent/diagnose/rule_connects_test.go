package diagnose

import (
	"testing"
	"time"

	"github.com/nodesleuth/nodesleuth/probes/facts"
)

// connect adds one that began at a time, and had its outcome, or its last retransmit, some seconds later.
func (s *scene) connect(name, to string, began, took float64, outcome facts.DialOutcome) *facts.Connect {
	seconds := func(n float64) time.Time { return start.Add(time.Duration(n * float64(time.Second))) }
	s.APIPath.Connects = append(s.APIPath.Connects, facts.Connect{
		Process: process(name), Source: addr("192.0.2.9:5000"), Destination: addr(to), Outcome: outcome,
		Count: 1, Began: seconds(began), Last: seconds(began + took), Retransmits: int(took),
	})
	return &s.APIPath.Connects[len(s.APIPath.Connects)-1]
}

// takeTurns has every other connect hang for 3 s, from 0 s on.
func (s *scene) takeTurns(to string, hangs int) {
	for i := range hangs {
		s.connect("curl", to, float64(4*i), 3, silent)
		s.connect("curl", to, float64(4*i)+3.5, 0, answers)
	}
}

// move has a floating IP away for 5 s, under a client that connects twice a second.
func (s *scene) move(from float64) {
	for began := from - 2; began < from+8; began += 0.5 {
		took := 0.0
		if began >= from && began < from+5 {
			took = float64(int(from+5-began) + 1)
		}
		s.connect("curl", balancer, began, took, answers)
	}
}

func onWorkingPath(examples []example) []example {
	for i, e := range examples {
		examples[i].build = func(s *scene) { s.dial(balancer, answers, 1); e.build(s) }
	}
	return examples
}

func TestConnectsThatHangNowAndThen(t *testing.T) {
	told := lines("event APIServerConnectTimeout since 0")
	run(t, onWorkingPath([]example{
		{
			name: "three among others that work", now: 12, want: told, build: func(s *scene) { s.takeTurns(balancer, 3) },
			says: []string{`3 of 6 connects to the apiserver address 192.0.2.1:6443 hung, for up to 3 s. They were made by "curl" (pid 99).`, "on eth0, through the gateway"},
		},
		{name: "two", now: 12, build: func(s *scene) { s.takeTurns(balancer, 2) }},
		{name: "they have stopped", now: 57, build: func(s *scene) { s.takeTurns(balancer, 3) }},
		{name: "they were part of an outage", now: 14, build: func(s *scene) { s.takeTurns(balancer, 3); s.APIPath.Recovered = at(12) }},
		{name: "half of a burst", now: 4, want: told, says: []string{"3 of 7 connects"}, build: func(s *scene) {
			s.connect("curl", balancer, 0, 0.1, answers).Count = 4
			for _, began := range []float64{0, 0.02, 0.04} {
				s.connect("curl", balancer, began, 3, 0)
			}
		}},
		{name: "callers that give up at 2 s", now: 25, want: told, build: func(s *scene) {
			for _, began := range []float64{0, 10, 20} {
				s.connect("curl", balancer, began, 1.999, silent)
			}
		}},
		{name: "one for 30 s", now: 31, want: told, says: []string{"1 of 1 connect to", "It was made by"}, build: func(s *scene) { s.connect("ansible", balancer, 0, 30, 0) }},
		{name: "which still waits", now: 130, want: told, build: func(s *scene) { s.connect("ansible", balancer, 0, 67, 0) }},
		{name: "one for 29 s", now: 31, build: func(s *scene) { s.connect("ansible", balancer, 0, 29, answers) }},
		{name: "lost SYNs", now: 40, build: func(s *scene) {
			for i := range 10 {
				s.connect("curl", balancer, float64(4*i), 1.02, answers)
				s.connect("curl", balancer, float64(4*i+2), 0, answers)
			}
		}},
		{name: "a floating IP that moves, and moves back", now: 40, build: func(s *scene) { s.move(2); s.move(25) }},
		{
			name: "one apiserver behind the Service IP", now: 12, want: told, says: []string{"the Service IP", "1 of 5 apiservers (192.0.2.13:6443) is unreachable from this node"},
			build: func(s *scene) { s.takeTurns(serviceIP, 3); s.survey(1, answers, answers, silent, answers, answers) },
		},
		{name: "an endpoint", now: 12, want: told, build: func(s *scene) { s.takeTurns("192.0.2.11:6443", 3); s.survey(1, silent) }},
		{name: "an endpoint that was never reachable", now: 12, build: func(s *scene) {
			s.takeTurns("192.0.2.11:6443", 3)
			s.survey(1, silent)
			s.APIPath.Others[0].Reached = false
		}},
		{name: "an endpoint that has left", now: 12, build: func(s *scene) { s.takeTurns("192.0.2.12:6443", 3); s.survey(1, answers) }},
	}))
}

func TestConnectsFromInsideAPod(t *testing.T) {
	blocked := func(took float64, outcome facts.DialOutcome, endpoints ...facts.DialOutcome) func(*scene) {
		return func(s *scene) {
			s.pod("a").Stage = facts.PodStarted
			s.survey(1, endpoints...)
			for _, began := range []float64{0, 10, 20} {
				c := s.connect("app", serviceIP, began, took, outcome)
				c.Isolated, c.PodDirUID = true, ref("a").UID
			}
		}
	}
	run(t, onWorkingPath([]example{
		{name: "dropped", now: 25, build: blocked(3, silent, answers), want: lines("pod-event APIServerConnectTimeout since 0 a"), says: []string{"3 of 3", "NetworkPolicy"}},
		{name: "rejected", now: 25, build: blocked(0, facts.DialRefused, answers), want: lines("pod-event APIServerConnectionRefused since 0 a"), says: []string{"were rejected"}},
		{name: "an apiserver that restarts", now: 25, build: blocked(0, facts.DialRefused, answers, facts.DialRefused)},
		{name: "the host's own trouble comes later", now: 52, want: lines("event APIServerConnectTimeout since 21"), says: []string{"1 of 1"}, build: func(s *scene) {
			blocked(3, silent, answers)(s)
			s.connect("curl", serviceIP, 21, 30, 0)
		}},
		{name: "the host has the same trouble", now: 25, build: blocked(3, silent, answers, silent), want: lines("event APIServerConnectTimeout since 0 a")},
	}))
}

func TestConnectsThatHungBeforeAnOutageAreKept(t *testing.T) {
	// Three hang from 0 s on, the heartbeat fails from 30 s to 60 s, and one more hangs in that time.
	outage := func(more func(*scene)) func(*scene) {
		return func(s *scene) {
			s.takeTurns(balancer, 3)
			s.log(beat(facts.APITooSlow), 40, 60)
			s.connect("curl", balancer, 45, 3, silent)
			s.renewed(30, 61)
			more(s)
		}
	}
	again := func(s *scene) { s.connect("curl", balancer, 62, 3, silent) }
	told := lines("event APIServerConnectTimeout since 0")
	run(t, onWorkingPath([]example{
		{name: "they go on", now: 66, want: told, says: []string{"4 of 7 connects"}, build: outage(again)},
		{name: "lost flows caused it", now: 66, want: told, says: []string{"5 of 8 connects"}, build: outage(func(s *scene) { again(s); s.sample(41, 6) })},
		{name: "they have ended with it", now: 66, build: outage(func(s *scene) { s.sample(41, 6) })},
		{name: "the path was dead", now: 66, want: told, says: []string{"4 of 7 connects"}, build: outage(func(s *scene) {
			again(s)
			s.Log.Series, s.APIPath.WentDown, s.APIPath.Recovered = nil, at(40), at(60)
		})},
	}))

	// While it lasts, their finding is neither told again nor taken to have ended.
	s := newScene()
	s.dial(balancer, answers, 41)
	outage(func(s *scene) { s.renewed(30); s.sample(41, 6) })(s)
	findings := Diagnose(&s.Snapshot, at(60)).Findings
	if len(findings) != 2 || !findings[0].EventsOnly || !findings[0].Tentative || findings[1].Tentative {
		t.Errorf("got %+v", findings)
	}
}
