package api

import "time"

// BundlePath gives a Bundle.
const BundlePath = "/v1/bundle"

// Bundle carries a bundle's .tar.gz from an agent.
type Bundle struct {
	Archive []byte `json:"archive"`
}

// BundleManifest is the first member of a bundle. Every version keeps these fields.
type BundleManifest struct {
	// Version is that of the bundle's format, and Release that of the program which made it.
	Version int          `json:"version"`
	Release string       `json:"release"`
	Source  BundleSource `json:"source"`
	Node    string       `json:"node"`
	Time    time.Time    `json:"time"`
	// Members names the other files in it.
	Members []string `json:"members"`
	// LeftOut has a sentence for each thing that it lacks.
	LeftOut []string `json:"leftOut"`
}

// BundleSource says who looked at the node.
type BundleSource string

// The sources.
const (
	FromAgent BundleSource = "agent"
	// FromCheck is one look at the node, as nodesleuth check takes.
	FromCheck BundleSource = "check"
	// FromAPI has only what the API shows, and so no facts.
	FromAPI BundleSource = "api"
)

// Replay is the answer of nodesleuth analyze for a bundle.
type Replay struct {
	// Check is what this program's rules make of the bundle's facts or, if it has none, what it records.
	Check
	Bundle BundleManifest `json:"bundle"`
	// Recorded has the findings of the program that made the bundle, if they differ.
	Recorded []Finding `json:"recorded"`
	// History is nil if the bundle has none.
	History  *HistoryReport `json:"history,omitempty"`
	Warnings []string       `json:"warnings"`
}
