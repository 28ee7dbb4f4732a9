package fault

import (
	"context"

	"github.com/nodesleuth/nodesleuth/deploy/lab"
	"github.com/nodesleuth/nodesleuth/deploy/lab/cluster"
)

// StopJournald sends journald SIGSTOP.
func StopJournald(_ context.Context, w *cluster.Worker) (lab.Undo, error) { return w.Journald.Freeze() }

// HangJournald freezes journald's cgroup. It then reads nothing without being in the stopped state, as when it waits for a dead disk.
func HangJournald(ctx context.Context, w *cluster.Worker) (lab.Undo, error) {
	const set = `unit=system.slice/systemd-journald.service
		cd /sys/fs/cgroup
		if [ -d freezer ]; then
			mkdir -p freezer/journald
			cat systemd/$unit/cgroup.procs >freezer/journald/cgroup.procs
			echo %s >freezer/journald/freezer.state
		else
			echo %d >$unit/cgroup.freeze
		fi`
	return func(ctx context.Context) error { return w.Script(ctx, set, "THAWED", 0) }, w.Script(ctx, set, "FROZEN", 1)
}
