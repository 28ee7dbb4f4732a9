package kernellog

import (
	"cmp"
	"maps"
	"regexp"
	"slices"
	"time"

	"github.com/nodesleuth/nodesleuth/probes/facts"
)

var (
	// As in "EXT4-fs (rbd0): ", "EXT4-fs error (device rbd0) in ", "XFS (sdb): " and "BTRFS info (device sdb state EA): ".
	filesystemMessage = regexp.MustCompile(`^(?:EXT[234]-fs|XFS|BTRFS):?(?: (\w+))? \((?:device )?([^ :)]+)[^)]*\):? (.*)`)
	// These are anchored, since a message can hold the name of a tenant's process or file.
	mounted           = regexp.MustCompile(`^(?:mounted filesystem|Mounting V\d Filesystem|first mount of filesystem)`)
	shutDown          = regexp.MustCompile(`^(?:shut down requested|User initiated shutdown|Filesystem has been shut down|[\w /-]+ (?:\(0x\w+\) )?[Dd]etected.* Shutting down filesystem)`)
	filesystemIOError = regexp.MustCompile(`^(?:ext4_end_bio:\d+: |metadata |log )?I/O error`)
	damage            = regexp.MustCompile(`(?i)corrupt|CRC error|checksum (?:invalid|verify failed)|(?:invalid|bad) \w* ?checksum|run e2fsck|bad tree block|transid verify failed|iget: `)

	blockIOError = regexp.MustCompile(`^(?:(?:\w+: )?[\w/ ]+ error, dev ([^ ,]+),|Buffer I/O error on dev(?:ice)? ([^ ,]+),|(\S+): writeback error)`)
	// A device may refuse these, and the kernel does without.
	optionalRequest = regexp.MustCompile(`operation not supported error|:\((?:DISCARD|WRITE_ZEROES|WRITE_SAME)\)`)
	attached        = regexp.MustCompile(`^(?:(\S+): detected capacity change from 0 |rbd: (rbd\d+): capacity \d+ features)`)
)

// Devices groups the kernel's lines by the device that they name, and keeps the result
// after the lines have left the ring buffer. The zero value is ready for use.
type Devices struct {
	last    facts.KernelLine
	reports map[string]facts.KernelReport
	damage  map[string]facts.Damage
}

// Filesystems returns a report for each device name.
func Filesystems(lines []facts.KernelLine) map[string]facts.KernelReport {
	var devices Devices
	devices.Update(lines)
	return devices.reports
}

// Update takes a Follower's lines, and reads those that it has not seen.
func (d *Devices) Update(lines []facts.KernelLine) {
	if d.reports == nil {
		d.reports, d.damage = map[string]facts.KernelReport{}, map[string]facts.Damage{}
	}
	unseen := len(lines)
	for unseen > 0 && lines[unseen-1] != d.last {
		unseen--
	}
	for _, line := range lines[unseen:] {
		d.add(line)
		d.last = line
	}
}

// Report returns what is known of a device. Names are reused, so a report is reset at each mount or attach.
func (d *Devices) Report(name string) facts.KernelReport { return d.reports[name] }

// Forget resets a report. Call it when the name has passed to another volume, which the log does not always show.
func (d *Devices) Forget(name string) { delete(d.reports, name) }

// Damage returns the reports of corruption, by device name. They outlast the device, which a driver detaches when the mount fails.
func (d *Devices) Damage() []facts.Damage {
	return slices.SortedFunc(maps.Values(d.damage), func(a, b facts.Damage) int { return cmp.Compare(a.DeviceName, b.DeviceName) })
}

func (d *Devices) add(line facts.KernelLine) {
	if m := filesystemMessage.FindStringSubmatch(line.Text); m != nil {
		d.addFilesystemLine(line, m[1], m[2], m[3])
	} else if m := attached.FindStringSubmatch(line.Text); m != nil {
		d.Forget(cmp.Or(m[1:]...))
	} else if m := blockIOError.FindStringSubmatch(line.Text); m != nil && !optionalRequest.MatchString(line.Text) {
		name := cmp.Or(m[1:]...)
		report := d.reports[name]
		report.IOErrors = extend(report.IOErrors, line)
		d.reports[name] = report
	}
}

func (d *Devices) addFilesystemLine(line facts.KernelLine, severity, name, message string) {
	report := d.reports[name]
	switch kind := kindOfFilesystem(message); {
	case kind == facts.DeviceMounted:
		report = facts.KernelReport{Complete: true}
	case kind == facts.ForcedReadOnly:
		report.ForcedReadOnly = cmp.Or(report.ForcedReadOnly, line.Time)
	case kind == facts.FilesystemShutDown:
		report.ShutDown = cmp.Or(report.ShutDown, line)
	case kind == facts.IOFailed:
		report.IOErrors = extend(report.IOErrors, line)
	case kind == facts.FilesystemDamaged && line.Time.Sub(d.damage[name].Time) > time.Second: // The first of a burst says the most.
		d.damage[name] = facts.Damage{DeviceName: name, KernelLine: line}
	}
	if severity == "error" {
		report.FirstError = cmp.Or(report.FirstError, line.Text)
	}
	d.reports[name] = report
}

func kindOfFilesystem(message string) facts.KernelKind {
	switch {
	case mounted.MatchString(message):
		return facts.DeviceMounted
	case message == "Remounting filesystem read-only", message == "forced readonly":
		return facts.ForcedReadOnly
	case shutDown.MatchString(message):
		return facts.FilesystemShutDown
	case filesystemIOError.MatchString(message):
		return facts.IOFailed
	case damage.MatchString(message):
		return facts.FilesystemDamaged
	default:
		return 0
	}
}

func extend(run facts.IOErrors, line facts.KernelLine) facts.IOErrors {
	if run.Last.IsZero() || line.Time.Sub(run.Last) > facts.IOErrorQuiet {
		run.First = line
	}
	run.Last = line.Time
	return run
}
