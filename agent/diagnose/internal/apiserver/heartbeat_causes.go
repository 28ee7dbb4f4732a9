package apiserver

import (
	"fmt"
	"time"

	"github.com/nodesleuth/nodesleuth/agent/diagnose/internal/rule"
	"github.com/nodesleuth/nodesleuth/probes/facts"
)

// explainHeartbeat picks the reason and the text. observed says that the agent has seen the cause for itself.
func explainHeartbeat(v *rule.View, h heartbeat) (o outage, observed bool) {
	// The kubelet's errors vary while one fault lasts, so the conclusive ones are checked first.
	for _, explain := range []struct {
		cause facts.Cause
		as    func(*rule.View, heartbeat, facts.Series) (outage, bool)
	}{
		{facts.Unauthorized, unauthorized}, {facts.Forbidden, forbidden}, {facts.APIUntrusted, untrusted}, {facts.APIUnresolved, unresolved},
	} {
		if series, ok := h.with(explain.cause); ok {
			o, observed = explain.as(v, h, series)
			o.Evidence = series.Error
			return o, observed
		}
	}
	o, observed = unanswered(v, h)
	o.Evidence = h.last().Error
	return o, observed
}

// kubeletsDial returns a dial of the kubelet's address that connected after the heartbeat began to fail. It prefers one that found a fault.
func (h heartbeat) kubeletsDial(v *rule.View) (found facts.Dial) {
	for _, dial := range v.APIPath.Dials {
		if !dial.At.Before(h.since) && dial.Outcome.Connects() && dial.Outcome > found.Outcome {
			found = dial
		}
	}
	return found
}

// unanswered distinguishes the faults that the kubelet sees only as timeouts and broken connections.
func unanswered(v *rule.View, h heartbeat) (o outage, observed bool) {
	dial := h.kubeletsDial(v)
	path := pathOf(v, dial, h.since)
	_, throttled := h.with(facts.APIThrottled)
	// When a hung server restarts, every connection to it breaks. That is the end of the first fault, and not a new one.
	_, lost := h.with(facts.APIConnectionLost)
	lost = lost && !h.timesOut
	_, retransmits := kubeletsDeadSocket(v, h.since)
	lostFlows := h.lostFlows(v, path.hop)
	limit, isLimited := sizeLimitSince(v, h.since)

	switch behind := path.behind; {
	case dial.Address.Addr().IsLoopback() && len(behind.answering) == 0 && len(behind.failing) > 0 && isUnreachable(behind.failing):
		return proxyIsCutOff(v, behind, h.since), true
	case kubeletsFate(v, h.since).isByRule():
		return packetsDie("APIServerConnectTimeout", path), true
	case isLimited:
		return largePacketsAreLost(path, limit), true
	case throttled, dial.Outcome == facts.DialThrottled:
		return hopThrottles(path), dial.Outcome == facts.DialThrottled
	case dial.Outcome == facts.DialStalled, dial.Outcome == facts.DialDropped && h.timesOut:
		return hopStalls(path), true
	case dial.Outcome == facts.DialNoEtcd:
		return hopLacksEtcd(path), true
	case dial.Outcome == facts.DialFailing:
		return hopFails(path), true
	case dial.Outcome == facts.DialDropped:
		return hopCloses(path), true
	case lostFlows != "":
		return pathLosesFlows(path, lostFlows), true
	case dial.Outcome == facts.DialConnected && (retransmits || lost):
		return connectionIsDead(v, path), retransmits
	case lost:
		return connectionsBreak(path), false
	case h.last().Cause == facts.APIRefused:
		return someConnectsAreRefused(path), false
	case h.last().Cause == facts.APINoRoute:
		return someConnectsFindNoRoute(path), false
	default:
		return requestsTimeOut(path), false
	}
}

// proxyIsCutOff describes a proxy on this node that can reach no apiserver.
func proxyIsCutOff(v *rule.View, behind directDials, since time.Time) outage {
	dial := behind.failing[0]
	o, fate := unreachable(v, dial, since), agentsFate(v, dial.Address, since)
	o.Summary, o.Brief = fmt.Sprintf("the kubelet's requests stop at its proxy %s%s.", v.APIPath.Server, behind.clause()), rule.Brief{}
	o.Elaborate(routeSentence(dial.Route))
	if dial.Outcome == facts.DialTimedOut || fate.IsDropped() {
		o.Elaborate(fate.sentence())
		fate.blame(&o.Finding)
	}
	return o
}
