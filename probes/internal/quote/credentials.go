package quote

import (
	"slices"
	"strings"

	"github.com/nodesleuth/nodesleuth/probes/lazyregexp"
)

const redacted = "REDACTED"

const (
	// A log line may quote a command line that has quotes of its own, and so escape them.
	quotedValue = `(?:\\*"[^"]*"|'[^']*')[^\s,]*`
	// CIFS doubles a comma in a password.
	anyValue  = `(?:` + quotedValue + `|(?:,,|[^\s,])+)`
	password  = `pass(?:word\d?|wd|phrase)`
	sensitive = `(?:secret|` + password + `|pass|pwd|token|key|sig|signature|credential)`
)

// A credentialForm is one way in which mount helpers, drivers and the kubelet write a credential.
type credentialForm struct {
	// pattern is tried only where one of the markers, which are in lower case, begins. To search with it would be a hundred times slower.
	markers []string
	// pattern has the credential as its one group.
	pattern *lazyregexp.Regexp
}

func form(pattern string, markers ...string) credentialForm {
	return credentialForm{markers, lazyregexp.New(`^` + pattern)}
}

var credentialForms = []credentialForm{
	// An option, a URL's parameter, or a Go map or struct. After ": " there is mostly prose, as in "failed to fetch token: ...".
	form(`(?i)`+sensitive+`(?:=| = |:)(`+anyValue+`)`, "secret", "pass", "pwd", "token", "key", "sig", "credential"),
	form(`(?i)`+password+`(?:: | -v )(`+anyValue+`)`, "pass"),                           // YAML, and iscsiadm.
	form(`(?i)`+sensitive+`\\*": ?(`+quotedValue+`)`, "secret", "pass", "token", "key"), // JSON.
	form(`(?i)--[\w-]*`+sensitive+` (`+quotedValue+`|[^\s-]\S*)`, "--"),
	form(`user(?:name)?=[^\s,%]*%(`+anyValue+`)`, "user"), // CIFS.
	// A port and a path, as of an image with a digest, are no password.
	form(`//[^/\s:@]*:(\d+|\d*[^\d/\s"][^\s"]*)@`, "//"),
	form(`(?i)(?:bearer|authorization: basic) ([\w.~+/=-]{16,})`, "bearer ", "authorization: "),
	// The kubelet logs the whole spec of a container that cannot start.
	form(`,Value:(.+?),ValueFrom:`, ",value:"),

	// These are known by their shape: a JSON web token, a Ceph key, a PEM block.
	form(`(eyJ[\w-]{8,}\.[\w.-]+)`, "eyj"),
	form(`(AQ[A-Za-z0-9+/]{36}==)`, "aq"),
	form(`PRIVATE KEY-----([^-]{16,})`, "private key-----"),
}

type span struct{ start, end int }

// redact takes text whose only white space is single spaces.
func redact(text string) string {
	spans := credentialsIn(text)
	if len(spans) == 0 {
		return text
	}
	slices.SortFunc(spans, func(a, b span) int { return a.start - b.start })
	var out strings.Builder
	done := 0
	for i, s := range spans {
		if i == 0 || s.start > done {
			out.WriteString(text[done:s.start] + redacted)
		}
		done = max(done, s.end)
	}
	return out.String() + text[done:]
}

// maxCredential bounds each try of a pattern, so that a text made of markers does not take quadratic time.
// A credential that fills it is taken to run to the end of the text.
const maxCredential = 4096

func credentialsIn(text string) (spans []span) {
	lower := lowerASCII(text)
	for _, form := range credentialForms {
		for _, marker := range form.markers {
			for at := 0; ; {
				i := strings.Index(lower[at:], marker)
				if i < 0 {
					break
				}
				at += i
				limit := min(len(text), at+maxCredential)
				m := form.pattern.FindStringSubmatchIndex(text[at:limit])
				if m == nil {
					at++
					continue
				}
				found := span{at + m[2], at + m[3]}
				if found.end == limit {
					found.end = len(text)
				}
				spans, at = append(spans, found), found.end
			}
		}
	}
	return spans
}

// lowerASCII keeps every byte in its place, which strings.ToLower does not.
func lowerASCII(text string) string {
	lower := []byte(text)
	for i, c := range lower {
		if 'A' <= c && c <= 'Z' {
			lower[i] = c - 'A' + 'a'
		}
	}
	return string(lower)
}
