package diagnose

import (
	"testing"
	"time"

	"github.com/nodesleuth/nodesleuth/probes/facts"
)

func beat(cause facts.Cause) facts.Signal {
	return facts.Signal{Kind: facts.HeartbeatFailed, Cause: cause, Error: "Put ...", User: "system:node:n1"}
}

func (s *scene) renewed(times ...int) {
	s.Access.Lease = facts.Lease{Health: facts.Healthy(), Duration: 40 * time.Second}
	for _, when := range times {
		s.Access.Lease.Renewals = append(s.Access.Lease.Renewals, at(when))
	}
}

// stopped has heartbeats fail from 10 s to 25 s, after a last renewal at 0 s.
func stopped(cause facts.Cause, dial facts.DialOutcome, more ...func(*scene)) func(*scene) {
	return func(s *scene) {
		s.log(beat(cause), 10, 25)
		s.renewed(0)
		s.dial(balancer, dial, 11)
		for _, change := range more {
			change(s)
		}
	}
}

func unseenLease(s *scene) { s.Access.Lease = facts.Lease{Health: facts.Health{Failure: "no route"}} }

func TestWhyTheHeartbeatHasStopped(t *testing.T) {
	certificate := func(c facts.ServerCertificate) func(*scene) {
		return stopped(facts.APIUntrusted, facts.DialUntrusted, func(s *scene) { s.APIPath.Dials[0].Certificate = c })
	}
	client := func(user string, expires int) func(*scene) {
		return func(s *scene) {
			s.Access.Certificate = facts.ClientCertificate{Path: "/pki/client.pem", User: user, NotAfter: at(expires)}
		}
	}
	as := func(user string) func(*scene) { return func(s *scene) { s.Log.Series[0].User = user } }
	retransmits := func(s *scene) { s.retransmit("kubelet", 1, 14) }
	const day = 24 * 3600

	var examples []example
	for _, e := range []struct {
		want, says string
		build      func(*scene)
	}{
		{"condition APIServerDNSFailure since 10", "cannot resolve the name in its apiserver address api.invalid:6443", stopped(facts.APIUnresolved, answers)},
		{"condition APIServerSlow since 0", "takes connections but does not answer, and all 2 apiservers answer directly",
			stopped(facts.APITooSlow, facts.DialStalled, func(s *scene) { s.survey(11, answers, answers); s.log(beat(facts.APIConnectionLost), 25, 25) })},
		{"condition APIServerSlow since 10", "server errors", stopped(facts.APIFailing, facts.DialFailing)},
		{"condition APIServerSlow since 0", "answers that the apiserver's check of etcd fails. ", stopped(facts.APITooSlow, facts.DialNoEtcd)},
		{"event APIServerSlow since 0", "etcd fails at 1 of 2 apiservers (192.0.2.12:6443) while the other answers directly. ",
			stopped(facts.APITooSlow, answers, func(s *scene) { s.survey(11, answers, facts.DialNoEtcd) })},
		{"event APIServerSlow since 0", "etcd's latency", stopped(facts.APITooSlow, answers)},
		{"condition APIServerThrottling since 0", "429", stopped(facts.APITooSlow, facts.DialThrottled)},
		{"event APIServerThrottling since 10", "429", stopped(facts.APIThrottled, answers)},
		{"condition APIServerConnectionLost since 0", "work, but the kubelet's own is dead", stopped(facts.APITooSlow, answers, retransmits)},
		{"condition APIServerConnectionLost since 10", "before 1.19.5", stopped(facts.APIConnectionLost, answers, func(s *scene) { s.Node.ServerMinor = 17 })},
		{"condition APIServerConnectionLost since 10", "closes them unanswered", stopped(facts.APIConnectionLost, facts.DialDropped)},
		{"condition APIServerConnectTimeout since 0", "1 of the kubelet's 1 connects",
			stopped(facts.APIUnanswered, answers, func(s *scene) { s.connect("kubelet", balancer, 0, 10, silent) })},
		{"condition APIServerConnectTimeout since 0", "stop at its proxy api.invalid:6443, and none of the 2 apiservers answers",
			stopped(facts.APITooSlow, facts.DialStalled, func(s *scene) { s.APIPath.Dials[0].Address = addr("127.0.0.1:6444"); s.survey(11, silent, silent) })},
		{"condition APIServerConnectionRefused since 10", "are refused", stopped(facts.APIRefused, answers)},
		{"condition APIServerCertificateInvalid since 10", "compare that certificate's issuer", certificate(facts.ServerCertificate{})},
		{"condition APIServerCertificateInvalid since 10", "which expired at 2030-01-01T03:00:00Z",
			certificate(facts.ServerCertificate{OutOfDate: true, NotBefore: at(-9 * day), NotAfter: at(-day), ClockKnown: true})},
		{"condition APIServerCertificateInvalid since 10", "not valid until 2030-01-03T03:00:00Z",
			certificate(facts.ServerCertificate{OutOfDate: true, NotBefore: at(day), NotAfter: at(9 * day)})},
		{"condition APIServerCertificateInvalid since 10", "this node's clock is 3 days behind",
			certificate(facts.ServerCertificate{OutOfDate: true, NotBefore: at(day), NotAfter: at(9 * day), ClockKnown: true, ClockAhead: -72 * time.Hour})},
		{"condition KubeletUnauthorized since 10", "/pki/client.pem expired at 2030-01-02T03:00:05Z",
			stopped(facts.Unauthorized, answers, client("system:node:n1", 5), func(s *scene) { s.log(beat(facts.APIConnectionLost), 25, 25) })},
		{"condition KubeletUnauthorized since 10", "no credentials that the apiserver accepts", stopped(facts.Unauthorized, answers, client("system:node:n1", day))},
		{"condition KubeletUnauthorized since 10", "arrive without credentials", stopped(facts.Unauthorized, answers, as(facts.Anonymous))},
		{"condition KubeletForbidden since 10", `those of "system:node:old" and this node needs "system:node:n1"`,
			stopped(facts.Forbidden, answers, as("system:node:old"), client("system:node:old", day))},
		{"event KubeletForbidden since 10", "group system:nodes", stopped(facts.Forbidden, answers)},
		{"condition APIServerSlow since 0", "does not answer", stopped(facts.APITooSlow, facts.DialStalled, unseenLease)},
		{"event KubeletUnauthorized since 10", "log alone", stopped(facts.Unauthorized, answers, unseenLease)},
	} {
		examples = append(examples, example{name: e.want + ": " + e.says, build: e.build, now: 25, want: lines(e.want), says: []string{e.says}})
	}
	run(t, examples)
}

func TestTheRestartOfAHungServerIsNoNewFault(t *testing.T) {
	breaksUntil := func(last int, dial facts.DialOutcome) func(*scene) {
		return stopped(facts.APITooSlow, dial, func(s *scene) { s.log(beat(facts.APIConnectionLost), 34, last) })
	}
	run(t, []example{
		{name: "it drops the agent's dial", now: 36, build: breaksUntil(36, facts.DialDropped), want: lines("condition APIServerSlow since 0")},
		{name: "the next answers", now: 36, build: breaksUntil(36, answers), want: lines("event APIServerSlow since 0")},
		{name: "the next drops them all", now: 50, build: breaksUntil(50, facts.DialDropped), want: lines("condition APIServerConnectionLost since 0")},
	})
}

func TestAHeartbeatMustHaveStopped(t *testing.T) {
	failing := func(first, last int, renewals ...int) func(*scene) {
		return func(s *scene) { s.log(beat(facts.Unauthorized), first, last); s.renewed(renewals...) }
	}
	run(t, []example{
		{name: "not for long yet", now: 24, build: failing(5, 24, 0)},
		{name: "it is back", now: 41, build: failing(10, 39, 0, 40)},
		{name: "a last request fails after it is back", now: 46, build: failing(10, 45, 0, 40)},
		{name: "two slips", now: 41, build: failing(1, 40, 2, 32)},
		{name: "the kubelet was then stopped", now: 50, build: failing(0, 10, 11)},
		{name: "the kubelet has just been restarted", now: 30, build: stopped(facts.APITooSlow, answers, func(s *scene) { s.APIPath.KubeletReplaced = at(24) })},
		{name: "one failure, and the kubelet is stopped", now: 40, build: func(s *scene) { failing(10, 10, 0)(s); s.Runtime.KubeletStopped = true }},
		{name: "the watch on the Lease has just broken", now: 60, build: func(s *scene) {
			failing(10, 55, 0)(s)
			s.Access.Lease.Health = facts.Health{Failure: "EOF", FailingSince: at(50)}
		}},
		{name: "the Lease has not been read yet", now: 25, build: stopped(facts.APITooSlow, facts.DialStalled, func(s *scene) { s.Access = facts.Access{} })},
		{name: "the log has gone quiet", now: 71, build: stopped(facts.APITooSlow, facts.DialStalled, unseenLease)},
		{name: "a conflict is no outage", now: 25, build: stopped(facts.OtherCause, answers)},
		{name: "the kubelet is finding its way back", now: 54, build: func(s *scene) { failing(10, 50, 0)(s); s.APIPath.Recovered = at(25) }},
		{name: "and has not", now: 55, want: lines("condition KubeletUnauthorized since 40"), build: func(s *scene) { failing(10, 50, 0)(s); s.APIPath.Recovered = at(25) }},
		{name: "now and then, for good", now: 600, build: failing(1, 595, 530, 550, 560, 580, 598), want: lines("event KubeletUnauthorized since 530"), says: []string{"but late"}},
		{name: "each is retried in time", now: 600, build: failing(1, 595, 560, 570, 580, 590, 600)},
		{name: "one outage after another", now: 142, build: failing(1, 141, 0, 30, 40, 70, 80, 110, 120, 130, 140)},
		{name: "and each from its own start", now: 70, want: lines("event KubeletForbidden since 45"), build: func(s *scene) {
			failing(5, 29, 0, 30, 40)(s)
			s.log(beat(facts.Forbidden), 45, 69)
		}},
		{name: "slow for two minutes", now: 120, want: lines("condition APIServerSlow since 0"), build: func(s *scene) { s.log(beat(facts.APITooSlow), 10, 120); s.renewed(0) }},
		{
			name: "another node's credentials are not lag", now: 90, want: lines("event KubeletForbidden since 10 a"),
			build: func(s *scene) {
				s.pod("a").Admitted = at(12)
				s.log(claimDenied, 12, 90)
				s.log(beat(facts.Forbidden), 10, 90)
				s.renewed(0)
			},
		},
	})
}

func TestSomeRequestsAreRefused(t *testing.T) {
	refused := func(signal facts.Signal, cause facts.Cause, user string, last int) func(*scene) {
		signal.Cause, signal.User, signal.Error = cause, user, "no"
		return func(s *scene) { s.pod("a"); s.log(signal, 0, last); s.Log.Series[0].Count = 1 + last/5 }
	}
	watch := facts.Signal{Kind: facts.ReflectorFailed}
	run(t, []example{
		{name: "throttled", now: 120, build: refused(claimDenied, facts.APIThrottled, "", 115), want: lines("condition APIServerThrottling since 0 a"), says: []string{"429"}},
		{name: "two apiservers restart", now: 45, build: func(s *scene) { refused(watch, facts.APIThrottled, "", 40)(s); s.Log.Series[0].Count = 2 }},
		{name: "once", now: 19, build: refused(claimDenied, facts.APIThrottled, "", 0)},
		{name: "forbidden", now: 20, build: refused(configMapDenied, facts.Forbidden, "system:node:n1", 15), want: lines("event KubeletForbidden since 0 a")},
		{name: "no pod waits", now: 200, build: refused(watch, facts.Forbidden, "system:node:n1", 190), want: lines("event KubeletForbidden since 0"), says: []string{"No pod"}},
		{name: "another component of k3s", now: 200, build: refused(watch, facts.Forbidden, "system:kube-scheduler", 190)},
		{name: "left over from an outage", now: 100, build: func(s *scene) {
			refused(watch, facts.APIThrottled, "", 60)(s)
			s.log(beat(facts.APIThrottled), 0, 50)
		}},
		{name: "left over from an outage that only the Lease shows to have lasted", now: 28, build: func(s *scene) {
			refused(watch, facts.APIThrottled, "", 22)(s)
			s.log(beat(facts.APIThrottled), 15, 22)
			s.renewed(-5, 25)
		}},
	})
}

func (s *scene) sample(when, lost int) {
	s.APIPath.Samples = append(s.APIPath.Samples, facts.FlowSample{Address: addr(balancer), At: at(when), Tried: 12, Lost: lost})
}

// The kubelet's connection is dead, it has made no other, and the agent's dial has found a flow that works.
func TestAPathThatLosesFlowsIsNoForgottenFlow(t *testing.T) {
	dead := func(more func(*scene)) func(*scene) {
		return stopped(facts.APITooSlow, answers, func(s *scene) { s.retransmit("kubelet", 1, 14) }, more)
	}
	lossy, forgotten := lines("condition APIServerConnectTimeout since 0"), lines("condition APIServerConnectionLost since 0")
	run(t, []example{
		{
			name: "the agent's own connects", now: 25, want: lossy, says: []string{"5 of 24 fresh connects", "ECMP"},
			build: dead(func(s *scene) { s.sample(11, 5); s.sample(21, 0) }),
		},
		{name: "connects that hung before", now: 25, want: lossy, says: []string{"3 of this node's 3 connects"}, build: dead(func(s *scene) {
			for _, began := range []float64{-30, -20, -10} {
				s.connect("curl", balancer, began, 3, silent)
			}
		})},
		{name: "no flow is lost", now: 25, want: forgotten, says: []string{"forgot the flow"}, build: dead(func(s *scene) { s.sample(11, 0) })},
		{name: "a floating IP has moved", now: 25, want: forgotten, build: dead(func(s *scene) { s.move(1); s.sample(3, 12) })},
		{name: "flows were lost long ago", now: 25, want: forgotten, build: dead(func(s *scene) { s.sample(-100, 5) })},
		{name: "a pod's connects hang", now: 25, want: forgotten, build: dead(func(s *scene) { s.connect("app", balancer, -10, 31, 0).Isolated = true })},
	})
}
