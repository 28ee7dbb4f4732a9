package kubeletlog

import (
	"regexp"
	"strings"

	"github.com/nodesleuth/nodesleuth/probes/facts"
)

var (
	// From 1.37 the reason starts with the authorizer's name.
	noRelationship = regexp.MustCompile(
		`^([a-z]+)\S* "([^"]+)" is forbidden: User "system:node:[^"]+" cannot \w+ resource "[^"]+" in API group "[^"]*" ` +
			`(?:in the namespace "([^"]+)"|at the cluster scope): (?:node: )?no relationship found between node ['"]`)
	unanswered = regexp.MustCompile(
		`^(?:Get|Put|Post|Patch|Delete) "?https?://\S+: .*` +
			`(?:i/o timeout|connection timed out|Client\.Timeout exceeded|context deadline exceeded|client connection lost)` +
			`|^an error on the server \("unable to decode an event from the watch stream: .*(?:client connection lost|connection timed out)`)
)

// classifyAPIError takes the error of one request to the apiserver, with nothing before it.
func classifyAPIError(text string) (facts.Cause, facts.Object) {
	if m := noRelationship.FindStringSubmatch(text); m != nil {
		return facts.NoRelationship, facts.Object{Resource: facts.Resource(m[1]), Namespace: m[3], Name: m[2]}
	}
	if unanswered.MatchString(text) {
		return facts.APIUnanswered, facts.Object{}
	}
	return facts.OtherCause, facts.Object{}
}

var (
	// A projected volume reports all of its sources, as "[first, second]". Only
	// errors without a pod's own text, such as a key, may come before the token's.
	tokenError     = regexp.MustCompile(`^\[?(?:(?:failed to sync \w+ cache: [a-z ]+|\w+ "[a-z0-9.-]+" not found), )*failed to fetch token: `)
	cacheNotSynced = regexp.MustCompile(`^\[?failed to sync (?:secret|configmap) cache: `)
)

func classifyOperation(s facts.Signal) (facts.Cause, facts.Object) {
	if s.Driver == "kubernetes.io/projected" {
		if at := tokenError.FindStringIndex(s.Error); at != nil {
			return classifyAPIError(s.Error[at[1]:])
		}
	}
	switch {
	case cacheNotSynced.MatchString(s.Error):
		return facts.CacheNotSynced, facts.Object{}
	case s.Step == "MountVolume.NodeAffinity check" && strings.HasSuffix(s.Error, "o matching NodeSelectorTerms"),
		strings.HasPrefix(s.Error, "volume uses the ReadWriteOncePod access mode"):
		return facts.BadSpec, facts.Object{}
	default:
		return facts.OtherCause, facts.Object{}
	}
}
