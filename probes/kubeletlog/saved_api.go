package kubeletlog

import (
	"regexp"
	"strings"

	"github.com/nodesleuth/nodesleuth/probes/facts"
)

var (
	// The path tells the apiserver from a registry, a cloud or a probed pod.
	apiRequest = regexp.MustCompile(`(Get|Put|Post|Patch|Delete) +"?(https?://[^/\s]+/(?:api/v1/(?:watch/)?(?:nodes|pods|services|namespaces|persistentvolumes|events)|` +
		`apis/(?:coordination|storage|node|certificates|authentication|authorization|resource|events)\.k8s\.io/)[^\s"]*)"? ?: (?s:(.*))`)
	anyRefusal = regexp.MustCompile(`(?:[a-z][\w.]*(?: "[^"]+")? is forbidden: )?User "[^"]*" cannot |[a-z][\w.]* "[^"]+" is forbidden: node "`)
	// Before 1.12 a refusal names no API group, and before 1.11 the graph has other words.
	oldNoRelationship = regexp.MustCompile(`(?:namespace "([^"]+)")?: (?:no relationship found between|no path found to object)`)
	// ofAPIClient are the messages whose error can only be the apiserver's, even where it has no URL.
	ofAPIClient = regexp.MustCompile(`(?i)(?:with|from|to|contact) api ?server|node status|\blease\b|failed to (?:list|watch) \*|status for pod|(?:write|rejected) event|csinode|` +
		`certificate signing request|mirror pod|(?:fetch|update) token|watch stream|webhook authorizer request|getting node`)
	trailer = regexp.MustCompile(`(?:'? ?\((?:may retry after sleeping|will not retry!)\)|; skipping pod|" \w+=.*|["'\]\s]+)$`)
)

// classifyLoosely finds the error of a request anywhere in text. If sure, the message is known to be about the apiserver.
func classifyLoosely(s *facts.Signal, text string, sure bool) {
	if containsAny(text, "rpc error", "calling webhook", "mount failed") && !strings.Contains(text, "etcdserver: ") {
		return // A driver's, a network plugin's or a webhook's own request.
	}
	if containsAny(text, "has been compacted", "too old resource version", "very short watch", "GOAWAY", "EOF during watch", "context canceled", "INTERNAL_ERROR") {
		s.Cause = facts.OtherCause // These end watches in every healthy cluster.
		return
	}
	if strings.Contains(text, "://") {
		if m := apiRequest.FindStringSubmatch(text); m != nil {
			s.Error = trailer.ReplaceAllString(m[0], "")
			classifyAPIError(s, m[1]+" "+m[2]+": "+m[3])
			return
		}
	}
	if containsAny(text, `" cannot `, " is forbidden: node ") {
		if at := anyRefusal.FindStringIndex(text); at != nil {
			s.Error = text[at[0]:]
			classifyAPIError(s, s.Error)
			if m := oldNoRelationship.FindStringSubmatch(s.Error); m != nil && s.Cause == facts.Forbidden {
				resource, _, _ := strings.Cut(s.Error, " ")
				s.Cause, s.Object = facts.NoRelationship, facts.Object{Resource: facts.Resource(resource), Namespace: m[1], Name: between(s.Error, `"`, `"`)}
			}
			return
		}
	}
	if !sure && !(mayBeStatus(text) && ofAPIClient.MatchString(text)) {
		return
	}
	for rest, more := trailer.ReplaceAllString(text, ""), true; more && s.Cause == facts.OtherCause; _, rest, more = strings.Cut(rest, ": ") {
		s.Cause = causeOf(statusWordings, strings.TrimPrefix(strings.TrimLeft(rest, `'"`), "err="))
	}
	switch {
	case s.Cause != facts.OtherCause:
	case strings.Contains(text, "the server does not allow access"):
		s.Cause = facts.Forbidden
	case strings.Contains(text, "no relationship found between"):
		s.Cause = facts.NoRelationship
	case strings.Contains(text, "desc = etcdserver: "):
		s.Cause = facts.APIFailing
	default:
		s.Cause = causeOf(transportWordings, text)
	}
}

func mayBeStatus(text string) bool {
	return containsAny(text, "nauthorized", "the server ", "etcdserver", "oo many requests", "imeout", "deadline", " tcp", "x509", "http2", "no relationship")
}

func looseRequest(_ record, text string) (Reading, bool) {
	s := facts.Signal{Kind: facts.RequestFailed, Error: text}
	switch {
	case containsAny(text, "CNI", "cni", "etworkPlugin", "sandbox", "pod network", "ing network", " to network ", " from network "):
	case strings.Contains(text, "returned 429"):
		s.Cause = facts.APIThrottled
	case strings.Contains(text, "client certificate") && containsAny(text, "is expired", "has expired"):
		s.Kind, s.Cause = facts.CertificateFailed, facts.Unauthorized
	default:
		classifyLoosely(&s, text, false)
	}
	return Reading{Signal: s}, s.Cause != facts.OtherCause
}
