package render

import (
	"cmp"
	"fmt"
	"io"
	"strings"
	"time"

	"github.com/nodesleuth/nodesleuth/agent/api"
	"github.com/nodesleuth/nodesleuth/agent/diagnose"
	"github.com/nodesleuth/nodesleuth/agent/internal/words"
	"github.com/nodesleuth/nodesleuth/probes/facts"
)

// Volume prints the answer of kubectl sleuth volume NAME, and returns its outcome.
func Volume(out io.Writer, format Format, report api.VolumeReport) error {
	return cmp.Or(write(out, format, report, describeVolume), Outcome(len(report.Findings)))
}

func describeVolume(page *Page, report api.VolumeReport) {
	for _, f := range report.Findings {
		page.Cause(f)
	}
	if len(report.Findings) == 0 {
		nothingFound(page, report.Report, strings.TrimSpace("Nothing about this volume is stuck. "+report.Progress))
	}
	for _, warning := range report.Warnings {
		page.Gap()
		page.Line(Bad, "WARNING: "+warning)
	}
	describePersistentVolume(page, report.Volume)
	attachments(page, report.Attachments, report.Time)
	nodes(page, report)
	if report.Attacher != nil {
		attacher(page, *report.Attacher)
	}
	for _, holder := range report.Holders {
		verdict(page, holder)
	}
	adviceOnEach(page, report.Findings)
	for _, holder := range report.Holders {
		heading := fmt.Sprintf("Risky steps, to take the volume from %s by force. Keep to this order", holder.Node)
		if holder.State == facts.NodeNotReady {
			heading = fmt.Sprintf("Risky steps, to take the volume from %s by force. NotReady is no proof that it is dead, so keep to this order", holder.Node)
		}
		steps(page, Careful, heading, fromLines(holder.Fencing...), true)
	}
	unseen(page, report.Report)
}

func fromLines(lines ...api.StepLine) (steps []api.Step) {
	for _, line := range lines {
		steps = append(steps, api.Step{Text: line.Text, Command: line.Command})
	}
	return steps
}

func describePersistentVolume(page *Page, volume api.PersistentVolume) {
	var about []string
	for _, field := range [][2]string{
		{"", volume.Phase}, {"claim ", volume.Claim}, {"driver ", volume.Driver}, {"id ", volume.ID},
		{"StorageClass ", volume.StorageClass}, {"in ", strings.Join(volume.Zones, " and ")},
	} {
		if field[1] != "" {
			about = append(about, field[0]+field[1])
		}
	}
	page.Gap()
	page.Line(Strong, fmt.Sprintf("Volume %s: %s", cmp.Or(volume.Name, "(none yet)"), cmp.Or(strings.Join(about, ", "), "its PersistentVolume is gone")))
	if volume.KeepData.Text != "" {
		page.Line(Bad, "  "+volume.Deletion)
		steps(page, Good, "Safe step", fromLines(volume.KeepData), false)
	} else if volume.Deletion != "" {
		page.Line(Plain, "  "+volume.Deletion)
	}
}

func attachments(page *Page, all []api.Attachment, now time.Time) {
	var rows []Row
	for _, a := range all {
		row := Row{Cells: []string{a.Name, a.Node, a.State, words.Age(a.Created, now), cmp.Or(strings.Join(a.Finalizers, ","), "none"), a.Error}}
		if a.State != "attached" {
			row.Tone, row.Cells[2] = Careful, a.State+" for "+words.Age(a.Since, now)
		}
		rows = append(rows, row)
	}
	table(page, []string{"VOLUMEATTACHMENT", "NODE", "STATE", "AGE", "FINALIZERS", "ERROR"}, rows)
}

func nodes(page *Page, report api.VolumeReport) {
	var rows []Row
	add := func(node api.VolumeNode, tone Tone, verdict string) {
		standing := string(node.State)
		if node.State == facts.NodeNotReady {
			standing += " for " + words.Age(node.Since, report.Time)
		}
		rows = append(rows, Row{Tone: tone, Cells: []string{node.Node, standing, verdict, cmp.Or(page.some(node.Pods, 3), "none")}})
	}
	for _, holder := range report.Holders {
		add(holder.VolumeNode, toneOf(holder.Verdict), string(holder.Verdict))
	}
	for _, node := range report.Waiting {
		add(node, Plain, "waits for it")
	}
	table(page, []string{"NODE", "STATE", "VOLUME", "PODS"}, rows)
	if len(rows) == 0 && report.Volume.Name != "" {
		page.Gap()
		page.Line(Plain, "The API names no node that has it. That is no verdict: to ask a node that once did, give --node.")
	}
}

func toneOf(verdict api.Verdict) Tone {
	if verdict == api.Released {
		return Good
	}
	return Careful
}

func verdict(page *Page, holder api.Holder) {
	meaning := "Do not force a detach."
	if holder.Verdict == api.Released {
		meaning = "A detach is safe."
	}
	page.Gap()
	page.Line(toneOf(holder.Verdict), fmt.Sprintf("Verdict on %s: %s. %s", holder.Node, strings.ToUpper(string(holder.Verdict)), meaning))
	for _, sentence := range holder.Because {
		page.Line(Plain, "  - "+sentence)
	}
	if holder.Alive != "" {
		page.Line(Plain, "  - Its machine still runs, and needs no fencing: "+holder.Alive+".")
	}
	if len(holder.Devices) > 0 {
		page.Line(Plain, "  - Its device there: "+strings.Join(holder.Devices, ", "))
	}
}

func attacher(page *Page, a api.Attacher) {
	tone := Strong
	if a.Health == diagnose.AttacherNotWorking {
		tone = Bad
	}
	page.Gap()
	page.Line(tone, a.Sentence)
	if a.Lease != nil {
		page.Line(Plain, fmt.Sprintf("  - Lease %s, last held by %s.", a.Lease.Name, cmp.Or(a.Lease.Holder, "no one")))
	}
	for _, pod := range a.Pods {
		page.Line(Plain, fmt.Sprintf("  - Pod %s: %s.", pod.Name, strings.TrimSuffix(pod.State+" on "+pod.Node, " on ")))
	}
	if len(a.Risks) > 0 {
		page.Line(Careful, "  - It has "+strings.Join(a.Risks, " and ")+".")
	}
}
