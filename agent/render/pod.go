package render

import (
	"cmp"
	"fmt"
	"io"
	"slices"
	"strings"
	"time"

	"github.com/nodesleuth/nodesleuth/agent/api"
	"github.com/nodesleuth/nodesleuth/agent/diagnose"
	"github.com/nodesleuth/nodesleuth/agent/internal/words"
)

// Pod prints the answer of kubectl sleuth pod, and returns its outcome.
func Pod(out io.Writer, format Format, report api.PodReport) error {
	err := write(out, format, report, describePod)
	if err == nil && report.CannotTell() {
		return ErrUnverified
	}
	return cmp.Or(err, Outcome(len(report.Findings)))
}

func describePod(page *Page, report api.PodReport) {
	for _, f := range report.Findings {
		page.Cause(f)
	}
	standing := fmt.Sprintf("Pod %s is %s", report.Pod, report.State)
	if report.Node != "" {
		standing += fmt.Sprintf(" on node %s (%s)", report.Node, report.NodeState)
	}
	page.Gap()
	switch current := slices.IndexFunc(report.Stages, func(stage api.StageProgress) bool { return stage.State == api.InProgress }); {
	case len(report.Findings) > 0:
		page.Line(Plain, standing+".")
	case report.CannotTell():
		page.Line(Careful, standing+", and nodesleuth cannot tell whether anything is wrong: an Event says so, but it cannot be verified.")
	case current >= 0:
		stage, doing := report.Stages[current], "starting"
		if slices.Contains(diagnose.Stopping, stage.Name) {
			doing = "stopping"
		}
		sentence := fmt.Sprintf("%s. It is %s, and is not stuck so far: it has been at the stage %q for %s.", standing, doing, stage.Name, words.Age(stage.Since, report.Time))
		nothingFound(page, report.Report, strings.TrimSpace(sentence+" "+report.Progress))
	case report.Progress != "":
		nothingFound(page, report.Report, standing+". "+report.Progress)
	case report.State == "Running" || report.State == "Succeeded":
		nothingFound(page, report.Report, standing+", and nodesleuth finds no problem.")
	default:
		page.Line(Careful, standing+", and nodesleuth finds no cause in its volumes or its node.")
	}

	describeStages(page, report.Stages)
	var rows []Row
	for _, volume := range report.Volumes {
		name := volume.Name
		for _, stage := range volume.Stages {
			tone, state := markState(stage.State)
			rows, name = append(rows, Row{Tone: tone, Cells: []string{name, string(stage.Name), state, stage.Detail}}), ""
		}
	}
	table(page, []string{"VOLUME", "STAGE", "STATE", "DETAIL"}, rows)
	adviceOnEach(page, report.Findings)
	if page.wide || !slices.ContainsFunc(report.Findings, func(f api.Finding) bool { return f.Owner != diagnose.OwnerUnknown }) {
		page.List(Strong, "Kubernetes' latest warnings", report.Events)
	}
	page.Unverified(page.capped(report.Unverified))
	var others []string
	for _, f := range report.AlsoOnNode {
		others = append(others, string(f.Reason)+": "+f.Message)
	}
	page.List(Strong, "Also on node "+report.Node, page.capped(others))
	unseen(page, report.Report)
}

// describeStages leaves out those that the pod does not need, and all of them once it is through, unless the page is wide.
func describeStages(page *Page, stages []api.StageProgress) {
	var rows []Row
	for _, stage := range stages {
		tone, state := markState(stage.State)
		row := Row{Tone: tone, Cells: []string{string(stage.Name), state, "", string(stage.Reason)}}
		if !stage.Since.IsZero() {
			row.Cells[2] = stage.Since.Format(time.RFC3339)
		}
		if stage.State != api.NotNeeded || page.wide {
			rows = append(rows, row)
		}
	}
	if len(stages) > 0 && (stages[len(stages)-1].State != api.Done || page.wide) {
		table(page, []string{"POD'S STAGE", "STATE", "SINCE", "REASON"}, rows)
	}
}

func markState(state api.StageState) (Tone, string) {
	if state == api.Broken {
		return Bad, "BROKEN <--"
	}
	return Plain, string(state)
}
