package render

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"slices"

	"github.com/nodesleuth/nodesleuth/agent/api"
	"github.com/nodesleuth/nodesleuth/agent/internal/words"
	"github.com/nodesleuth/nodesleuth/probes/facts"
)

// Node prints the answer of kubectl sleuth node NAME, and returns its outcome.
func Node(out io.Writer, format Format, report api.NodeReport) error {
	err := cmp.Or(write(out, format, report, describeNode), podsOutcome(report.PodsReport))
	if err == nil && isUnwell(report) {
		return errors.New("cannot tell: Kubernetes reports trouble on the node, and no cause was found")
	}
	return err
}

func isUnwell(report api.NodeReport) bool { return report.State.IsDown() || len(report.Conditions) > 0 }

func describeNode(page *Page, report api.NodeReport) {
	standing := fmt.Sprintf("Node %s is %s", report.Node, report.State)
	if report.State == facts.NodeNotSeen {
		standing = "Node " + report.Node + " cannot be read"
	}
	if report.Drain.Cordoned {
		standing += " and cordoned"
	}
	standing += ", with " + words.Count(report.Pods, "pod")
	switch {
	case len(report.Findings) > 0:
		page.Line(Strong, standing+" and "+words.Count(len(report.Findings), "finding")+".")
	case isUnwell(report), report.Partial, len(report.Unverified) > 0:
		page.Line(Careful, standing+". nodesleuth finds no cause, and cannot tell whether it is healthy: see below.")
	default:
		nothingFound(page, report.Report, standing+", and nodesleuth finds no problem.")
	}
	notStuck(page, report.PodsReport, true)
	page.List(Careful, "Kubernetes' conditions", report.Conditions)
	describeDrain(page, report.Drain)
	causes(page, report.PodsReport)
	describeProbes(page, report.Probes)
	if page.wide {
		table(page, []string{"VOLUME", "POD", "DEVICE", "STATE"}, volumeRows(report.Volumes))
	}
	page.Unverified(page.capped(report.Unverified))
	unseen(page, report.Report)
}

func describeDrain(page *Page, drain api.Drain) {
	page.Gap()
	switch pods := words.Count(drain.Pods, "pod") + " to evict"; {
	case len(drain.Blockers) > 0 && drain.Cordoned:
		page.Line(Bad, "Its drain is blocked, with "+pods+":")
	case len(drain.Blockers) > 0:
		page.Line(Bad, "A drain would be blocked, with "+pods+":")
	case !drain.AllSeen:
		page.Line(Careful, "Nothing that could be read blocks a drain, with "+pods+".")
	default:
		page.Line(Good, "Nothing blocks a drain, with "+pods+".")
	}
	for _, b := range drain.Blockers {
		var what string
		switch b.Kind {
		case api.BudgetBlocker:
			what = fmt.Sprintf("%s cannot be evicted, under the %s", page.named("Pod", b.Pods), page.named("budget", b.Budgets))
		case api.VolumeBlocker:
			what = page.named("Volume", b.Volumes) + " will not leave the node"
			if len(b.Pods) > 0 {
				what += ", for " + page.named("pod", b.Pods)
			}
		case api.PodBlocker:
			if what = page.named("Pod", b.Pods) + " will not stop"; len(b.Pods) == 0 {
				what = "No pod can be seen to stop"
			}
		}
		page.Line(Plain, fmt.Sprintf("  - %s (%s).", what, b.Reason))
	}
	for _, note := range []struct {
		text  string
		names []string
	}{
		{"Still attached, though no pod there uses it", drain.Attached},
		{"kubectl drain needs --force to evict a pod that nothing will replace", drain.Unmanaged},
		{"kubectl drain needs --delete-emptydir-data to evict a pod whose emptyDir is then lost", drain.LocalData},
	} {
		if len(note.names) > 0 {
			page.Line(Plain, "  "+note.text+": "+page.some(note.names, 3)+".")
		}
	}
}

// describeProbes takes one line for those that work, unless the page is wide.
func describeProbes(page *Page, probes []api.Probe) {
	var working []string
	if !page.wide {
		probes = slices.DeleteFunc(slices.Clone(probes), func(probe api.Probe) bool {
			if probe.Working {
				working = append(working, probe.Name)
			}
			return probe.Working
		})
	}
	if len(working) > 0 {
		page.Gap()
		page.Line(Plain, "Probes that work: "+words.Some(working, len(working))+".")
	}
	table(page, []string{"PROBE", "HEALTH"}, probeRows(probes))
}

// named gives the noun, in the plural if need be, and the first few names.
func (p *Page) named(noun string, names []string) string {
	if len(names) > 1 {
		noun += "s"
	}
	return noun + " " + p.some(names, 3)
}
