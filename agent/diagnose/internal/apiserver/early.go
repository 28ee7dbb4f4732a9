package apiserver

import (
	"fmt"
	"slices"
	"time"

	"github.com/nodesleuth/nodesleuth/agent/diagnose/internal/rule"
	"github.com/nodesleuth/nodesleuth/probes/facts"
)

const (
	// sureDelay is the Event's delay for a cause that the agent has seen for itself. Like a dial, it outlasts a link that flaps.
	sureDelay = 6 * time.Second
	// A rule of this node's is blamed once it has dropped the kubelet's packets for droppedFor, which outlasts a firewall's reload.
	// A lossy path is after lostFor, which outlasts the move of a floating IP.
	droppedFor, lostFor = 2500 * time.Millisecond, 5 * time.Second
	// longestStallPause bounds how long a connection counts as stalled after its last timeout, since its close is not seen.
	longestStallPause = 20 * time.Second
	// By earlyPeriod a heartbeat that fails has stopped. An outage that is older may have its condition, and must keep it.
	earlyPeriod = 30 * time.Second
)

// earlyOutage finds an outage whose cause is certain before a dial has failed or a heartbeat has timed out. It gives only the
// Event, and goes on as the same finding when those raise the condition. failing is from failingHeartbeat, or zero.
func earlyOutage(v *rule.View, failing outage) (outage, bool) {
	if failing.reason != "" && (!failing.Tentative || v.Now.Sub(failing.Since) >= earlyPeriod) {
		return outage{}, false
	}
	if slices.Contains(v.Reported.Raised, string(rule.APIServerProblem)) { // One renewal in an outage starts its age again.
		return outage{}, false
	}
	o, ok := stalledConnection(v)
	o.NoCondition = true
	return o, ok
}

// isSureEarly reports whether a failing heartbeat, whose cause the agent has seen, needs no stopped Lease for its Event.
// That leaves out what a restart of the apiservers or of their load balancer looks like.
func (h heartbeat) isSureEarly(v *rule.View, o outage) bool {
	if v.Now.Sub(h.since) >= earlyPeriod || h.last().Time.Sub(h.since) < lostFor {
		return false
	}
	switch o.reason {
	case "KubeletUnauthorized", "KubeletForbidden", "APIServerCertificateInvalid", "APIServerDNSFailure":
		return true
	case pathMTU:
		limit, _ := sizeLimitSince(v, h.since)
		return limit.Lifted.IsZero()
	case "APIServerConnectionLost":
		// The round that makes the request has also looked for lost flows and a size limit.
		return h.kubeletsDial(v).Outcome == facts.DialConnected && !v.APIPath.Requested.Before(h.since)
	default:
		return false
	}
}

func stalledConnection(v *rule.View) (outage, bool) {
	for _, socket := range v.APIPath.Sockets {
		if !isKubelets(v, socket.Process, socket.Destination) || !isStillStalled(v, socket) {
			continue
		}
		if o, ok := explainStall(v, socket); ok {
			o.Since, o.Evidence = socket.First, stallEvidence(socket)
			return o, true
		}
	}
	return outage{}, false
}

// isStillStalled goes by TCP's pauses, each of which is about as long as all those before it.
func isStillStalled(v *rule.View, socket facts.Socket) bool {
	renewals := v.Access.Lease.Renewals
	return socket.Retransmits >= deadAfter && socket.First.After(v.APIPath.Recovered) &&
		v.Now.Sub(socket.Last) <= min(socket.Last.Sub(socket.First)+3*time.Second, longestStallPause) &&
		(len(renewals) == 0 || renewals[len(renewals)-1].Before(socket.Last))
}

func explainStall(v *rule.View, socket facts.Socket) (outage, bool) {
	path := pathOf(v, lastDial(v, socket.Destination), socket.First)
	limit, isLimited := sizeLimitSince(v, socket.First)
	tried, lost := sampledSince(v, socket.First)
	switch own := fateWhere(v, socket.First, func(flow facts.Flow) bool { return flow.Source == socket.Source }); {
	case own.isByRule():
		path.fate = own
		return packetsDie("APIServerConnectTimeout", path), own.Drop.At.Sub(socket.First) >= droppedFor
	case isLimited:
		return largePacketsAreLost(path, limit), limit.Lifted.IsZero()
	case lost > 0:
		return pathLosesFlows(path, lostSamples(tried, lost, path.hop)), socket.Last.Sub(socket.First) >= lostFor
	default:
		return outage{}, false
	}
}

func stallEvidence(socket facts.Socket) string {
	return fmt.Sprintf("%s has retransmitted on its connection from %s.", nameProcess(socket.Process), socket.Source)
}
