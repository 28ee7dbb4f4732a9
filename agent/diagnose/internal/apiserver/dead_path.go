package apiserver

import (
	"fmt"
	"slices"
	"time"

	"github.com/nodesleuth/nodesleuth/agent/diagnose/internal/rule"
	"github.com/nodesleuth/nodesleuth/probes/facts"
)

const (
	// leadTime is how long before the first failed dial an error still belongs to the same outage.
	leadTime = 15 * time.Second
	// Within evidenceWait, a kubelet whose path is dead shows it, even to an agent that has just started.
	evidenceWait = 3 * time.Minute
	// deadAfter is how many timeouts in a row mean more than lost packets. They take under 2 s on a LAN.
	deadAfter = 3
)

// deadPath finds an outage in which none of the kubelet's addresses takes a connection. If one did, the kubelet would use it.
func deadPath(v *rule.View) (outage, bool) {
	path := v.APIPath
	if path.DownSince.IsZero() || len(path.Dials) == 0 {
		return outage{}, false
	}
	// A failed dial alone could be a firewall that singles out the agent, or spares the connections that are open.
	began, evidence := kubeletsTraffic(v, rule.Latest(path.DownSince.Add(-leadTime), path.Recovered))
	since := path.DownSince
	if evidence != "" {
		since = rule.Earliest(since, began)
	}
	o := unreachable(v, mostInformative(path.Dials), since)
	o.Evidence, o.Tentative = evidence, evidence == ""
	return o, evidence != "" || v.Now.Sub(since) < evidenceWait
}

// mostInformative picks the dial to report. A silent IPv4 address says more than an IPv6 address with no route.
func mostInformative(dials []facts.Dial) facts.Dial {
	return slices.MinFunc(dials, func(a, b facts.Dial) int { return int(a.Outcome - b.Outcome) })
}

// halfRecovered keeps an outage open although the address takes connections again, as it does for an apiserver in a crash
// loop. The outage ends when the Lease is renewed, or the heartbeat fails for another reason.
func halfRecovered(v *rule.View) (outage, bool) {
	path, lease := v.APIPath, v.Access.Lease
	if len(path.LastDown) == 0 || v.Now.Sub(path.Recovered) > recoveryDelay+rule.OutageDelay ||
		!v.Health[facts.NodeLeaseProbe].Working || !rule.HasStopped(lease, v.Now.Sub(lastRenewal(lease))) {
		return outage{}, false
	}
	o := unreachable(v, mostInformative(path.LastDown), lastRenewal(lease))
	o.Tentative = true
	return o, true
}

// kubeletsTraffic returns the best evidence that the kubelet's own traffic has failed after that time.
func kubeletsTraffic(v *rule.View, after time.Time) (began time.Time, evidence string) {
	if socket, ok := kubeletsDeadSocket(v, v.APIPath.DownSince); ok {
		return rule.Latest(socket.First, after), stallEvidence(socket)
	}
	for _, c := range v.APIPath.Connects {
		failed := c.Outcome != facts.DialConnected && (c.Retransmits > 0 || c.Outcome != facts.DialTimedOut)
		if failed && !c.Isolated && isKubelets(v, c.Process, c.Destination) && !c.Last.Before(after) {
			return rule.Latest(c.Began, after), fmt.Sprintf("%s has failed to connect from %s.", nameProcess(c.Process), c.Source.Addr())
		}
	}
	for _, series := range v.Log.Series {
		if series.Kind.IsHeartbeat() && isOfThePath(series.Cause) && !series.Time.Before(after) {
			return rule.Latest(failingFrom(series), after), series.Error
		}
	}
	return time.Time{}, ""
}

// isOfThePath reports whether the request may never have reached a server.
func isOfThePath(cause facts.Cause) bool {
	return slices.Contains([]facts.Cause{facts.APIUnanswered, facts.APIRefused, facts.APINoRoute, facts.APIConnectionLost, facts.APITooSlow}, cause)
}

func kubeletsDeadSocket(v *rule.View, after time.Time) (facts.Socket, bool) {
	for _, socket := range v.APIPath.Sockets {
		if isKubelets(v, socket.Process, socket.Destination) && socket.Retransmits >= deadAfter && !socket.Last.Before(after) {
			return socket, true
		}
	}
	return facts.Socket{}, false
}

// unreachable picks the reason by how a dial failed.
func unreachable(v *rule.View, dial facts.Dial, since time.Time) (o outage) {
	path := pathOf(v, dial, since)
	switch dial.Outcome {
	case facts.DialRefused:
		o = hopRefuses(path)
	case facts.DialNoRoute:
		o = noRouteToHop(path)
	default:
		o = hopIsSilent(path)
	}
	if path.fate.IsDropped() {
		o = packetsDie(o.reason, path)
	}
	o.Since = since
	return o
}
