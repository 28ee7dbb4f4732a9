package api

import (
	"cmp"
	"slices"
	"time"

	"github.com/nodesleuth/nodesleuth/agent/diagnose"
	"github.com/nodesleuth/nodesleuth/agent/internal/words"
)

// HistoryReport answers kubectl sleuth history. No list is null.
type HistoryReport struct {
	// Findings has the root causes first, and the latest first within a reason.
	Findings []PastFinding `json:"findings"`
	Time     time.Time     `json:"time"`
	// Since, Node and Pod are what was asked about, if anything. Pod is NAMESPACE/NAME.
	Since time.Time `json:"since,omitzero"`
	Node  string    `json:"node,omitempty"`
	Pod   string    `json:"pod,omitempty"`
	// Histories has an element for each agent that answered.
	Histories []HistorySpan `json:"histories"`
	// Unasked are the nodes whose agents did not.
	Unasked []Gap `json:"unasked"`
	// Conditions are the Nodes' own that show trouble, or a recovery.
	Conditions []PastCondition `json:"conditions"`
	// Events are Kubernetes' own warnings, the latest first. They are given for a pod, and where an agent did not answer.
	Events []PastEvent `json:"events"`
	// Unverified quotes the Events in the agent's name that cannot be shown to be its own, where that agent did not answer.
	Unverified []string `json:"unverified"`
	Unseen     []string `json:"unseen"`
	// Blind says that an agent's history could not be had, or not all of it, so that no findings proves nothing.
	Blind bool `json:"blind"`
}

// HistorySpan says how far back one node's history goes.
type HistorySpan struct {
	Node  string    `json:"node"`
	Began time.Time `json:"began"`
}

// PastCondition is one of a Node's conditions, and when it last changed.
type PastCondition struct {
	Node    string    `json:"node"`
	Type    string    `json:"type"`
	Status  string    `json:"status"`
	Since   time.Time `json:"since"`
	Message string    `json:"message"`
}

// PastEvent is one of Kubernetes' own warnings.
type PastEvent struct {
	// Object is KIND/NAME or KIND/NAMESPACE/NAME.
	Object  string    `json:"object"`
	Reason  string    `json:"reason"`
	Message string    `json:"message"`
	Last    time.Time `json:"last"`
	Count   int       `json:"count"`
}

// NewHistoryReport returns one that has nothing yet.
func NewHistoryReport(query HistoryQuery, node string, now time.Time) HistoryReport {
	return HistoryReport{
		Findings: []PastFinding{}, Time: now.UTC().Truncate(time.Second), Since: query.Since.UTC().Truncate(time.Second), Node: node, Pod: query.Pod,
		Histories: []HistorySpan{}, Unasked: []Gap{}, Conditions: []PastCondition{}, Events: []PastEvent{}, Unverified: []string{}, Unseen: []string{},
	}
}

// Add takes an agent's answer to the report's query.
func (r *HistoryReport) Add(h History) {
	r.Histories, r.Unseen = append(r.Histories, HistorySpan{Node: h.Node, Began: h.Began}), append(r.Unseen, h.Unseen(r.Since)...)
	r.Blind = r.Blind || slices.ContainsFunc(h.Gaps, HistoryGap.HidesFindings)
	for _, f := range h.Findings {
		if r.Pod == "" || slices.Contains(f.Pods, r.Pod) {
			r.Findings = append(r.Findings, f)
		} else {
			r.Unseen = append(r.Unseen, string(f.Reason)+" on "+h.Node+", since "+words.Stamp(f.Since)+", had more pods than the history keeps. This pod may have been one.")
		}
	}
}

// Sort puts the findings in their order.
func (r *HistoryReport) Sort() {
	slices.SortStableFunc(r.Findings, func(a, b PastFinding) int {
		return cmp.Or(diagnose.CompareReasons(a.Reason, b.Reason), cmp.Compare(a.Reason, b.Reason), b.Since.Compare(a.Since), cmp.Compare(a.Node, b.Node))
	})
}
