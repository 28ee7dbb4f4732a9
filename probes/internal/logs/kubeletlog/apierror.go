package kubeletlog

import (
	"regexp"

	"github.com/nodesleuth/nodesleuth/probes/facts"
	"github.com/nodesleuth/nodesleuth/probes/quote"
)

type wording struct {
	cause   facts.Cause
	pattern *regexp.Regexp
}

var (
	// The error of an unanswered request starts with its URL, which has no spaces. The first wording that matches the rest counts.
	requestFailed = regexp.MustCompile(`^(?:(?:Get|Put|Post|Patch|Delete) "?https?://\S+` +
		`|an error on the server \("unable to decode an event from the watch stream|unexpected error when reading response body[^:]*): `)
	transportWordings = []wording{
		{facts.APIUnresolved, regexp.MustCompile(`dial tcp\S* lookup `)},
		{facts.APIUntrusted, regexp.MustCompile(`x509: `)},
		{facts.Unauthorized, regexp.MustCompile(`^getting credentials: |remote error: tls: (?:bad|expired|unknown) certificate|tls: certificate required`)},
		{facts.APIRefused, regexp.MustCompile(`connection refused`)},
		{facts.APINoRoute, regexp.MustCompile(`no route to host|network is unreachable|host is down`)},
		{facts.APIUnanswered, regexp.MustCompile(`dial tcp\b.*: (?:i/o timeout|(?:connect|getsockopt): (?:connection|operation) timed out)|while waiting for connection`)},
		{facts.APIConnectionLost, regexp.MustCompile(
			`client connection (?:lost|force closed)|closed network connection|connection reset|broken pipe|connection timed out|\bEOF\b|no cached connection`)},
		{facts.APITooSlow, regexp.MustCompile(`TLS handshake timeout|Client\.Timeout|context deadline exceeded|i/o timeout`)},
	}
	statusWordings = []wording{
		{facts.Unauthorized, regexp.MustCompile(`^(?:Unauthorized$|the server has asked for the client to provide credentials)`)},
		{facts.APIThrottled, regexp.MustCompile(`^(?:the server has received too many requests|Too many requests)`)},
		{facts.APITooSlow, regexp.MustCompile(`^(?:the server was unable to return a response in the time allotted|Timeout: request did not complete` +
			`|etcdserver: request timed out|(?:client rate limiter Wait returned an error: )?(?:context deadline exceeded|rate: Wait))`)},
		{facts.APIFailing, regexp.MustCompile(`^(?:the server is currently unable to handle the request|an error on the server \(|etcdserver: |Internal error occurred: )`)},
	}

	forbidden = regexp.MustCompile(`^(?:([a-z]+)\S*(?: "([^"]+)")? is forbidden: )?User "([^"]*)" cannot `)
	// From 1.37 the reason starts with the authorizer's name.
	noRelationship = regexp.MustCompile(
		`^\w+ resource "[^"]+" in API group "[^"]*" (?:in the namespace "([^"]+)"|at the cluster scope): (?:node: )?no relationship found between node ['"]`)
	// The NodeRestriction admission plugin does not name the user, only the node in the credentials.
	otherNode = regexp.MustCompile(`^[a-z]+\S* "[^"]+" is forbidden: node "([^"]+)" (?:is not allowed to|cannot) modify node `)
)

// classifyAPIError fills in s from the error of one request to the apiserver, with nothing before it.
func classifyAPIError(s *facts.Signal, text string) {
	if m := matchStart(requestFailed, text); m != nil {
		s.Cause = causeOf(transportWordings, m[1])
	} else if m := otherNode.FindStringSubmatch(text); m != nil {
		s.Cause, s.User = facts.Forbidden, facts.NodeUser(m[1])
	} else if m := matchStart(forbidden, text); m != nil {
		s.Cause, s.User = facts.Forbidden, m[3]
		if s.User == facts.Anonymous {
			s.Cause = facts.Unauthorized
		} else if why := noRelationship.FindStringSubmatch(m[4]); why != nil {
			s.Cause, s.Object = facts.NoRelationship, facts.Object{Resource: facts.Resource(m[1]), Namespace: why[1], Name: m[2]}
		}
	} else {
		s.Cause = causeOf(statusWordings, text)
	}
	s.User = quote.Clean(s.User)
}

func causeOf(wordings []wording, text string) facts.Cause {
	for _, w := range wordings {
		if w.pattern.MatchString(text) {
			return w.cause
		}
	}
	return facts.OtherCause
}
