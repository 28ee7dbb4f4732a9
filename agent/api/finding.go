// Package api is the JSON that the agent serves and the commands print.
// Its field names are kept in every later release. It builds on every platform.
package api

import (
	"slices"
	"time"

	"github.com/nodesleuth/nodesleuth/agent/diagnose"
)

// Finding is one cause, with the catalogue's steps. No list is null.
type Finding struct {
	Reason diagnose.Reason `json:"reason"`
	// Condition is empty for a finding that gives only Events.
	Condition diagnose.Condition `json:"condition"`
	Owner     diagnose.Owner     `json:"owner"`
	// Node is empty where it is not known, or the pod has none.
	Node    string    `json:"node"`
	Message string    `json:"message"`
	Since   time.Time `json:"since"`
	// Last and Count are given for a saved log: its last line about the cause, and how many there are.
	Last  time.Time `json:"last,omitzero"`
	Count int       `json:"count,omitempty"`
	// Pods has NAMESPACE/NAME for each, or what a saved log gives in its place.
	Pods []string `json:"pods"`
	// Volumes has the PersistentVolume's name for each, or the name in the spec of an inline volume. It may leave out those that the pods wait for.
	Volumes  []string `json:"volumes"`
	Evidence []string `json:"evidence"`
	// SafeSteps starts with the one for this very finding.
	SafeSteps  []string `json:"safeSteps"`
	RiskySteps []string `json:"riskySteps"`
}

// NewFinding spells a finding out.
func NewFinding(f diagnose.Finding, node string) Finding {
	out := Finding{
		Reason: f.Reason, Condition: f.Condition(), Owner: f.Owner, Node: node, Message: f.Summary, Since: f.Since.UTC().Truncate(time.Second),
		Pods: []string{}, Volumes: append([]string{}, slices.Compact(slices.Sorted(slices.Values(f.Volumes)))...),
		Evidence: []string{}, SafeSteps: append([]string{}, f.SafeSteps()...), RiskySteps: append([]string{}, f.RiskySteps()...),
	}
	for _, pod := range f.Pods {
		out.Pods = append(out.Pods, pod.String())
	}
	if f.Evidence != "" {
		out.Evidence = append(out.Evidence, f.Evidence)
	}
	return out
}
