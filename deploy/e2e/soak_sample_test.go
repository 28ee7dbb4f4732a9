//go:build root && soak

package e2e

import (
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"regexp"
	"strconv"

	"github.com/prometheus/procfs"

	"github.com/nodesleuth/nodesleuth/deploy/lab/cluster"
)

var goroutinesMetric = regexp.MustCompile(`(?m)^go_goroutines (\d+)$`)

// sampleAgent counts anonymous memory only. The rest is the executable and the journal, which the kernel can drop.
func sampleAgent(ctx context.Context, w *cluster.Worker) (sample soakSample, err error) {
	proc, err := procfs.NewFS(w.Root() + "/proc")
	if err != nil {
		return sample, err
	}
	processes, err := proc.AllProcs()
	if err != nil {
		return sample, err
	}
	for _, process := range processes {
		executable, _ := process.Executable()
		if filepath.Base(executable) != "nodesleuth" {
			continue
		}
		status, statusErr := process.NewStatus()
		stat, statErr := process.Stat()
		descriptors, err := process.FileDescriptorsLen()
		if errors.Join(statusErr, statErr, err) != nil {
			continue // It has just exited.
		}
		sample.processes++
		sample.memoryKiB += int((status.RssAnon + status.VmSwap) >> 10)
		sample.threads += stat.NumThreads
		sample.descriptors += descriptors
	}
	if sample.processes == 0 {
		return sample, errors.New("no agent runs on " + w.Name)
	}
	metrics, err := w.Run(ctx, "busybox", "wget", "-qO-", "http://127.0.0.1:20262/metrics")
	found := goroutinesMetric.FindStringSubmatch(metrics)
	if found == nil {
		return sample, errors.Join(err, fmt.Errorf("the agent on %s tells of no goroutines", w.Name))
	}
	sample.goroutines, err = strconv.Atoi(found[1])
	return sample, err
}
