package volumehealth

import (
	"path/filepath"
	"slices"
	"strconv"

	"github.com/prometheus/procfs"
	"github.com/prometheus/procfs/blockdevice"

	"github.com/nodesleuth/nodesleuth/probes/facts"
	"github.com/nodesleuth/nodesleuth/probes/internal/sysfs"
)

// blockCounters count one device's requests.
type blockCounters struct {
	name                string
	number              facts.DeviceNumber
	inFlight, completed uint64
}

func readBlockCounters(procDir, sysDir string) ([]blockCounters, error) {
	host, err := blockdevice.NewFS(procDir, sysDir)
	if err != nil {
		return nil, err
	}
	stats, err := host.ProcDiskstats()
	counters := make([]blockCounters, len(stats))
	for i, s := range stats {
		counters[i] = blockCounters{
			name:      s.DeviceName,
			number:    facts.DeviceNumber{Major: int(s.MajorNumber), Minor: int(s.MinorNumber)},
			inFlight:  s.IOsInProgress,
			completed: s.ReadIOs + s.WriteIOs + s.DiscardIOs + s.FlushRequestsCompleted,
		}
	}
	return counters, err
}

// notProgress are the helper's own calls, and those that keep up a lease.
var notProgress = []string{"FSSTAT", "STATFS", "NULL", "RENEW", "SEQUENCE"}

// nfsReplies counts the requests that have succeeded, by mount point. If they cannot be read, calls alone serve.
func nfsReplies(procDir string, pid int) map[string]uint64 {
	host, err := procfs.NewFS(procDir)
	if err != nil {
		return nil
	}
	process, err := host.Proc(pid)
	if err != nil {
		return nil
	}
	mounts, _ := process.MountStats()
	replies := map[string]uint64{}
	for _, mount := range mounts {
		stats, isNFS := mount.Stats.(*procfs.MountStatsNFS)
		if !isNFS {
			continue
		}
		for _, op := range stats.Operations {
			// Before Linux 5.3, timeouts are the only errors that are counted.
			if !slices.Contains(notProgress, op.Operation) {
				replies[mount.Mount] += op.Requests - min(op.Requests, max(op.Errors, op.MajorTimeouts))
			}
		}
	}
	return replies
}

// fuseWaiting counts the requests that a FUSE server has yet to answer. It is not known unless the host has fusectl mounted.
func fuseWaiting(root string, device facts.DeviceNumber) (count uint64, known bool) {
	connection := sysfs.Dir{Path: filepath.Join(root, "sys/fs/fuse/connections", strconv.Itoa(device.Minor))}
	count = connection.Number("waiting")
	return count, connection.Err == nil
}
