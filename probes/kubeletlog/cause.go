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
	sourceMissing  = regexp.MustCompile(`^\[?(?:(?:secrets?|configmaps?) "[^"]*" not found|(?:configmap )?references non-existent )`)
)

var (
	notRegistered = regexp.MustCompile(`^kubernetes\.io/csi: [^"]*?driver name \S+ not found in the list of registered CSI drivers`)
	grpcStatus    = regexp.MustCompile(`rpc error: code = (\w+) desc = (.*)`)
	socketDead    = regexp.MustCompile(`[Ee]rror while dialing:? dial unix `)
)

// classifyCSI goes by the first gRPC status in an error: a driver can quote others after its own.
func classifyCSI(text string) facts.Cause {
	m := grpcStatus.FindStringSubmatch(text)
	switch {
	case m == nil && notRegistered.MatchString(text):
		return facts.DriverNotRegistered
	case m == nil:
		return facts.OtherCause
	case m[1] == "Unavailable" && socketDead.MatchString(m[2]):
		return facts.DriverSocketDead
	case m[1] == "DeadlineExceeded":
		return facts.CallTimedOut
	case m[1] == "Aborted": // The code that the CSI specification gives to "operation pending for volume".
		return facts.CallStillRunning
	default:
		return facts.OtherCause
	}
}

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
	case sourceMissing.MatchString(s.Error):
		return facts.SourceMissing, facts.Object{}
	case !strings.Contains(s.Driver, "/"), s.Driver == "kubernetes.io/csi":
		return classifyCSI(s.Error), facts.Object{}
	default:
		return facts.OtherCause, facts.Object{}
	}
}
