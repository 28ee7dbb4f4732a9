package render

import (
	"cmp"
	"errors"
	"fmt"
	"io"

	"github.com/nodesleuth/nodesleuth/agent/api"
)

// Check prints the answer of nodesleuth check, and returns its outcome.
func Check(out io.Writer, format Format, checked api.Check) error {
	err := write(out, format, checked, describeCheck)
	if err == nil && checked.Blind && len(checked.Findings) == 0 {
		return errors.New("nothing was found, but not everything could be seen")
	}
	return cmp.Or(err, Outcome(len(checked.Findings)))
}

func describeCheck(page *Page, checked api.Check) {
	switch name := checked.Node.Node; {
	case len(checked.Findings) > 0:
		for _, finding := range checked.Findings {
			page.Finding(finding)
		}
	case checked.Blind:
		page.Line(Careful, fmt.Sprintf("Cannot tell whether %s is healthy: see what was not checked, and which probes are blind.", name))
	case len(checked.Unchecked) > 0:
		page.Line(Good, fmt.Sprintf("No problem found on %s, in what could be checked.", name))
	default:
		page.Line(Good, fmt.Sprintf("No problem found on %s.", name))
	}

	var gaps []string
	for _, gap := range checked.Unchecked {
		gaps = append(gaps, join(gap.Reasons, ", ")+": "+gap.Because)
	}
	page.List(Careful, "Not checked", gaps)

	page.Table([]string{"PROBE", "HEALTH"}, probeRows(checked.Probes))
	if len(checked.Volumes) > 0 {
		page.Table([]string{"VOLUME", "POD", "DEVICE", "STATE"}, volumeRows(checked.Volumes))
	}
}

func probeRows(probes []api.Probe) (rows []Row) {
	for _, probe := range probes {
		switch {
		case probe.Working:
			rows = append(rows, Row{Cells: []string{probe.Name, "works"}})
		case probe.Off:
			rows = append(rows, Row{Cells: []string{probe.Name, "off: " + probe.Failure}})
		default:
			rows = append(rows, Row{Tone: Careful, Cells: []string{probe.Name, "blind: " + probe.Failure}})
		}
	}
	return rows
}

func volumeRows(volumes []api.Volume) (rows []Row) {
	for _, volume := range volumes {
		tone, status := Plain, volume.State
		if volume.ReadOnly {
			status += " read-only"
		}
		if volume.Problem != "" {
			tone, status = Bad, status+", "+volume.Problem
		}
		rows = append(rows, Row{Tone: tone, Cells: []string{volume.Name, cmp.Or(volume.Pod, volume.PodUID, "-"), cmp.Or(volume.Device, "-"), status}})
	}
	return rows
}
