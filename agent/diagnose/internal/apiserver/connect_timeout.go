package apiserver

import (
	"fmt"
	"net/netip"
	"slices"

	"github.com/nodesleuth/nodesleuth/agent/diagnose/internal/rule"
	"github.com/nodesleuth/nodesleuth/probes/facts"
)

var apiServerConnectTimeout = rule.Entry{
	Reason:    "APIServerConnectTimeout",
	Condition: rule.APIServerProblem,
	Owner:     rule.OwnerNetwork,
	Stages:    rule.Starting, NodeWide: true, Independent: true, CutsOffKubelet: true,
	Hides: rule.Symptoms{At: rule.VolumeStages},
	Meaning: "The kubelet's packets to its apiserver address get no answer, and neither do fresh connects for 6 s. " +
		"The finding says where they die: in this node's netfilter, conntrack table, rp_filter or a tc or BPF program, at a next hop that does not answer ARP, " +
		"or after they have left. Without eBPF, or before Linux 5.18, it says that it cannot tell. " +
		"The Event comes before the condition if this node has dropped the kubelet's packets for 3 s, or if its connection has been dead for 6 s on a path that loses some flows. " +
		"If only other processes' connects hang, several of them or one for 30 s, there is an Event on the Node and no condition. " +
		"If they hang only inside a pod's own network, there is an Event on that pod. " +
		"A connect has hung once it has resent its SYN and waited 2 s. Without eBPF, other processes' connects are not seen.",
	ClearedBy: clearedByDial + " For the Events, no connect hangs for 45 s.",
	Steps: []rule.Step{
		compareNodes,
		{ID: "check-route", Text: "Check each firewall on the node's route to that address", Command: "ip route get ADDRESS"},
		{
			ID:      "trace-rule",
			Text:    "If this node's netfilter drops them and the rule is not plain, have nftables name it, and then run `nft delete table inet trace`",
			Command: "nft 'table inet trace { chain out { type filter hook output priority -500; tcp dport PORT nftrace set 1; }; chain in { type filter hook prerouting priority -500; tcp sport PORT nftrace set 1; }; }'; nft monitor trace | grep drop",
		},
		{ID: "check-lossy-path", Text: "If only some connects hang, look at ECMP or bonded links, the load balancer's backends, and `conntrack -S`."},
		{ID: "check-network-policy", Text: "For one pod, look for a NetworkPolicy: its egress must allow the addresses in `kubectl get endpoints kubernetes`."},
		{ID: "try-connect", AfterNext: true, Text: "On the node, see whether a connect gets through", Command: "nc -vz -w5 HOST PORT"},
		rebootNode,
		forceDeletePods,
	},
	Needs: dialNeeds,
	Rule:  cutOff("APIServerConnectTimeout", hangingConnects, podsConnects(hasHung)),
	Saved: savedOutage("the kubelet's connects to its apiserver get no answer", facts.APIUnanswered),
}

func hangingConnects(v *rule.View) (findings []rule.Finding) {
	addresses, connects := connectsByAddress(v)
	for _, address := range addresses {
		hung, ok := nodesHanging(v, address, connects[address])
		if !ok {
			continue
		}
		since, to := hung.failed[0].Began, roleOf(v, address)+" "+address.String()
		f := rule.Finding{Subject: "connects to " + address.String(), Since: since, EventsOnly: true, Summary: hung.describe(to), Next: partialPathAdvice}
		f.Processes, f.Names.Server = hung.processes(), address.String()
		// The first Event should name the failing hop, so it waits for the direct dials.
		f.Tentative = v.Now.Sub(since) < directDialWait && slices.ContainsFunc(v.APIServers.Endpoints, func(endpoint netip.AddrPort) bool {
			return lastDial(v, endpoint).At.Before(since)
		})
		// Hangs that ended together with an outage need no Event of their own.
		f.Tentative = f.Tentative || !hung.goesOnAfter(v.LastOutage())
		f.Brief.Cause = hung.count(to)
		f.Elaborate(routeSentence(lastDial(v, address).Route))
		if behind := directDialsSince(v, since); !slices.Contains(v.APIServers.Endpoints, address) && behind.clause() != "" {
			f.Elaborate("Each address was tried afresh" + behind.clause() + ".")
			f.Next = behind.connectAdvice(f.Next)
		}
		addFateOfConnects(v, &f, address, hung)
		for _, pod := range podsOf(v, hung.failed) {
			f.Pods = append(f.Pods, rule.AffectedPod{PodRef: pod.PodRef, Summary: "this pod's connects to " + to + " hang, as do others from its node. The pod is not at fault."})
		}
		findings = append(findings, f)
	}
	return findings
}

// addFateOfConnects blames the node only if it treats the agent's packets the same way, as a rule may be meant for one program.
func addFateOfConnects(v *rule.View, f *rule.Finding, address netip.AddrPort, hung connectStats) {
	agents := agentsFate(v, address, f.Since)
	fate := hung.fate(v).or(agents)
	f.Elaborate(fate.sentence())
	if fate.IsDropped() && fate.Drop.Cause != agents.Drop.Cause {
		f.Brief.Cause = "some connects to the apiserver hang: " + fate.Clause("this node") + "."
		f.Next, f.Command = DropAdvice(fate.Drop)
		return
	}
	fate.blame(f)
}

// lostFlows returns any evidence that the path drops all packets of some flows. That also explains a kubelet whose open
// connection is dead while the agent's dials work.
func (h heartbeat) lostFlows(v *rule.View, hop string) string {
	hosts := slices.DeleteFunc(slices.Clone(v.APIPath.Connects), func(c facts.Connect) bool {
		return c.Isolated || !hasAddress(v.APIPath.Dials, c.Destination)
	})
	own := hangingOf(slices.DeleteFunc(slices.Clone(hosts), func(c facts.Connect) bool {
		return !isKubelets(v, c.Process, c.Destination) || c.Last.Before(h.since)
	}))
	// One short break does not count: a load balancer that has just taken over a floating IP forgets every flow.
	all := hangingOf(slices.DeleteFunc(hosts, func(c facts.Connect) bool { return wasPathDead(v, c) }))
	tried, lost := sampledSince(v, h.since.Add(-connectsQuiet))
	switch {
	case len(own.failed) > 0:
		return fmt.Sprintf("%d of the kubelet's %d connects to %s hung", len(own.failed), own.total, hop)
	case all.isHarmful(h.since):
		return fmt.Sprintf(losesSome+"%d of this node's %d connects to %s hung", len(all.failed), all.total, hop)
	case lost > 0:
		return lostSamples(tried, lost, hop)
	}
	return ""
}

const losesSome = "the kubelet's path loses some flows: "

func lostSamples(tried, lost int, hop string) string {
	return fmt.Sprintf(losesSome+"%d of %d fresh connects to %s had no answer", lost, tried, hop)
}

// hopIsSilent blames the hop only if the packets were seen to leave for it.
func hopIsSilent(p apiPath) outage {
	command := "ip route get " + p.address.String()
	what, next := "the kubelet's packets to "+p.hop+" get no answer", "check this node's firewall and route ("+command+"), then what holds that address."
	if p.fate.HasLeft() {
		what = "the kubelet's packets get no answer: " + p.hop + " is silent"
		next = "check what holds that address, then the route and firewalls from this node (" + command + ")."
	}
	o := p.connectsFail("APIServerConnectTimeout", what, next, command)
	o.Elaborate(p.fate.sentence())
	p.fate.blame(&o.Finding)
	return o
}

// pathLosesFlows describes an outage for which lostFlows has returned the evidence what.
func pathLosesFlows(p apiPath, what string) outage {
	o := p.requestsFail("APIServerConnectTimeout", what, partialPathAdvice)
	o.Elaborate(rule.Sentences(routeSentence(p.route), p.fate.sentence()))
	p.fate.blame(&o.Finding)
	return o
}
