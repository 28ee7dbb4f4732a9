package analyze

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/nodesleuth/nodesleuth/agent/api"
	"github.com/nodesleuth/nodesleuth/agent/diagnose"
	"github.com/nodesleuth/nodesleuth/agent/render"
	"github.com/nodesleuth/nodesleuth/probes/facts"
)

// Report is what analyze prints.
type Report struct {
	Findings []savedFinding `json:"findings"`
	// Nodes has those that the lines name, with or without findings.
	Nodes      []string `json:"nodes"`
	Lines      int      `json:"lines"`
	Recognised int      `json:"recognised"`
	PassedOver int      `json:"passedOver"`
	Warnings   []string `json:"warnings"`
	// Unverified quotes the Events in nodesleuth's name.
	Unverified []string `json:"unverified"`

	// lacksKubelet is true if some node has a runtime's lines and none of its kubelet's.
	lacksKubelet bool
}

// Outcome counts an Event that reports a problem, even if the Event cannot be verified.
func (a *Report) Outcome() error {
	if len(a.Findings) == 0 && len(a.Unverified) > 0 {
		return render.ErrUnverified
	}
	return render.Outcome(len(a.Findings))
}

type savedFinding struct {
	api.Finding
	Over bool `json:"over"`
	// Input tells apart the logs of nodes whose names are not known.
	Input string `json:"input,omitempty"`

	found diagnose.Finding
}

func (a *Report) judge(logs []facts.SavedLog) {
	a.Findings, a.Nodes, a.Unverified = []savedFinding{}, []string{}, append([]string{}, a.Unverified...)
	for _, log := range logs {
		if log.Node != "" {
			a.Nodes = append(a.Nodes, log.Node)
		}
		a.lacksKubelet = a.lacksKubelet || (log.Runtime.Count > 0 && log.Kubelet.Count == 0)
		diagnosis := diagnose.Diagnose(&facts.Snapshot{Saved: &log}, time.Time{})
		a.PassedOver += diagnosis.PassedOver
		for _, found := range diagnosis.Findings {
			f := savedFinding{Finding: api.NewFinding(found, log.Node), Over: found.Log.Over, found: found}
			if len(logs) > 1 {
				f.Input = log.Input
			}
			a.Findings = append(a.Findings, f)
		}
	}
	if a.lacksKubelet {
		a.Warnings = append(a.Warnings, "A runtime's log came without its kubelet's, so volumes, the apiserver and the kubelet were not checked there: add journalctl --unit kubelet.")
	}
	slices.SortStableFunc(a.Findings, func(a, b savedFinding) int { return diagnose.CompareLogged(a.found, b.found) })
}

func (f savedFinding) place() string {
	switch {
	case f.Node != "":
		return "Node " + f.Node
	case f.Input != "":
		return "The node of " + f.Input
	default:
		return "No node named"
	}
}

// Print prints node by node, starting with the node whose cause is first in the catalogue. It gives a reason's steps once.
func (a *Report) Print(page *render.Page) error {
	var places []string
	byPlace := map[string][]savedFinding{}
	for _, f := range a.Findings {
		if byPlace[f.place()] = append(byPlace[f.place()], f); len(byPlace[f.place()]) == 1 {
			places = append(places, f.place())
		}
	}
	advised := map[string]bool{}
	for _, place := range places {
		if len(places) > 1 {
			page.Gap()
			page.Line(render.Strong, "== "+place)
		}
		for _, f := range byPlace[place] {
			steps := strings.Join(f.SafeSteps, "\n")
			if advised[steps] {
				f.SafeSteps, f.RiskySteps = []string{fmt.Sprintf("As for %s above.", f.Reason)}, nil
			}
			advised[steps] = true
			page.Finding(f.Finding)
		}
	}
	page.Unverified(a.Unverified)
	switch {
	case len(a.Findings) > 0:
	case len(a.Unverified) > 0:
		page.Gap()
		page.Line(render.Careful, "Nothing else in these lines shows a cause. kubectl sleuth pod NAME can verify those Events.")
	case a.lacksKubelet:
		page.Line(render.Careful, "These lines show no fault of the container runtime. Most causes of a stuck pod show only in the kubelet's log.")
	default:
		page.Line(render.Good, "No cause found in these lines. A hung mount or a missing attacher may log nothing: kubectl sleuth pod NAME looks further.")
	}
	page.Gap()
	page.Line(render.Plain, fmt.Sprintf("Lines read: %d. Messages recognised: %d. Routine or brief errors passed over: %d.", a.Lines, a.Recognised, a.PassedOver))
	page.List(render.Careful, "Warnings", a.Warnings)
	return page.Flush()
}
