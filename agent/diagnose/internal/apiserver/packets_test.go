package apiserver_test

import (
	"net/netip"
	"strings"
	"testing"

	"github.com/nodesleuth/nodesleuth/agent/diagnose"
	"github.com/nodesleuth/nodesleuth/agent/diagnose/internal/ruletest"
	"github.com/nodesleuth/nodesleuth/probes/facts"
	"github.com/nodesleuth/nodesleuth/probes/quote"
)

var gateway = netip.MustParseAddr("192.0.2.254")

// flow adds one to the load balancer. Its source is that of retransmit and connect, unless it is the agent's.
func flow(s *ruletest.Scene, name string) *facts.Flow {
	f := facts.Flow{Process: process(name), Agent: name == "agent", Source: addr("192.0.2.9:5000"), Destination: addr(balancer)}
	if f.Agent {
		f.Source = netip.AddrPortFrom(f.Source.Addr(), uint16(6000+len(s.APIPath.Flows)))
	}
	s.APIPath.TracesPackets, s.APIPath.Flows = true, append(s.APIPath.Flows, f)
	return &s.APIPath.Flows[len(s.APIPath.Flows)-1]
}

func departure(when int) facts.Departure {
	return facts.Departure{At: ruletest.At(when), Interface: "eth0", NextHop: gateway}
}

func left(s *ruletest.Scene, name string, when int) { flow(s, name).Left = departure(when) }

func dropped(s *ruletest.Scene, name string, when int, cause facts.DropCause) *facts.Flow {
	f := flow(s, name)
	f.Drop = facts.Drop{At: ruletest.At(when), Cause: cause, Interface: "eth1", Way: facts.Route{Interface: "eth0"}, NextHop: gateway, Conntrack: 65536}
	return f
}

func answerDropped(s *ruletest.Scene, name string, when int, cause facts.DropCause) {
	f := dropped(s, name, when, cause)
	f.Left, f.Drop.Inbound = departure(when), true
}

func TestWhereTheKubeletsPacketsDie(t *testing.T) {
	const didLeave = "is silent. The route is from 192.0.2.9 on eth0, through the gateway 192.0.2.254. The packets did leave this node, by eth0 to the next hop 192.0.2.254."
	out := func(cause facts.DropCause) func(*ruletest.Scene) {
		return func(s *ruletest.Scene) { dropped(s, "kubelet", 14, cause) }
	}
	in := func(cause facts.DropCause) func(*ruletest.Scene) {
		return func(s *ruletest.Scene) { answerDropped(s, "kubelet", 14, cause) }
	}
	node, network := diagnose.OwnerNode, diagnose.OwnerNetwork
	for name, test := range map[string]struct {
		build         func(*ruletest.Scene)
		owner         diagnose.Owner
		says, command string
	}{
		"a tunnel": {func(s *ruletest.Scene) {
			flow(s, "kubelet").Left = facts.Departure{At: ruletest.At(14), Interface: "wg0", Tunnel: true}
		}, network, "enter the tunnel wg0, and nodesleuth cannot tell", "ip route get"},
		"netfilter":                  {out(facts.DropNetfilter), node, "this node's netfilter drops the packets on their way out. This node is at fault.", "nft -a list ruleset"},
		"netfilter, on the way back": {in(facts.DropNetfilter), node, "the answers do arrive, on eth1, where this node's netfilter drops them", "iptables-save"},
		"rp_filter":                  {in(facts.DropRPFilter), node, "on eth1, where rp_filter drops them, and the route out is by eth0", "conf/*/rp_filter"},
		"rp_filter, on ARP":          {in(facts.DropRPFilterARP), node, "on eth1, where rp_filter drops them from the ARP request on", "conf/*/rp_filter"},
		"no neighbour":               {out(facts.DropNoNeighbour), network, "the next hop 192.0.2.254 does not answer ARP on eth0", "ip neighbour show 192.0.2.254"},
		"conntrack":                  {out(facts.DropConntrackFull), node, "conntrack table is full (nf_conntrack_max is 65536)", "nf_conntrack_count"},
		"tc":                         {in(facts.DropTrafficControl), node, "a tc filter or BPF program of this node drops them", "tc filter show dev eth1 ingress"},
		"a cgroup's program":         {out(facts.DropSocketProgram), node, "a cgroup's BPF program", "bpftool cgroup tree"},
		"only the agent's were seen": {func(s *ruletest.Scene) { dropped(s, "agent", 14, facts.DropNetfilter) }, node, "netfilter drops", "nft"},

		"they leave":                  {func(s *ruletest.Scene) { left(s, "kubelet", 14) }, network, didLeave, "ip route get"},
		"a rule against the agent":    {func(s *ruletest.Scene) { left(s, "kubelet", 14); dropped(s, "agent", 15, facts.DropNetfilter) }, network, didLeave, "ip route get"},
		"a rule against another":      {func(s *ruletest.Scene) { left(s, "agent", 14); dropped(s, "curl", 15, facts.DropNetfilter) }, network, didLeave, "ip route get"},
		"one was dropped, and resent": {func(s *ruletest.Scene) { dropped(s, "kubelet", 13, facts.DropFullQueue).Left = departure(14) }, network, didLeave, "ip route get"},
		"an earlier fault":            {func(s *ruletest.Scene) { dropped(s, "kubelet", 5, facts.DropNetfilter); left(s, "agent", 14) }, network, didLeave, "ip route get"},
		"one flow of three": {func(s *ruletest.Scene) {
			left(s, "agent", 13)
			left(s, "agent", 14)
			dropped(s, "agent", 15, facts.DropFullQueue)
		}, network, didLeave, "ip route get"},

		"nothing was seen": {func(s *ruletest.Scene) { s.APIPath.TracesPackets = true }, network, "cannot tell whether the packets left this node: it has seen none", "ip route get"},
		"no drop reasons":  {func(*ruletest.Scene) {}, network, "cannot tell whether the packets left this node: that needs eBPF", "ip route get"},
	} {
		s := ruletest.NewScene()
		retransmit(s, "kubelet", 10, 14)
		dial(s, balancer, silent, 11)
		test.build(s)
		got := diagnose.Diagnose(&s.Snapshot, ruletest.At(17)).Findings
		if len(got) != 1 {
			t.Fatalf("%s: got %+v", name, got)
		}
		f := got[0]
		ruletest.WantEachStepOnce(t, f)
		if f.Reason != "APIServerConnectTimeout" || !f.RaisesCondition(f.Since, s.Node.Booted, ruletest.At(17)) || f.Owner != test.owner ||
			!strings.Contains(f.Summary, test.says) || !strings.Contains(f.Command, test.command) || !strings.Contains(f.Next, f.Command) ||
			strings.Contains(f.Summary, "is silent") != (test.says == didLeave) || f.Vague != (name == "nothing was seen") {
			t.Errorf("%s: got %+v", name, f)
		}
	}
}

func TestARuleThatRejects(t *testing.T) {
	ruletest.Run(t, []ruletest.Example{{
		Name: "it is this node's", Now: 25, Want: ruletest.Lines("condition APIServerConnectionRefused since 10"), Contains: []string{"this node's netfilter"},
		Build: func(s *ruletest.Scene) {
			connect(s, "kubelet", balancer, 10, 0, facts.DialRefused)
			dial(s, balancer, facts.DialRefused, 11)
			dropped(s, "agent", 16, facts.DropNetfilter)
		},
	}})
}

func TestWhereOtherProcessesPacketsDie(t *testing.T) {
	told := ruletest.Lines("event APIServerConnectTimeout since 0")
	hangs := func(seconds float64, more func(*ruletest.Scene)) func(*ruletest.Scene) {
		return func(s *ruletest.Scene) { connect(s, "curl", balancer, 0, seconds, 0); more(s) }
	}
	fullTable := func(s *ruletest.Scene) {
		dropped(s, "curl", 7, facts.DropConntrackFull)
		dropped(s, "agent", 7, facts.DropConntrackFull)
	}
	onlyCurl := func(s *ruletest.Scene) { dropped(s, "curl", 7, facts.DropNetfilter) }
	ruletest.Run(t, onWorkingPath([]ruletest.Example{
		{Name: "the agent's too", Now: 15, Build: hangs(15, fullTable), Want: told, Contains: []string{"conntrack table is full", "This node is at fault"}},
		{Name: "the kubelet may yet show the same", Now: 11, Build: hangs(11, fullTable)},
		{Name: "a rule against one program, briefly", Now: 15, Build: hangs(15, onlyCurl)},
		{Name: "and for long", Now: 31, Build: hangs(31, onlyCurl), Want: told, Contains: []string{"netfilter drops the packets on their way out. Next: find the rule"}},
		{Name: "a lossy path", Now: 7, Want: told, Contains: []string{"did leave"}, Build: hangs(7, func(s *ruletest.Scene) { sample(s, 2, 5); left(s, "curl", 7) })},
		{Name: "not for long yet", Now: 5, Build: hangs(4, func(s *ruletest.Scene) { sample(s, 2, 5) })},
		{Name: "a break", Now: 7, Build: hangs(7, func(s *ruletest.Scene) { sample(s, 2, 12); sample(s, 6, 0) })},
	}))
}

// The log and check --watch redact what they print.
func TestRedactionLeavesTheAdviceAsItIs(t *testing.T) {
	for _, cause := range []facts.DropCause{
		facts.DropNetfilter, facts.DropConntrackFull, facts.DropRPFilter, facts.DropRPFilterARP, facts.DropNoNeighbour, facts.DropNeighbourTableFull,
		facts.DropTrafficControl, facts.DropXDP, facts.DropSocketProgram, facts.DropFullQueue, facts.DropIPsecPolicy, facts.DropBadChecksum,
	} {
		fate := diagnose.Fate{Drop: facts.Drop{At: ruletest.Start, Cause: cause, Interface: "bond0.100", NextHop: gateway}}
		next, _ := diagnose.DropAdvice(fate.Drop)
		if text := fate.Clause("this node") + ". Next: " + next; quote.Redact(text) != text || strings.Contains(text, "node's kernel") {
			t.Errorf("%s: got %s", cause, quote.Redact(text))
		}
	}
}
