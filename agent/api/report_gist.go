package api

import (
	"fmt"
	"slices"
	"strings"
)

// Gist is equal for two answers between which only time has passed. It leaves out the sentences, since some hold an age.
func (r Report) Gist() string {
	lines := slices.Clone(r.Unseen)
	for _, f := range r.Findings {
		lines = append(lines, fmt.Sprintln(f.Reason, f.Owner, f.Node, f.Stage, slices.Sorted(slices.Values(f.Pods)), slices.Sorted(slices.Values(f.Volumes))))
	}
	slices.Sort(lines)
	return strings.Join(lines, "")
}

// Gist is as Report.Gist.
func (r PodReport) Gist() string {
	gist := fmt.Sprintln(r.Report.Gist(), r.State, r.Node, r.NodeState, len(r.Unverified), len(r.AlsoOnNode))
	for _, stage := range r.Stages {
		gist += fmt.Sprintln(stage.Name, stage.State)
	}
	return gist + fmt.Sprintln(r.Volumes)
}

// Gist is as Report.Gist. Pods come and go all day, so it leaves out those that are not stuck.
func (r PodsReport) Gist() string { return fmt.Sprintln(r.Report.Gist(), len(r.Unverified)) }

// Gist is as Report.Gist.
func (r WorkloadReport) Gist() string {
	return fmt.Sprintln(r.PodsReport.Gist(), r.Workload, r.Waiting)
}

// Gist is as Report.Gist.
func (r NodeReport) Gist() string {
	return fmt.Sprintln(r.PodsReport.Gist(), r.State, r.Conditions, r.Probes, r.Drain.Cordoned, r.Drain.Pods, r.Drain.Attached)
}

// Gist is as Report.Gist.
func (r FleetReport) Gist() string {
	return fmt.Sprintln(r.Report.Gist(), r.Nodes, r.Causes, r.Healthy, r.NotReady, len(r.NoAgent), len(r.Stale), len(r.Blind), len(r.Unverified))
}

// Gist is as Report.Gist.
func (r VolumeReport) Gist() string {
	gist := fmt.Sprintln(r.Report.Gist(), r.Volume.Name, r.Volume.Phase, len(r.Warnings), gistOfAttachments(r.Attachments))
	for _, holder := range r.Holders {
		gist += fmt.Sprintln(holder.Node, holder.State, holder.Pods, holder.Verdict)
	}
	for _, node := range r.Waiting {
		gist += fmt.Sprintln(node.Node, node.State, node.Pods)
	}
	if r.Attacher != nil {
		gist += string(r.Attacher.Health)
	}
	return gist
}

// Gist is as Report.Gist.
func (r StorageReport) Gist() string {
	gist := r.Report.Gist() + gistOfAttachments(r.Attachments)
	for _, attacher := range r.Attachers {
		gist += fmt.Sprintln(attacher.Driver, attacher.Health)
	}
	return gist
}

func gistOfAttachments(attachments []Attachment) string {
	var gist strings.Builder
	for _, a := range attachments {
		_, _ = fmt.Fprintln(&gist, a.Name, a.NodeState, a.State) // A Builder does not fail.
	}
	return gist.String()
}
