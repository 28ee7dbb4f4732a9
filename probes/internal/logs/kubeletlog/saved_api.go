package kubeletlog

import (
	"regexp"
	"strings"

	"github.com/nodesleuth/nodesleuth/probes/facts"
	"github.com/nodesleuth/nodesleuth/probes/substr"
)

var (
	// The path tells the apiserver from a registry, a cloud or a probed pod.
	apiRequest = regexp.MustCompile(`(Get|Put|Post|Patch|Delete) +"?(https?://[^/\s]+/(?:api/v1/(?:watch/)?(?:nodes|pods|services|namespaces|persistentvolumes|events)|` +
		`apis/(?:coordination|storage|node|certificates|authentication|authorization|resource|events)\.k8s\.io/)[^\s"]*)"? ?: (?s:(.*))`)
	// ofAPIClient matches the messages whose error can only come from the apiserver, even if it has no URL.
	ofAPIClient = regexp.MustCompile(`(?i)(?:with|from|to|contact) api ?server|node status|\bleases?\b|failed to (?:list|watch) \*|status for pod|(?:write|rejected) event|csinode|` +
		`certificate signing request|mirror pod|(?:fetch|update) token|watch stream|webhook authorizer request|getting node`)
	trailer = regexp.MustCompile(`(?:'? ?\((?:may retry after sleeping|will not retry!)\)|; skipping pod|" \w+=.*|["'\]\s]+)$`)
)

// nodeRestriction is how the apiserver refuses a kubelet whose node has another name than its credentials, for a Lease or a CSINode.
const nodeRestriction = "with the same name as the requesting node"

// classifyLoosely finds the error of a request anywhere in text. If sure, the message is known to be about the apiserver.
func classifyLoosely(s *facts.Signal, text string, sure bool) {
	if substr.ContainsAny(text, "rpc error", "calling webhook", "mount failed") && !strings.Contains(text, "etcdserver: ") {
		return // A driver's, a network plugin's or a webhook's own request.
	}
	if substr.ContainsAny(text, "has been compacted", "too old resource version", "very short watch", "GOAWAY", "EOF during watch", "context canceled", "INTERNAL_ERROR") {
		s.Cause = facts.OtherCause // These end watches in every healthy cluster.
		return
	}
	if strings.Contains(text, "://") {
		if m := apiRequest.FindStringSubmatch(text); m != nil {
			s.Error = trailer.ReplaceAllString(m[0], "")
			if classifyAPIError(s, m[1]+" "+m[2]+": "+m[3]); s.Cause == facts.OtherCause {
				s.Cause = otherTransportCause(m[3])
			}
			return
		}
	}
	if refusal, ok := refusalIn(text); ok {
		s.Error = refusal
		classifyAPIError(s, refusal)
		// Old apiservers name no API group, and the oldest have other words for the graph.
		if s.Cause == facts.Forbidden && substr.ContainsAny(refusal, ": no relationship found between", ": no path found to object") {
			resource, _, _ := strings.Cut(refusal, " ")
			s.Cause = facts.NoRelationship
			s.Object = facts.Object{Resource: facts.Resource(resource), Namespace: between(refusal, `namespace "`, `"`), Name: between(refusal, `"`, `"`)}
		}
		return
	}
	if !sure && (!mayBeStatus(text) || !ofAPIClient.MatchString(text)) {
		return
	}
	for rest, more := trailer.ReplaceAllString(text, ""), true; more && s.Cause == facts.OtherCause; _, rest, more = strings.Cut(rest, ": ") {
		s.Cause = causeOf(statusWordings, strings.TrimPrefix(strings.TrimLeft(rest, `'"`), "err="))
	}
	switch {
	case s.Cause != facts.OtherCause:
	case substr.ContainsAny(text, "the server does not allow access", nodeRestriction), isLeaseForbidden(text), sure && strings.Contains(text, `" denied the request`):
		s.Cause = facts.Forbidden
	case strings.Contains(text, "no relationship found between"):
		s.Cause = facts.NoRelationship
	case substr.ContainsAny(text, "desc = etcdserver: ", "apiserver not ready", "apiserver is shutting down"):
		s.Cause = facts.APIFailing
	default:
		if s.Cause = causeOf(transportWordings, text); s.Cause == facts.OtherCause {
			s.Cause = otherTransportCause(text)
		}
	}
}

// otherTransportCause knows the words of Windows, where no agent runs, and those of a proxy that cannot reach the apiserver.
func otherTransportCause(text string) facts.Cause {
	switch {
	case strings.Contains(text, "actively refused it"):
		return facts.APIRefused
	case strings.Contains(text, "did not properly respond after a period of time"):
		return facts.APIUnanswered
	case strings.Contains(text, "attempted to an unreachable"):
		return facts.APINoRoute
	case strings.Contains(text, "forcibly closed by the remote host"):
		return facts.APIConnectionLost
	case substr.ContainsAny(text, "Service Unavailable", "Bad Gateway", "Gateway Timeout"):
		return facts.APIFailing
	default:
		return facts.OtherCause
	}
}

// isLeaseForbidden is for a refusal by an admission plugin, which names no user.
func isLeaseForbidden(text string) bool {
	return strings.Contains(between(text, `leases.coordination.k8s.io "`, ":"), `" is forbidden`)
}

// refusalIn returns the text from `RESOURCE "NAME" is forbidden: User "USER" cannot` onwards. The first parts of that may be missing.
func refusalIn(text string) (string, bool) {
	before, after, ok := strings.Cut(text, " is forbidden: ")
	if !ok || !substr.HasAnyPrefix(after, `User "`, `node "`) {
		i := strings.Index(text, `User "`)
		return text[max(i, 0):], i >= 0 && strings.Contains(text[i:], `" cannot `)
	}
	if strings.HasSuffix(before, `"`) {
		before = before[:max(0, strings.LastIndex(before, ` "`))]
	}
	return text[strings.LastIndexAny(before, ` '"=[`)+1:], true
}

func mayBeStatus(text string) bool {
	return substr.ContainsAny(text, "nauthorized", "the server ", "etcdserver", "oo many requests", "imeout", "deadline", " tcp", "x509", "http2", "no relationship", nodeRestriction, " is forbidden")
}

func looseRequest(_ record, text string) (Reading, bool) {
	s := facts.Signal{Kind: facts.RequestFailed, Error: text}
	switch {
	case substr.ContainsAny(text, "CNI", "cni", "etworkPlugin", "sandbox", "pod network", "ing network", " to network ", " from network "):
	case strings.Contains(text, `" denied the request`) && substr.ContainsAny(text, "update lease", "ensure lease", "node lease", "updating node status", "register node"):
		s.Cause = facts.Forbidden
	case strings.Contains(text, "returned 429"):
		s.Cause = facts.APIThrottled
	case strings.Contains(text, "client certificate") && substr.ContainsAny(text, "is expired", "has expired"):
		s.Kind, s.Cause = facts.CertificateFailed, facts.Unauthorized
	default:
		classifyLoosely(&s, text, false)
	}
	return Reading{Signal: s}, s.Cause != facts.OtherCause
}
