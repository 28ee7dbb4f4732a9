// Package kernellog reads what the kernel's ring buffer says about filesystems.
package kernellog

import (
	"bytes"
	"regexp"
	"strconv"
	"strings"
	"time"

	"github.com/nodesleuth/nodesleuth/probes/facts"
	"github.com/nodesleuth/nodesleuth/probes/internal/quote"
)

var (
	record = regexp.MustCompile(`^<(\d+)>(?:\[ *(\d+\.\d+)\])?(?:\[ *[TC]\d+\])? ?(.*)`)
	// As in "EXT4-fs (rbd0): ", "EXT4-fs error (device rbd0) in " and "BTRFS info (device sdb state EA): ".
	filesystemMessage = regexp.MustCompile(`^(?:EXT[234]-fs|BTRFS):?(?: (\w+))? \((?:device )?([^ :)]+)[^)]*\):? (.*)`)
)

// Filesystems parses the output of syslog(2), and returns a report for each
// device name. A name is reused, so each report starts afresh at a mount.
func Filesystems(buffer []byte, booted time.Time) map[string]facts.KernelReport {
	reports := map[string]facts.KernelReport{}
	for line := range bytes.Lines(buffer) {
		if !bytes.Contains(line, []byte("-fs")) && !bytes.Contains(line, []byte("BTRFS")) {
			continue
		}
		at, text, ok := parseRecord(string(line), booted)
		m := filesystemMessage.FindStringSubmatch(text)
		if !ok || m == nil {
			continue
		}
		severity, device, message := m[1], m[2], m[3]
		report := reports[device]
		switch {
		case strings.HasPrefix(message, "mounted filesystem"), strings.HasPrefix(message, "first mount of filesystem"):
			report = facts.KernelReport{Complete: true}
		case message == "Remounting filesystem read-only", message == "forced readonly":
			if report.ForcedReadOnly.IsZero() {
				report.ForcedReadOnly = at
			}
		case severity == "error" && report.FirstError == "":
			report.FirstError = quote.Clean(text)
		}
		reports[device] = report
	}
	return reports
}

// parseRecord passes over what user space wrote, which never has the facility 0.
func parseRecord(line string, booted time.Time) (at time.Time, text string, ok bool) {
	m := record.FindStringSubmatch(line)
	if m == nil {
		return time.Time{}, "", false
	}
	const levels = 8
	priority, err := strconv.Atoi(m[1])
	uptime, _ := time.ParseDuration(m[2] + "s") // Absent when printk.time is off.
	return booted.Add(uptime), m[3], err == nil && priority < levels
}
