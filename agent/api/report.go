package api

import (
	"time"

	"github.com/nodesleuth/nodesleuth/agent/diagnose"
)

// Report is what every answer of kubectl sleuth has. No list in any of them is null.
type Report struct {
	// Findings has the root causes first.
	Findings []Finding `json:"findings"`
	// Time is by the apiserver's clock.
	Time time.Time `json:"time"`
	// Unseen has a sentence for each thing that could not be read or checked.
	Unseen []string `json:"unseen"`
}

// FleetReport answers kubectl sleuth nodes. It has a finding and a Cause for each reason, in the same order.
type FleetReport struct {
	Report
	Nodes  int     `json:"nodes"`
	Causes []Cause `json:"causes"`
	// Healthy counts the Ready nodes whose agents report, can see, and have found nothing.
	Healthy  int      `json:"healthy"`
	NotReady []string `json:"notReady"`
	// NoAgent are the nodes on which no agent has ever reported, and Stale those on which it no longer does.
	NoAgent []Gap `json:"noAgent"`
	Stale   []Gap `json:"stale"`
	// Blind are those with a condition that is Unknown, or with an agent that has just stopped.
	Blind []Gap `json:"blind"`
	// Unverified are those with an Event in the agent's name that cannot be shown to be its own.
	Unverified []Gap `json:"unverified"`
}

// Cause is a reason, and the nodes that have it.
type Cause struct {
	Reason diagnose.Reason `json:"reason"`
	Nodes  []string        `json:"nodes"`
}

// Gap is a node of which too little is known.
type Gap struct {
	Node   string `json:"node"`
	Detail string `json:"detail"`
}
