package diagnose

import (
	"fmt"
	"slices"
	"time"

	"github.com/nodesleuth/nodesleuth/probes/facts"
)

// leadTime is how long before the first failed dial a sign of trouble still belongs to the same outage.
const leadTime = 15 * time.Second

// deadPath is an outage in which no address of the kubelet's takes a connection. It falls back on any that does.
func deadPath(v *view) (outage, bool) {
	path := v.APIPath
	if path.DownSince.IsZero() || len(path.Dials) == 0 {
		return outage{}, false
	}
	// A name's IPv6 address with no route says less than its IPv4 address that is silent.
	dial := slices.MinFunc(path.Dials, func(a, b facts.Dial) int { return int(a.Outcome - b.Outcome) })
	// A failed dial alone could be a firewall that singles out the agent, or spares the connections that are open.
	began, evidence := kubeletsTraffic(v, latest(path.DownSince.Add(-leadTime), path.Recovered))
	since := path.DownSince
	if evidence != "" {
		since = earliest(since, began)
	}
	o := unreachable(v, dial, since)
	o.Evidence, o.Tentative = evidence, evidence == ""
	return o, true
}

func unreachable(v *view, dial facts.Dial, since time.Time) outage {
	hop, behind := v.kubeletsHop(), v.surveySince(since)
	o := outage{Finding: Finding{Since: since}}
	var what string
	switch dial.Outcome {
	case facts.DialRefused:
		o.reason, what = APIServerConnectionRefused, "the kubelet cannot connect: "+hop+" refuses connections"
		o.Next = behind.advice("check that something listens at that address, and that no firewall rejects this node.")
	case facts.DialNoRoute:
		o.reason, what = APIServerNoRoute, "the kubelet cannot connect: there is no route to "+hop
		o.Next = fmt.Sprintf("check this node's interfaces and routes (ip route get %s), and any firewall that rejects with ICMP.", dial.Address.Addr())
	default:
		o.reason, what = APIServerConnectTimeout, "the kubelet's packets get no answer: "+hop+" is silent"
		o.Next = behind.advice(fmt.Sprintf("check what holds that address, then the route and firewalls from this node (ip route get %s).", dial.Address.Addr()))
	}
	o.Summary = what + behind.clause() + "." + routeSentence(dial.Route)
	return o
}

// kubeletsTraffic returns the best sign, from after onwards, that the kubelet's own traffic suffers.
func kubeletsTraffic(v *view, after time.Time) (began time.Time, evidence string) {
	if socket, ok := v.kubeletsDeadSocket(after); ok {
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
		if v.isKubelets(socket.Process, socket.Destination) && !socket.Last.Before(after) {
			return socket, true
		}
	}
	return facts.Socket{}, false
}
