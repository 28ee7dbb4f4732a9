package cluster

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	storagev1 "k8s.io/api/storage/v1"

	"github.com/nodesleuth/nodesleuth/deploy/lab"
)

const (
	// apiServerGrace is how long an apiserver may take to stop. Left alone, it would wait a minute for its watches.
	apiServerGrace    = 5 * time.Second
	apiServerAttempts = 3
)

// RestartAPIServer stops the first apiserver, starts it with the same flags, and waits until it is ready.
func (c *Cluster) RestartAPIServer(ctx context.Context) error {
	const unit = "apiserver"
	pid, err := c.Control.MainPID(ctx, unit)
	if err != nil {
		return err
	}
	process := filepath.Join(c.Control.Root(), "proc", pid)
	commandLine, err := os.ReadFile(filepath.Join(process, "cmdline"))
	if err != nil {
		return err
	}
	if err := c.Control.Script(ctx, `
		gone() { timeout $1 tail --pid=%[1]s --sleep-interval=0.1 --follow /dev/null; }
		kill -TERM %[1]s
		gone %[2]f || { kill -KILL %[1]s || true; gone %[3]f; }`, pid, apiServerGrace.Seconds(), lab.AwaitLimit.Seconds()); err != nil {
		return err
	}
	// On a busy machine it may give up on its own start-up hooks. A kubelet would start it again.
	for attempt := 1; ; attempt++ {
		server, err := c.Control.Spawn(unit, strings.Split(strings.TrimSuffix(string(commandLine), "\x00"), "\x00")...)
		if err != nil {
			return err
		}
		err = server.Await(ctx, func(ctx context.Context) error { return c.ping(ctx, APIServerAddress, "/readyz") })
		if hasExited := errors.Is(err, context.Canceled) && ctx.Err() == nil; !hasExited || attempt == apiServerAttempts {
			return err
		}
	}
}

// RotateJournal starts new journal files, and deletes all but the newest of the old ones.
func (w *Worker) RotateJournal(ctx context.Context) error {
	return w.Script(ctx, "journalctl --rotate; journalctl --vacuum-files=2")
}

// Drain cordons the worker, evicts its pods, and waits until their volumes are detached.
func (w *Worker) Drain(ctx context.Context) error {
	if _, err := w.Cluster.Kubectl(ctx, "drain", w.Name, "--ignore-daemonsets", "--force", "--timeout="+lab.AwaitLimit.String()); err != nil {
		return err
	}
	return lab.Await(ctx, func(ctx context.Context) error {
		var attachments storagev1.VolumeAttachmentList
		err := w.Cluster.Get(ctx, AttachmentsPath, &attachments)
		if slices.ContainsFunc(attachments.Items, func(a storagev1.VolumeAttachment) bool { return a.Spec.NodeName == w.Name }) {
			return fmt.Errorf("a volume is still attached to %s", w.Name)
		}
		return err
	})
}
