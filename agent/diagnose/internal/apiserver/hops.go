package apiserver

import (
	"fmt"
	"net/netip"
	"slices"
	"time"

	"github.com/nodesleuth/nodesleuth/agent/diagnose/internal/rule"
	"github.com/nodesleuth/nodesleuth/probes/facts"
)

// isKubelets reports whether a socket may be the kubelet's. Its owner is not always known.
func isKubelets(v *rule.View, owner facts.Process, destination netip.AddrPort) bool {
	return hasAddress(v.APIPath.Dials, destination) && (owner.PID == v.APIPath.KubeletPID || owner.PID == 0 || v.APIPath.KubeletPID == 0)
}

func hasAddress(dials []facts.Dial, address netip.AddrPort) bool {
	return slices.ContainsFunc(dials, func(d facts.Dial) bool { return d.Address == address })
}

func lastDial(v *rule.View, address netip.AddrPort) facts.Dial {
	for _, dial := range slices.Concat(v.APIPath.Dials, v.APIPath.Others) {
		if dial.Address == address {
			return dial
		}
	}
	return facts.Dial{}
}

// sampledSince sums up the agent's samples of the kubelet's address. One in which all was lost shows a break, and is left out.
func sampledSince(v *rule.View, since time.Time) (tried, lost int) {
	for _, sample := range v.APIPath.Samples {
		if !sample.At.Before(since) && sample.Lost < sample.Tried && hasAddress(v.APIPath.Dials, sample.Address) {
			tried, lost = tried+sample.Tried, lost+sample.Lost
		}
	}
	return tried, lost
}

// roleOf says what is at an address, as far as the Service shows.
func roleOf(v *rule.View, address netip.AddrPort) string {
	switch {
	case address == v.APIServers.Service:
		return "the Service IP"
	case slices.Contains(v.APIServers.Endpoints, address):
		return "the apiserver at"
	case address.Addr().IsLoopback():
		return "the proxy or apiserver on this node at"
	case len(v.APIServers.Endpoints) > 0:
		return "the load balancer at"
	default:
		return "the apiserver address"
	}
}

// kubeletsHop gives "the load balancer at api.example:6443 (192.0.2.1:6443)".
func kubeletsHop(v *rule.View) string {
	path := v.APIPath
	if len(path.Dials) == 0 {
		return "the apiserver address " + path.Server
	}
	hop := roleOf(v, path.Dials[0].Address) + " " + path.Server
	if resolved := rule.List(addressesOf(path.Dials)); resolved != path.Server {
		hop += " (" + resolved + ")"
	}
	return hop
}

func addressesOf(dials []facts.Dial) []string {
	addresses := make([]string, len(dials))
	for i, dial := range dials {
		addresses[i] = dial.Address.String()
	}
	return addresses
}

// directDials is how the other apiservers answered when the agent dialled each of them. It leaves out those that have left
// the Service, and those that this node has never reached.
type directDials struct {
	answering, failing []facts.Dial
	// partial says that some were left out. other says that the kubelet's own address is an apiserver too.
	partial, other bool
}

func directDialsSince(v *rule.View, since time.Time) directDials {
	var s directDials
	for _, endpoint := range v.APIServers.Endpoints {
		switch dial := lastDial(v, endpoint); {
		case hasAddress(v.APIPath.Dials, endpoint):
			s.other = true
		case !dial.Reached || dial.At.Before(since.Add(-leadTime)):
			s.partial = true
		case dial.Outcome == facts.DialConnected, dial.Outcome == facts.DialUntrusted:
			s.answering = append(s.answering, dial)
		default:
			s.failing = append(s.failing, dial)
		}
	}
	// If the list of endpoints may be stale, a failing one may simply have left the Service.
	if !v.Health[facts.APIServerAddressesProbe].Working && len(s.answering) > 0 && len(s.failing) > 0 {
		return directDials{}
	}
	return s
}

// clause gives ", and all 3 apiservers answer directly", or nothing if none was tried.
func (s directDials) clause() string {
	total := len(s.answering) + len(s.failing)
	noun := rule.Plural(total, "apiserver", "apiservers")
	if s.other {
		noun = "other " + noun
	}
	if s.partial {
		noun += " known to this node"
	}
	switch failing := len(s.failing); {
	case total == 0:
		return ""
	case s.lacksEtcd():
		clause := fmt.Sprintf(", and etcd fails at %d of %d %s (%s)", failing, total, noun, rule.List(addressesOf(s.failing)))
		if failing < total {
			clause += " while " + rule.Plural(total-failing, "the other answers", "the others answer") + " directly"
		}
		return clause
	case total == 1:
		return fmt.Sprintf(", and the %s %s directly", noun, rule.Plural(failing, "does not answer", "answers"))
	case failing == 0:
		return fmt.Sprintf(", and all %d %s answer directly", total, noun)
	case failing == total:
		return fmt.Sprintf(", and none of the %d %s answers directly", total, noun)
	default:
		verb := rule.Plural(failing, "does", "do") + " not answer"
		if isUnreachable(s.failing) {
			verb = rule.Plural(failing, "is", "are") + " unreachable from"
		}
		return fmt.Sprintf(", and %d of %d %s (%s) %s this node", failing, total, noun, rule.List(addressesOf(s.failing)), verb)
	}
}

func (s directDials) lacksEtcd() bool {
	return len(s.failing) > 0 && !slices.ContainsFunc(s.failing, func(d facts.Dial) bool { return d.Outcome != facts.DialNoEtcd })
}

func isUnreachable(dials []facts.Dial) bool {
	return !slices.ContainsFunc(dials, func(d facts.Dial) bool { return d.Outcome.Connects() })
}

// connectAdvice is like advice, for a connect that fails. Trouble with etcd cannot cause that while some apiserver works.
func (s directDials) connectAdvice(usual string) string {
	if s.lacksEtcd() && len(s.answering) > 0 {
		return usual
	}
	return s.advice(usual)
}

// advice gives the next step: the usual one, unless the fault lies beyond the first hop.
func (s directDials) advice(usual string) string {
	switch {
	case len(s.failing) == 0:
		return usual
	case s.lacksEtcd():
		return etcdAdvice
	case len(s.answering) > 0:
		return fmt.Sprintf("check %s, and the route and firewalls from this node to there.", rule.List(addressesOf(s.failing)))
	default:
		return "see whether other nodes say the same (kubectl sleuth nodes): if so, check the control plane, and if not, this node's network."
	}
}

func routeSentence(route facts.Route) string {
	if route.Interface == "" {
		return ""
	}
	gateway := "with no gateway"
	if route.Gateway.IsValid() {
		gateway = "through the gateway " + route.Gateway.String()
	}
	return fmt.Sprintf("The route is from %s on %s, %s.", route.Source, route.Interface, gateway)
}

func nameProcess(process facts.Process) string {
	if process.Name == "" {
		return "a process"
	}
	return fmt.Sprintf("%q (pid %d)", process.Name, process.PID)
}

// apiPath is the kubelet's first hop, and the apiservers behind it.
type apiPath struct {
	hop    string
	behind directDials
	// route is the kernel's, to the address that was dialled.
	route   facts.Route
	address netip.Addr
	// fate is that of the kubelet's packets or, if none was seen, of the agent's.
	fate Fate
}

func pathOf(v *rule.View, dial facts.Dial, since time.Time) apiPath {
	return apiPath{
		hop: kubeletsHop(v), behind: directDialsSince(v, since), route: dial.Route, address: dial.Address.Addr(),
		fate: kubeletsFate(v, since).or(agentsFate(v, dial.Address, since)),
	}
}

// requestsFail describes an outage in which the hop takes connections.
func (p apiPath) requestsFail(reason rule.Reason, what, next string) outage {
	return outage{reason, rule.Finding{Summary: what + p.behind.clause() + ".", Brief: p.behind.brief(what), Next: p.behind.advice(next)}}
}

// connectsFail describes an outage in which the hop takes no connections. command is the command in next.
func (p apiPath) connectsFail(reason rule.Reason, what, next, command string) outage {
	o := outage{reason, rule.Finding{Summary: what + p.behind.clause() + ".", Brief: p.behind.brief(what), Next: p.behind.connectAdvice(next)}}
	o.Elaborate(routeSentence(p.route))
	if o.Next == next {
		o.Command = command
	}
	return o
}

const (
	checkHop          = "check what serves that address: its load, its log and its backends."
	etcdAdvice        = "check etcd's health and latency (etcdctl endpoint health --cluster), and the apiservers' route to it."
	partialPathAdvice = "look for what loses some flows: ECMP or bonded links, a dead backend, a firewall or a full conntrack table."
)

// brief keeps the apiservers that do not answer in the cause, since that is where the fault is.
func (s directDials) brief(what string) rule.Brief {
	switch {
	case s.lacksEtcd():
		return rule.Brief{Cause: what + ".", Verdict: "The check of etcd fails at " + rule.List(addressesOf(s.failing)) + "."}
	case len(s.failing) > 0:
		return rule.Brief{Cause: what + s.clause() + "."}
	case len(s.answering) > 0:
		return rule.Brief{Cause: what + ".", Verdict: "The apiservers answer directly."}
	default:
		return rule.Brief{Cause: what + "."}
	}
}
