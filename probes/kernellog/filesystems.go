package kernellog

import (
	"regexp"
	"strings"

	"github.com/nodesleuth/nodesleuth/probes/facts"
)

// As in "EXT4-fs (rbd0): ", "EXT4-fs error (device rbd0) in " and "BTRFS info (device sdb state EA): ".
var filesystemMessage = regexp.MustCompile(`^(?:EXT[234]-fs|BTRFS):?(?: (\w+))? \((?:device )?([^ :)]+)[^)]*\):? (.*)`)

// Filesystems returns a report for each device name. A name is reused, so each report starts afresh at a mount.
func Filesystems(lines []facts.KernelLine) map[string]facts.KernelReport {
	reports := map[string]facts.KernelReport{}
	for _, line := range lines {
		m := filesystemMessage.FindStringSubmatch(line.Text)
		if m == nil {
			continue
		}
		severity, device, message := m[1], m[2], m[3]
		report := reports[device]
		switch {
		case strings.HasPrefix(message, "mounted filesystem"), strings.HasPrefix(message, "first mount of filesystem"):
			report = facts.KernelReport{Complete: true}
		case message == "Remounting filesystem read-only", message == "forced readonly":
			if report.ForcedReadOnly.IsZero() {
				report.ForcedReadOnly = line.Time
			}
		case severity == "error" && report.FirstError == "":
			report.FirstError = line.Text
		}
		reports[device] = report
	}
	return reports
}
