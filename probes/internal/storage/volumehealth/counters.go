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

// readBlockCounters parses diskstats itself, because procfs's parser costs more than the rest of a quiet pass.
// The file does not state its size, so the caller keeps a buffer that has already grown to fit.
func readBlockCounters(procDir string, buffer *bytes.Buffer) ([]blockCounters, error) {
	file, err := os.Open(filepath.Join(procDir, "diskstats"))
	if err != nil {
		return nil, err
	}
	defer func() { _ = file.Close() }()
	buffer.Reset()
	if _, err := buffer.ReadFrom(file); err != nil {
		return nil, err
	}
	text := buffer.String()
	counters := make([]blockCounters, 0, strings.Count(text, "\n"))
	var fields []string
	number := func(field int) uint64 {
		if field >= len(fields) {
			return 0
		}
		n, bad := strconv.ParseUint(fields[field], 10, 64)
		err = cmp.Or(err, bad)
		return n
	}
	for line := range strings.Lines(text) {
		if fields = slices.AppendSeq(fields[:0], strings.FieldsSeq(line)); len(fields) >= statOldest {
			counters = append(counters, blockCounters{
				name:      strings.Clone(fields[statName]),
				number:    facts.DeviceNumber{Major: int(number(statMajor)), Minor: int(number(statMinor))},
				inFlight:  number(statInFlight),
				completed: number(statReads) + number(statWrites) + number(statDiscards) + number(statFlushes),
			})
		}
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
