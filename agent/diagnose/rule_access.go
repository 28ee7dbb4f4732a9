package diagnose

import (
	"fmt"
	"slices"
	"strings"

	"github.com/nodesleuth/nodesleuth/probes/facts"
)

func unauthorized(v *view, _ heartbeat, series facts.Series) (outage, bool) {
	o := outage{reason: KubeletUnauthorized}
	certificate := v.Access.Certificate
	expired := certificate.Path != "" && v.now.After(certificate.NotAfter)
	switch {
	case expired:
		o.Summary = fmt.Sprintf("the apiserver rejects the kubelet, because its client certificate %s expired at %s.", certificate.Path, stamp(certificate.NotAfter))
		o.Next = "give the kubelet a new certificate or bootstrap token, and restart it. Then see why it was not renewed (kubectl get csr)."
	case series.User == facts.Anonymous:
		o.Summary = "the apiserver takes the kubelet for system:anonymous: its requests arrive without credentials."
		o.Next = "check that the kubelet's kubeconfig has credentials, and that no proxy in front of the apiservers ends TLS."
	default:
		o.Summary = "the kubelet has no credentials that the apiserver accepts."
		o.Next = "check the certificate, token or credential plugin in the kubelet's kubeconfig against what the apiservers trust, and this node's clock."
	}
	return o, expired
}

func forbidden(v *view, _ heartbeat, series facts.Series) (outage, bool) {
	o := outage{reason: KubeletForbidden}
	certificate, want := v.Access.Certificate, facts.NodeUser(v.Node.Name)
	if series.User == want {
		o.Owner = OwnerControlPlane
		o.Summary = "the apiserver knows the kubelet, but forbids its heartbeat."
		o.Next = "check that the credentials are in the group system:nodes, that the apiservers' authorization modes include Node, and that the kubelet's node name has not changed."
		return o, false
	}
	o.Summary = fmt.Sprintf("the apiserver forbids the kubelet's requests, because its credentials are those of %q and this node needs %q.", series.User, want)
	o.Next = "issue credentials for this node's name, or correct the hostname, --hostname-override or the cloud's mapping of roles; then restart the kubelet."
	return o, certificate.Path != "" && certificate.User != want
}

// minRefusals are more than the restart of an apiserver or two gives.
const minRefusals = 3

// someRefused makes a rule for requests that are refused while the heartbeat gets through.
// It earns the condition only where a pod waits for one.
func someRefused(cause facts.Cause, what, next string) func(*view) []Finding {
	return func(v *view) []Finding {
		// What an outage caused counts only if it goes on.
		after := v.lastOutage().Add(comeback)
		isRefused := func(s facts.Series) bool {
			// Where the kubelet shares its process, as in k3s, other components' refusals are in its log.
			return s.Cause == cause && v.isLive(s) && s.Time.After(after) && (cause != facts.Forbidden || strings.HasPrefix(s.User, facts.NodeUser("")))
		}
		f := Finding{Subject: "pods", Owner: OwnerControlPlane, Tentative: true, Next: next}
		count := func(s facts.Series) {
			first := latest(s.First, after)
			if sure := s.Time.Sub(first) >= outageDelay && s.Count >= minRefusals; f.Evidence == "" || (sure && f.Tentative) {
				f.Since, f.Evidence, f.Tentative = first, s.Error, !sure
			}
		}
		for _, pod := range v.waiting {
			if i := slices.IndexFunc(pod.series, func(s facts.Series) bool { return isRefused(s) && pod.stillNeeds(s) }); i >= 0 {
				count(pod.series[i])
				f.Pods = append(f.Pods, AffectedPod{PodRef: pod.PodRef, Summary: "this pod waits because " + what + ".", Evidence: pod.series[i].Error})
			}
		}
		if len(f.Pods) > 0 {
			f.Summary = fmt.Sprintf("%s cannot start because %s. Storage is not at fault.", namePods(f.Pods), what)
			return []Finding{f}
		}
		for _, series := range v.Log.Series {
			// A watch on a Secret or ConfigMap is a pod's doing.
			if series.Kind == facts.ReflectorFailed && series.Object == (facts.Object{}) && isRefused(series) {
				count(series)
			}
		}
		if f.Evidence == "" {
			return nil
		}
		f.Subject, f.EventsOnly, f.Summary = "watches", true, what+". No pod is known to wait for that."
		return []Finding{f}
	}
}

// stillNeeds reports whether the pod lacks what a failed request was for.
func (p *waitingPod) stillNeeds(failure facts.Series) bool {
	if failure.Kind == facts.ReflectorFailed {
		return p.isHeldBy(failure) && !cannotExist(failure.Object)
	}
	return p.lacks(failure.Volume) && !p.isSuperseded(failure, failure.Volume)
}
