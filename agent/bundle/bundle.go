// Package bundle writes and reads the one file that holds a node's evidence for a ticket. It builds on every platform.
//
// A bundle is a .tar.gz. It has only what the probes have put in a snapshot, and what the rules have made of that:
// it copies no file, API object or raw log. Every text in it is redacted once more on the way in.
package bundle

// Version is that of the format. A field or a member may be added within a version. Any other
// change needs a new one, code that still reads the older ones, and a bundle of it in testdata.
const Version = 1

// The members.
const (
	manifestName = "nodesleuth-bundle.json"
	findingsName = "findings.json"
	historyName  = "history.json"
	logName      = "log.txt"
	rulesName    = "rules.json"
	factsName    = "facts.json"
)

// MaxSize bounds a bundle as it is unpacked. The members' own limits leave room within it for the manifest, the rules and tar's headers.
const (
	MaxSize     = 12 << 20
	maxFacts    = 6 << 20
	maxHistory  = 3 << 20
	maxFindings = 3 << 19
	maxLog      = 1 << 20
)
