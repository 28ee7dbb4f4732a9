package apiserver

import (
	"cmp"
	"fmt"
	"strings"
	"time"

	"github.com/nodesleuth/nodesleuth/agent/diagnose/internal/rule"
	"github.com/nodesleuth/nodesleuth/probes/facts"
)

const (
	pathMTU rule.Reason = "APIServerPathMTU"
	// Once large packets pass again, the kubelet's connection may take resumeDelay to resend what it lost, or to be replaced.
	resumeDelay = time.Minute
)

var apiServerPathMTU = rule.Entry{
	Reason:    pathMTU,
	Condition: rule.APIServerProblem,
	Owner:     rule.OwnerNetwork,
	Stages:    rule.Starting, NodeWide: true, Independent: true, CutsOffKubelet: true,
	Hides: rule.Symptoms{At: rule.VolumeStages},
	Meaning: "Connects and small packets reach the kubelet's apiserver address, but large packets to it or from it are lost, and no router says so. " +
		"The agent measures the sizes once the kubelet's connection stalls or its heartbeat fails. The condition comes when the heartbeat has stopped. " +
		"A limit on the way back may be missed if it is above 1,500 bytes, or if the server has a short TLS handshake and rejects anonymous requests with 401.",
	ClearedBy: clearedByLease,
	Steps: []rule.Step{
		{ID: "find-hop", Text: "Find the tunnel, VPN or link with the smaller MTU", Command: "tracepath -n ADDRESS"},
		{ID: "allow-icmp", Text: "Let ICMP `fragmentation needed` and `packet too big` through each firewall, so that TCP can adapt."},
		{ID: "lower-mtu", Text: "Or lower the interface's MTU to the size that passes, or clamp TCP's MSS on the way."},
		rebootNode,
		forceDeletePods,
	},
	Needs: dialNeeds,
	Rule:  cutOff(pathMTU),
}

// sizeLimitSince returns a limit of one of the kubelet's addresses that was measured after that time. It may just have been lifted.
func sizeLimitSince(v *rule.View, since time.Time) (facts.SizeLimit, bool) {
	for _, limit := range v.APIPath.SizeLimits {
		if !limit.At.Before(since) && hasAddress(v.APIPath.Dials, limit.Address) && (limit.Lifted.IsZero() || v.Now.Sub(limit.Lifted) < resumeDelay) {
			return limit, true
		}
	}
	return facts.SizeLimit{}, false
}

// DescribeSizeLimit gives a sentence about the sizes, and what completes "Next: ..." with the command in it.
func DescribeSizeLimit(limit facts.SizeLimit) (sizes, next, command string) {
	var parts []string
	for i, passes := range []int{limit.Out, limit.In} {
		if passes > 0 {
			parts = append(parts, fmt.Sprintf("%s it, packets of %d bytes pass and those of %d are lost", []string{"to", "from"}[i], passes, passes+1))
		}
	}
	command = "tracepath -n " + limit.Address.Addr().String()
	return fmt.Sprintf("%s. The MTU of %s is %d.", strings.Join(parts, "; "), limit.Route.Interface, limit.Route.MTU),
		fmt.Sprintf("find the hop with the smaller MTU (%s), and let its ICMP errors through, or lower the MTU of %s.", command, limit.Route.Interface), command
}

// largePacketsAreLost is tentative for a limit that has been lifted, which only keeps its aftermath from being given another reason.
func largePacketsAreLost(p apiPath, limit facts.SizeLimit) outage {
	sizes, next, command := DescribeSizeLimit(limit)
	smallest := min(cmp.Or(limit.Out, limit.In), cmp.Or(limit.In, limit.Out))
	return outage{pathMTU, rule.Finding{
		Summary: "the kubelet's connections to " + p.hop + " stall, though connects work: " + sizes, Next: next, Command: command,
		Brief:     rule.Brief{Cause: fmt.Sprintf("packets of over %d bytes are lost between this node and %s, so the kubelet's connections stall.", smallest, p.hop)},
		Tentative: !limit.Lifted.IsZero(),
	}}
}
