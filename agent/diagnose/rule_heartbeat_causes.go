package diagnose

import (
	"fmt"
	"slices"
	"time"

	"github.com/nodesleuth/nodesleuth/probes/facts"
)

// explainHeartbeat gives the reason and the words. It reports whether the agent has seen the cause for itself.
func explainHeartbeat(v *view, h heartbeat) (o outage, witnessed bool) {
	// The kubelet's errors vary while one fault lasts, so those that settle the matter go first.
	for _, explain := range []struct {
		cause facts.Cause
		as    func(*view, heartbeat, facts.Series) (outage, bool)
	}{
		{facts.Unauthorized, unauthorized}, {facts.Forbidden, forbidden}, {facts.APIUntrusted, untrusted}, {facts.APIUnresolved, unresolved},
	} {
		if series, ok := h.with(explain.cause); ok {
			o, witnessed = explain.as(v, h, series)
			o.Evidence = series.Error
			return o, witnessed
		}
	}
	o, witnessed = unanswered(v, h)
	o.Evidence = h.last().Error
	return o, witnessed
}

// kubeletsDial is the latest dial of the kubelet's address that has a bearing on the heartbeat, a faulty one if there is any.
func (h heartbeat) kubeletsDial(v *view) (found facts.Dial) {
	for _, dial := range v.APIPath.Dials {
		if !dial.At.Before(h.since) && dial.Outcome.Connects() && dial.Outcome > found.Outcome {
			found = dial
		}
	}
	return found
}

func unresolved(v *view, _ heartbeat, _ facts.Series) (outage, bool) {
	return outage{APIServerDNSFailure, Finding{
		Summary: fmt.Sprintf("the kubelet cannot resolve the name in its apiserver address %s%s.", v.APIPath.Server, v.surveySince(v.now.Add(-time.Hour)).clause()),
		Next:    "on the node, run getent hosts with that name, and check /etc/resolv.conf, /etc/hosts and the server in the kubelet's kubeconfig.",
	}}, !v.APIPath.Unresolved.IsZero()
}

func untrusted(v *view, h heartbeat, _ facts.Series) (outage, bool) {
	dial := h.kubeletsDial(v)
	certificate := dial.Certificate
	o := outage{reason: APIServerCertificateInvalid}
	o.Summary = "the kubelet rejects the certificate of " + v.kubeletsHop()
	serversTime := dial.At.Add(-certificate.ClockAhead)
	switch {
	case !certificate.OutOfDate:
		o.Summary += "."
		o.Next = "compare that certificate's issuer, names and dates (openssl s_client) with the CA and the server in the kubelet's kubeconfig, and with this node's clock."
	case certificate.ClockKnown && serversTime.After(certificate.NotBefore) && serversTime.Before(certificate.NotAfter):
		direction := "ahead of"
		if certificate.ClockAhead < 0 {
			direction = "behind"
		}
		o.Owner = OwnerNode
		o.Summary += fmt.Sprintf(", because this node's clock is %s %s that server's.", nameDuration(certificate.ClockAhead.Abs()), direction)
		o.Next = "set this node's clock, and check its time service (timedatectl). The certificate is sound."
	case dial.At.After(certificate.NotAfter):
		o.Summary += fmt.Sprintf(", which expired at %s.", stamp(certificate.NotAfter))
		o.Next = "renew that certificate (with kubeadm: kubeadm certs renew apiserver), and restart what serves it."
	default:
		o.Summary += fmt.Sprintf(", which is not valid until %s.", stamp(certificate.NotBefore))
		o.Next = "check the clock of this node, and that of the machine that issued the certificate."
	}
	return o, dial.Outcome == facts.DialUntrusted
}

// unanswered tells apart the faults that the kubelet sees alike, as timeouts and broken connections.
func unanswered(v *view, h heartbeat) (outage, bool) {
	dial, hop, behind := h.kubeletsDial(v), v.kubeletsHop(), v.surveySince(h.since)
	const checkHop = "check what serves that address: its load, its log and its backends."
	say := func(reason Reason, what, next string) outage {
		return outage{reason, Finding{Summary: what + behind.clause() + ".", Next: behind.advice(next)}}
	}
	_, throttled := h.with(facts.APIThrottled)
	// The restart of a server that hangs breaks every connection to it. That is the end of a fault, not another.
	_, lost := h.with(facts.APIConnectionLost)
	lost = lost && !h.timesOut
	_, retransmits := v.kubeletsDeadSocket(h.since)
	lostFlows := h.lostFlows(v, hop)

	switch cause := h.last().Cause; {
	case dial.Address.Addr().IsLoopback() && len(behind.answering) == 0 && len(behind.failing) > 0 && isUnreachable(behind.failing):
		o := unreachable(v, behind.failing[0], h.since)
		o.Summary = fmt.Sprintf("the kubelet's requests stop at its proxy %s%s.%s", v.APIPath.Server, behind.clause(), routeSentence(behind.failing[0].Route))
		return o, true
	case throttled, dial.Outcome == facts.DialThrottled:
		return say(APIServerThrottling, "the kubelet's requests are throttled: "+hop+" answers 429 Too Many Requests", throttlingAdvice), dial.Outcome == facts.DialThrottled
	case dial.Outcome == facts.DialStalled, dial.Outcome == facts.DialDropped && h.timesOut:
		return say(APIServerSlow, "the kubelet's requests time out: "+hop+" takes connections but does not answer", checkHop), true
	case dial.Outcome == facts.DialNoEtcd:
		return say(APIServerSlow, "the kubelet's requests fail: "+hop+" answers that the apiserver's check of etcd fails", etcdAdvice), true
	case dial.Outcome == facts.DialFailing:
		return say(APIServerSlow, "the kubelet's requests fail: "+hop+" answers with server errors", checkHop), true
	case dial.Outcome == facts.DialDropped:
		return say(APIServerConnectionLost, "the kubelet's connections break: "+hop+" takes connections and closes them unanswered", checkHop), true
	case lostFlows != "":
		o := say(APIServerConnectTimeout, lostFlows, partialPathAdvice)
		o.Summary += routeSentence(dial.Route)
		return o, true
	case dial.Outcome == facts.DialConnected && (retransmits || lost):
		return outage{APIServerConnectionLost, Finding{
			Summary: "new connections to " + hop + " work, but the kubelet's own is dead.",
			Next:    deadConnectionAdvice(v),
		}}, retransmits
	case lost:
		return say(APIServerConnectionLost, "the kubelet loses its connections to "+hop, checkHop), false
	case cause == facts.APIRefused:
		return say(reasonOf(cause), "the kubelet's connects to "+hop+" are refused", partialPathAdvice), false
	case cause == facts.APINoRoute:
		return say(reasonOf(cause), "the kubelet finds no route to "+hop, partialPathAdvice), false
	default:
		return say(APIServerSlow, "the kubelet's requests to "+hop+" time out or fail", "check the apiservers' load, etcd's latency and any admission webhook."), false
	}
}

// lostFlows gives the evidence, if there is any, that the path drops some flows whole. The kubelet's open connection
// is then dead for that reason, though it has yet to make a connect and a dial finds a flow that works.
func (h heartbeat) lostFlows(v *view, hop string) string {
	hosts := slices.DeleteFunc(slices.Clone(v.APIPath.Connects), func(c facts.Connect) bool {
		return c.Isolated || !hasAddress(v.APIPath.Dials, c.Destination)
	})
	own := hangingOf(slices.DeleteFunc(slices.Clone(hosts), func(c facts.Connect) bool {
		return !v.isKubelets(c.Process, c.Destination) || c.Last.Before(h.since)
	}))
	// One short break is no such evidence: a load balancer that has just taken over a floating IP does forget every flow.
	all := hangingOf(slices.DeleteFunc(hosts, v.wasPathDead))
	tried, lost := v.sampledSince(h.since.Add(-connectsQuiet))
	const losesSome = "the kubelet's connection is dead because the path loses some flows: "
	switch {
	case len(own.failed) > 0:
		return fmt.Sprintf("%d of the kubelet's %d connects to %s hung", len(own.failed), own.total, hop)
	case all.isHarmful(h.since):
		return fmt.Sprintf(losesSome+"%d of this node's %d connects to %s hung", len(all.failed), all.total, hop)
	case lost > 0:
		return fmt.Sprintf(losesSome+"%d of %d fresh connects to %s had no answer", lost, tried, hop)
	}
	return ""
}

const (
	etcdAdvice        = "check etcd's health and latency (etcdctl endpoint health --cluster), and the apiservers' route to it."
	partialPathAdvice = "look for a path that loses some flows: ECMP or bonded links, a dead backend of the load balancer, a firewall, or a full conntrack table."
	throttlingAdvice  = "find the client that floods the apiservers (the metric apiserver_flowcontrol_rejected_requests_total), and check any rate limit on a proxy in front of them."
)

func deadConnectionAdvice(v *view) string {
	if minor := v.Node.ServerMinor; minor != 0 && minor < 20 {
		return "restart the kubelet, which leaves its pods running: before 1.19.5 it can keep a dead connection for good."
	}
	return "the kubelet should reconnect within 45 s; if not, restart it, which leaves its pods running. Then look for a load balancer or NAT that forgot the flow."
}
