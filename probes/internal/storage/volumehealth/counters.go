package volumehealth

import (
	"bytes"
	"cmp"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/prometheus/procfs"

	"github.com/nodesleuth/nodesleuth/probes/facts"
)

// blockCounters count one device's requests.
type blockCounters struct {
	name                string
	number              facts.DeviceNumber
	inFlight, completed uint64
}

// Fields of /proc/diskstats. Kernels before 4.18 have statOldest of them.
const (
	statMajor    = 0
	statMinor    = 1
	statName     = 2
	statReads    = 3
	statWrites   = 7
	statInFlight = 11
	statDiscards = 14
	statFlushes  = 18
	statOldest   = 14
)

// diskstats reads /proc/diskstats. It parses that itself, because procfs's parser costs more than the rest of a quiet pass.
type diskstats struct {
	// The file does not state its size, so the buffer is kept.
	buffer bytes.Buffer
	// lines and counters are those of the last read. Most disks are idle, and a line that has not changed is not parsed again.
	lines    []string
	counters []blockCounters
}

// read returns a slice that is valid until the next call.
func (d *diskstats) read(procDir string) ([]blockCounters, error) {
	file, err := os.Open(filepath.Join(procDir, "diskstats"))
	if err != nil {
		return nil, err
	}
	defer func() { _ = file.Close() }()
	d.buffer.Reset()
	if _, err := d.buffer.ReadFrom(file); err != nil {
		return nil, err
	}
	n := 0
	for line := range bytes.Lines(d.buffer.Bytes()) {
		if n == len(d.lines) {
			d.lines, d.counters = append(d.lines, ""), append(d.counters, blockCounters{})
		}
		if d.lines[n] != string(line) {
			text := string(line)
			counters, err := parseCounters(strings.Fields(text))
			if err != nil {
				return nil, err
			}
			d.lines[n], d.counters[n] = text, counters
		}
		n++
	}
	return d.counters[:n], nil
}

// parseCounters returns zero for a line that is too short.
func parseCounters(fields []string) (counters blockCounters, err error) {
	if len(fields) < statOldest {
		return counters, nil
	}
	number := func(field int) uint64 {
		if field >= len(fields) {
			return 0
		}
		n, bad := strconv.ParseUint(fields[field], 10, 64)
		err = cmp.Or(err, bad)
		return n
	}
	counters = blockCounters{
		name:      fields[statName],
		number:    facts.DeviceNumber{Major: int(number(statMajor)), Minor: int(number(statMinor))},
		inFlight:  number(statInFlight),
		completed: number(statReads) + number(statWrites) + number(statDiscards) + number(statFlushes),
	}
	return counters, err
}

// notProgress lists the NFS operations that show no useful progress: the helper's own calls, and those that renew a lease.
var notProgress = []string{"FSSTAT", "STATFS", "NULL", "RENEW", "SEQUENCE"}

// nfsCounters count a filesystem's successful requests, and all the replies from its server.
type nfsCounters struct{ succeeded, received uint64 }

// readNFSCounters returns the counters by mount point. If they cannot be read, the probe relies on its calls alone.
func readNFSCounters(procDir string, pid int) map[string]nfsCounters {
	host, err := procfs.NewFS(procDir)
	if err != nil {
		return nil
	}
	process, err := host.Proc(pid)
	if err != nil {
		return nil
	}
	mounts, _ := process.MountStats()
	all := map[string]nfsCounters{}
	for _, mount := range mounts {
		stats, isNFS := mount.Stats.(*procfs.MountStatsNFS)
		if !isNFS {
			continue
		}
		var counters nfsCounters
		for _, op := range stats.Operations {
			// Before Linux 5.3, timeouts are the only errors that are counted.
			if !slices.Contains(notProgress, op.Operation) {
				counters.succeeded += op.Requests - min(op.Requests, max(op.Errors, op.MajorTimeouts))
			}
		}
		for _, transport := range stats.Transport {
			counters.received += transport.Receives
		}
		all[mount.Mount] = counters
	}
	return all
}
