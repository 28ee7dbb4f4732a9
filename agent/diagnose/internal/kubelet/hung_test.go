package kubelet_test

import (
	"testing"

	"github.com/nodesleuth/nodesleuth/agent/diagnose/internal/ruletest"
	"github.com/nodesleuth/nodesleuth/probes/facts"
)

func TestKubeletHung(t *testing.T) {
	idle := func(freeze facts.Freeze) build {
		return func(s *ruletest.Scene) {
			s.Kubelet = facts.Kubelet{PID: 77, Unit: "kubelet.service", Idle: ruletest.At(0), Freeze: freeze}
		}
	}
	stopped, quiet, event := idle(facts.Freeze{Signal: true}), idle(facts.Freeze{}), ruletest.Lines("event KubeletHung since 0")
	refused := facts.Signal{Kind: facts.HeartbeatFailed, Cause: facts.Unauthorized, Error: "Unauthorized"}
	ruletest.Run(t, []ruletest.Example{
		{Name: "a brief stop", Build: stopped, Now: 6},
		{Name: "SIGSTOP", Build: stopped, Now: 7, Want: event, Contains: []string{"(pid 77)", "kill -CONT 77"}},
		{Name: "a minute, with a pod", Build: with(stopped, func(s *ruletest.Scene) { s.Pod("a") }), Now: 60, Want: ruletest.Lines("condition KubeletHung since 0 a")},
		{Name: "a debugger", Build: idle(facts.Freeze{Tracer: facts.Process{PID: 9, Name: "dlv"}}), Now: 20, Want: event, Contains: []string{`"dlv" (pid 9)`}},
		{Name: "cgroup v1", Build: idle(facts.Freeze{CgroupFile: "/k/freezer.state"}), Now: 20, Want: event, Contains: []string{"echo THAWED >/k/freezer.state"}},
		{Name: "cgroup v2", Build: idle(facts.Freeze{CgroupFile: "/k/cgroup.freeze"}), Now: 20, Want: event, Contains: []string{"echo 0 >/k/cgroup.freeze"}},
		{Name: "idle, with no heartbeat", Build: with(quiet, renewed(-5)), Now: 20, Want: event, Contains: []string{"does nothing", "kill -QUIT 77"}},
		{Name: "idle, with a heartbeat", Build: with(quiet, renewed(95)), Now: 100},
		{Name: "idle, while the Lease cannot be read", Build: quiet, Now: 100},
		{Name: "idle, because it is refused", Build: with(quiet, renewed(-5), logged(refused, 0, 40)), Now: 41, Want: ruletest.Lines("condition KubeletUnauthorized since 0")},
	})
}
