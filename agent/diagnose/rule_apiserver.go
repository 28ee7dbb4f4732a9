package diagnose

import (
	"fmt"
	"slices"
	"time"

	"github.com/nodesleuth/nodesleuth/probes/facts"
)

// leadTime is how long before the first failed dial a sign of trouble still belongs to the same outage.
const leadTime = 15 * time.Second

func apiServerConnectTimeout(v *view) []Finding {
	path := v.APIPath
	// The kubelet falls back on any address of its server that answers.
	if len(path.Dials) == 0 || slices.ContainsFunc(path.Dials, func(d facts.Dial) bool { return d.Outcome == facts.DialConnected }) {
		return nil
	}
	var dialsFailed time.Time
	var addresses []string
	for _, dial := range path.Dials {
		dialsFailed = latest(dialsFailed, dial.Since)
		addresses = append(addresses, dial.Address.String())
	}
	target := path.Server
	if resolved := list(addresses); resolved != target {
		target += " (" + resolved + ")"
	}

	// A failed dial alone could be a firewall that singles out the agent.
	began, evidence := unansweredTraffic(v, latest(dialsFailed.Add(-leadTime), path.Recovered))
	// A rejection is no timeout, but neither does it end one.
	rejected := slices.ContainsFunc(path.Dials, func(d facts.Dial) bool { return d.Outcome == facts.DialRejected })
	finding := Finding{
		Subject:   path.Server,
		Since:     dialsFailed,
		Tentative: evidence == "" || rejected,
		Summary:   fmt.Sprintf("packets to the kubelet's apiserver address %s get no answer, and fresh connects time out.", target),
		Evidence:  evidence,
		Next: fmt.Sprintf("check the load balancer or floating IP at that address, then the route and firewalls from this node (ip route get %s).",
			path.Dials[0].Address.Addr()),
	}
	if evidence != "" && began.Before(dialsFailed) {
		finding.Since = began
	}

	for _, pod := range v.waiting {
		arrivedInOutage := !finding.Tentative && !pod.since.Before(finding.Since)
		if arrivedInOutage || slices.ContainsFunc(pod.series, func(s facts.Series) bool { return isFromAPI(s) && v.isLive(s) }) {
			finding.Pods = append(finding.Pods, AffectedPod{
				PodRef:  pod.PodRef,
				Summary: fmt.Sprintf("this pod waits because its node's kubelet gets no answer from the apiserver at %s.", target),
			})
		}
	}
	if len(finding.Pods) > 0 {
		finding.Summary += fmt.Sprintf(" That holds up %s.", namePods(finding.Pods))
	}
	finding.Summary += " The node will go NotReady if this lasts, though its pods keep running."
	return []Finding{finding}
}

// isFromAPI reports whether the error is what an apiserver that does not answer would cause.
func isFromAPI(series facts.Series) bool {
	return series.Cause.FailsAnyRequest() || series.Cause == facts.CacheNotSynced
}

// unansweredTraffic returns the best sign, from after onwards, that real traffic suffers: the kubelet's own if there is one.
func unansweredTraffic(v *view, after time.Time) (began time.Time, evidence string) {
	sockets := slices.DeleteFunc(slices.Clone(v.APIPath.Sockets), func(s facts.Socket) bool {
		return s.Last.Before(after) || s.Retransmits == 0
	})
	if len(sockets) > 0 {
		socket := sockets[max(0, slices.IndexFunc(sockets, func(s facts.Socket) bool { return s.Process.Name == "kubelet" }))]
		who := "a process"
		if socket.Process.Name != "" {
			who = fmt.Sprintf("%q (pid %d)", socket.Process.Name, socket.Process.PID)
		}
		what := "has retransmitted on its connection"
		if socket.Trouble != facts.Retransmitting {
			what = "has had no answer to a connect"
		}
		return latest(socket.First, after), fmt.Sprintf("%s %s from %s.", who, what, socket.Source.Addr())
	}
	for _, series := range v.Log.Series {
		if series.Cause.FailsAnyRequest() && !series.Time.Before(after) {
			return latest(series.First, after), series.Error
		}
	}
	return time.Time{}, ""
}
