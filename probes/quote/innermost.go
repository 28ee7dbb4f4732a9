package quote

import (
	"regexp"
	"strings"
)

var (
	// wrapper matches what the kubelet and gRPC put before a runtime's error.
	wrapper = regexp.MustCompile(`^(?:error killing pod: |\[|failed to "\w+" for "[^"]*" with \w+: "|` +
		`\(combined from similar events\): |(?:Failed to create sandbox|Failed to generate sandbox config|CreatePodSandbox|GeneratePodSandboxConfig) for pod \\?"[^"]*"(?: failed)?: |Failed (?:to )?create pod sandbox: |Error: |rpc error: code = \w+ desc = )`)
	// containerID changes at each retry, unless it is that of the holder of a name.
	containerID = regexp.MustCompile(`((?:is reserved for|in use by container) \\?"[0-9a-f]{12})[0-9a-f]{52}| \\?"[0-9a-f]{64}\\?"`)
)

// Innermost takes an error of the kubelet's about a pod, and leaves the runtime's own words. The result is not yet fit to quote.
func Innermost(text string) string {
	for prefix := wrapper.FindString(text); prefix != ""; prefix = wrapper.FindString(text) {
		if text = text[len(prefix):]; strings.HasSuffix(prefix, `"`) { // The rest is a Go string.
			text = strings.ReplaceAll(strings.TrimSuffix(strings.TrimSuffix(text, "]"), `"`), `\"`, `"`)
		}
	}
	return containerID.ReplaceAllString(text, "$1")
}
