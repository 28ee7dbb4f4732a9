package quote

import (
	"slices"
	"strings"

	"github.com/nodesleuth/nodesleuth/probes/lazyregexp"
)

const redacted = "REDACTED"

const (
	// A log line may quote a command line that has quotes of its own, and so escape them.
	quoteMark   = `\\*["']`
	quotedValue = `(?:"(?:\\.|[^"\\])*"|\\*"[^"]*"|'[^']*')[^\s,]*`
	// CIFS doubles a comma in a password.
	anyValue = `(?:` + quotedValue + `|(?:,,|[^\s,])+)`
	// noWord cannot be the start of an error's next clause.
	noWord = `(?:` + quotedValue + `|[^\s,]*[\d+][^\s,]*|[\w/=]{24,})`
	// noName cannot be an object's name either.
	noName = `[\w.+/=-]*(?:[A-Z][\w.+/=-]*\d|\d[\w.+/=-]*[A-Z])[\w.+/=-]*`

	// password_in is iSCSI's, for mutual CHAP.
	password  = `pass(?:word(?:\d|_in)?|wd|phrase|code)`
	sensitive = `(?:secret(?:_id)?|` + password + `|pass|pwd|token|key|sig|signature|credential)`
)

// sensitiveStarts are the markers of a pattern that begins with sensitive.
var sensitiveStarts = []string{"secret", "pass", "pwd", "token", "key", "sig", "credential"}

// A credentialForm is one way in which mount helpers, drivers and the kubelet write a credential.
type credentialForm struct {
	// pattern is tried only where one of the markers, which are in lower case, begins. To search with it would be a hundred times slower.
	markers []string
	// pattern has the credential as its one group.
	pattern *lazyregexp.Regexp
	// sign must be somewhere in the text too. It is for a form whose markers are everywhere.
	sign string
}

func form(pattern string, markers ...string) credentialForm {
	return credentialForm{markers: markers, pattern: lazyregexp.New(`^` + pattern)}
}

func (f credentialForm) onlyWith(sign string) credentialForm {
	f.sign = sign
	return f
}

var credentialForms = []credentialForm{
	// An option, a URL's parameter, or a Go map or struct.
	form(`(?i)`+sensitive+`(?:=| = ?|%3D|:)(`+anyValue+`)`, sensitiveStarts...),
	// A name and its value, apart: as in a CSI request, an environment in JSON, or the iSCSI plugin's error.
	form(`(?i)`+sensitive+quoteMark+`(?: with value | value: ?|, ?`+quoteMark+`value`+quoteMark+`: ?)(`+anyValue+`)`, sensitiveStarts...).onlyWith("value"),
	form(`(?i)`+sensitive+quoteMark+` ?: ?(`+quotedValue+`)`, sensitiveStarts...), // JSON.
	form(`(?i)`+password+`(?: ?: | -v | --value[ =])(`+anyValue+`)`, "pass"),      // YAML, and iscsiadm.
	// In a list of options, only the next one ends a password.
	form(`(?i)`+password+`=([^\s,]+(?: [^\s,/-][^\s,]*){1,7}),\w`, "pass"),
	// After ": " there is mostly prose, as in "failed to fetch token: ...", and an object's name can end in "-token".
	form(`(?:_(?i:secret|token|key)|Secret|Token|Key): (`+noWord+`)`, "_secret: ", "_token: ", "_key: ", "secret: ", "token: ", "key: "),
	form(`(?:secret|token): (`+noName+`)`, "secret: ", "token: "),

	form(`(?i)(?:--[\w-]*`+sensitive+`| -`+password+`) (`+quotedValue+`|[^\s-]\S*)`, "--", " -pass"),
	form(`(?i)user(?:name)?=[^\s,%]*%(`+anyValue+`)`, "user"),               // CIFS.
	form(`(?: -[uU] [^\s:%]+[:%]|--user [^\s%]+%)(\S+)`, " -u ", "--user "), // curl and smbclient.
	// A port and a path, as of an image with a digest, are no password.
	form(`//[^/\s:@]*:(\d+|\d*[^\d/\s"][^\s"]*)@`, "//"),
	form(`https?://([\w.~-]{15,})@`, "http").onlyWith("@"), // A token in place of a user, as for git.
	form(`:([^\s:]+)@tcp\(`, ":").onlyWith("@tcp("),        // Go's driver for MySQL.
	form(`(?i)bearer ([\w.~+/=-]{16,})`, "bearer "),
	form(`(?i)authorization[\\"']*: ?[\[\\"']*(?:basic|bearer|token|negotiate|ntlm|sharedkey) ([\w.~+/=:-]+)`, "authorization"),
	// The kubelet logs the whole spec of a container that cannot start.
	form(`,Value:(.+?),ValueFrom:`, ",value:"),

	// These are known by their shape: a JSON web token, a Ceph key, an NVMe key, a PEM block.
	form(`(eyJ[\w-]{8,}\.[\w.-]+)`, "eyj"),
	form(`(AQ[A-Za-z0-9+/]{36}==)`, "aq"),
	form(`DHHC-1:\d\d:([A-Za-z0-9+/=]+)`, "dhhc-1:"),
	form(`-----BEGIN [^-]*PRIVATE KEY-----(.+?)(?:-----END|$)`, "-----begin "),
	form(`PRIVATE KEY-----((?: |\\[rn])*[A-Za-z0-9+/]{16}[^-]*)`, "private key-----"), // Its start has been cut off.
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
		if !strings.Contains(lower, form.sign) {
			continue
		}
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
