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
	// Unexplained has the commonest of the errors that no reason knows, and UnexplainedLines counts the lines of all.
	Unexplained      []unexplainedError `json:"unexplained"`
	UnexplainedLines int                `json:"unexplainedLines"`

	// lacksKubelet is true if some node has a runtime's lines and none of its kubelet's.
	lacksKubelet bool
}

// Outcome is nil only if there is no finding, no Event that reports one, and no unknown error that may be a cause.
func (a *Report) Outcome() error {
	switch {
	case len(a.Findings) > 0:
		return render.ErrFindings
	case len(a.Unverified) > 0:
		return render.ErrUnverified
	case a.hasDoubt():
		return errUnexplained
	default:
		return nil
	}
}

type savedFinding struct {
	api.Finding
	Over bool `json:"over"`
	// Possibly says that the lines are too few to show that the error lasted.
	Possibly bool `json:"possibly"`
	// Input tells apart the logs of nodes whose names are not known.
	Input string `json:"input,omitempty"`

	found diagnose.Finding
}

func (a *Report) judge(logs []facts.SavedLog) {
	a.Findings, a.Nodes, a.Unverified = []savedFinding{}, []string{}, append([]string{}, a.Unverified...)
	unexplained := errorTally{}
	for _, log := range logs {
		if log.Node != "" {
			a.Nodes = append(a.Nodes, log.Node)
		}
		a.lacksKubelet = a.lacksKubelet || (log.Runtime.Count > 0 && log.Kubelet.Count == 0)
		diagnosis := diagnose.Diagnose(&facts.Snapshot{Saved: &log}, time.Time{})
		a.PassedOver += diagnosis.PassedOver
		unexplained.add(log.Node, diagnosis)
		for _, found := range diagnosis.Findings {
			f := savedFinding{Finding: api.NewFinding(found, log.Node), Over: found.Log.Over, Possibly: found.Tentative, found: found}
			if len(logs) > 1 {
				f.Input = log.Input
			}
			a.Findings = append(a.Findings, f)
		}
	}
	a.Unexplained, a.UnexplainedLines = unexplained.commonest()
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
		page.Line(render.Careful, "Those Events may well give the cause. kubectl sleuth pod NAME can verify them.")
	case a.hasDoubt():
		page.Line(render.Careful, "Cannot tell: these lines have errors that nodesleuth cannot explain. kubectl sleuth pod NAME looks further.")
	case len(a.Unexplained) > 0:
		page.Line(render.Careful, "These lines show no known cause. They have errors that nodesleuth cannot explain, which are brief or are a container's own.")
	case a.lacksKubelet:
		page.Line(render.Careful, "These lines show no fault of the container runtime. Most causes of a stuck pod show only in the kubelet's log.")
	default:
		page.Line(render.Good, "No cause found in these lines. A hung mount or a missing attacher may log nothing: kubectl sleuth pod NAME looks further.")
	}
	a.printUnexplained(page)
	page.Gap()
	counts := fmt.Sprintf("Lines read: %d. Messages recognised: %d. Routine or brief errors passed over: %d.", a.Lines, a.Recognised, a.PassedOver)
	if a.UnexplainedLines > 0 {
		counts += fmt.Sprintf(" Errors not explained: %d.", a.UnexplainedLines)
	}
	page.Line(render.Plain, counts)
	page.List(render.Careful, "Warnings", a.Warnings)
	return page.Flush()
}
