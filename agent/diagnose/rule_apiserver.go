package diagnose

import (
	"fmt"
	"slices"
	"time"

	"github.com/nodesleuth/nodesleuth/probes/facts"
)

const (
	// leadTime is how long before the first failed dial a sign of trouble still belongs to the same outage.
	leadTime = 15 * time.Second
	// Within signWait, a kubelet whose path is dead shows it, even to an agent that has just started.
	signWait = 3 * time.Minute
	// deadAfter timeouts in a row are more than lost packets. They take under 2 s on a LAN.
	deadAfter = 3
)

// deadPath is an outage in which no address of the kubelet's takes a connection. It falls back on any that does.
func deadPath(v *view) (outage, bool) {
	path := v.APIPath
	if path.DownSince.IsZero() || len(path.Dials) == 0 {
		return outage{}, false
	}
	// A failed dial alone could be a firewall that singles out the agent, or spares the connections that are open.
	began, evidence := kubeletsTraffic(v, latest(path.DownSince.Add(-leadTime), path.Recovered))
	since := path.DownSince
	if evidence != "" {
		since = earliest(since, began)
	}
	o := unreachable(v, mostTelling(path.Dials), since)
	o.Evidence, o.Tentative = evidence, evidence == ""
	return o, evidence != "" || v.now.Sub(since) < signWait
}

// mostTelling prefers a name's IPv4 address that is silent to its IPv6 address with no route.
func mostTelling(dials []facts.Dial) facts.Dial {
	return slices.MinFunc(dials, func(a, b facts.Dial) int { return int(a.Outcome - b.Outcome) })
}

// halfRecovered keeps an outage from ending when the address takes connections again, as that of an
// apiserver in a crash loop does, until the Lease is renewed or the heartbeat has another reason.
func halfRecovered(v *view) (outage, bool) {
	path, lease := v.APIPath, v.Access.Lease
	if len(path.LastDown) == 0 || v.now.Sub(path.Recovered) > comeback+outageDelay ||
		!lease.Health.Working || !hasStopped(lease, v.now.Sub(lastRenewal(lease))) {
		return outage{}, false
	}
	o := unreachable(v, mostTelling(path.LastDown), lastRenewal(lease))
	o.Tentative = true
	return o, true
}

func unreachable(v *view, dial facts.Dial, since time.Time) outage {
	hop, behind := v.kubeletsHop(), v.surveySince(since)
	o := outage{Finding: Finding{Since: since}}
	var what string
	switch dial.Outcome {
	case facts.DialRefused:
		o.reason, what = APIServerConnectionRefused, "the kubelet cannot connect: "+hop+" refuses connections"
		o.Next = behind.connectAdvice("check that something listens at that address, and that no firewall rejects this node.")
	case facts.DialNoRoute:
		o.reason, what = APIServerNoRoute, "the kubelet cannot connect: there is no route to "+hop
		o.Next = fmt.Sprintf("check this node's interfaces and routes (ip route get %s), and any firewall that rejects with ICMP.", dial.Address.Addr())
	default:
		o.reason, what = APIServerConnectTimeout, "the kubelet's packets get no answer: "+hop+" is silent"
		o.Next = behind.connectAdvice(fmt.Sprintf("check what holds that address, then the route and firewalls from this node (ip route get %s).", dial.Address.Addr()))
	}
	o.Summary = what + behind.clause() + "." + routeSentence(dial.Route)
	return o
}

// kubeletsTraffic returns the best sign, from after onwards, that the kubelet's own traffic suffers.
func kubeletsTraffic(v *view, after time.Time) (began time.Time, evidence string) {
	if socket, ok := v.kubeletsDeadSocket(v.APIPath.DownSince); ok {
		return latest(socket.First, after), fmt.Sprintf("%s has retransmitted on its connection from %s.", nameProcess(socket.Process), socket.Source)
	}
	for _, c := range v.APIPath.Connects {
		failed := c.Outcome != facts.DialConnected && (c.Retransmits > 0 || c.Outcome != facts.DialTimedOut)
		if failed && !c.Isolated && v.isKubelets(c.Process, c.Destination) && !c.Last.Before(after) {
			return latest(c.Began, after), fmt.Sprintf("%s has failed to connect from %s.", nameProcess(c.Process), c.Source.Addr())
		}
	}
	for _, series := range v.Log.Series {
		if series.Kind.IsHeartbeat() && isOfThePath(series.Cause) && !series.Time.Before(after) {
			return latest(failingFrom(series), after), series.Error
		}
	}
	return time.Time{}, ""
}

// isOfThePath reports whether the request may never have reached a server.
func isOfThePath(cause facts.Cause) bool {
	return slices.Contains([]facts.Cause{facts.APIUnanswered, facts.APIRefused, facts.APINoRoute, facts.APIConnectionLost, facts.APITooSlow}, cause)
}

func (v *view) kubeletsDeadSocket(after time.Time) (facts.Socket, bool) {
	for _, socket := range v.APIPath.Sockets {
		if v.isKubelets(socket.Process, socket.Destination) && socket.Retransmits >= deadAfter && !socket.Last.Before(after) {
			return socket, true
		}
	}
	return facts.Socket{}, false
}
