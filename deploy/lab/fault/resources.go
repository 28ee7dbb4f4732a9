package fault

import (
	"context"
	"strconv"
	"strings"

	"github.com/nodesleuth/nodesleuth/deploy/lab"
	"github.com/nodesleuth/nodesleuth/deploy/lab/cluster"
)

// PodsDir is where a worker's kubelet keeps the pods' directories.
const PodsDir = "/var/lib/kubelet/pods"

// ShrinkPodsDir gives PodsDir a filesystem of 4 MiB, which is 95 % full. The pods that are there keep their old directories.
func ShrinkPodsDir(ctx context.Context, w *cluster.Worker) error {
	return w.Script(ctx, `
		mkdir /run/small
		mount -t tmpfs -o size=4m --make-private tmpfs /run/small
		for dir in %[1]s/*; do
			mkdir /run/small/${dir##*/}
			mount --rbind $dir /run/small/${dir##*/}
		done
		mount --rbind /run/small %[1]s
		head -c 3892K /dev/zero >%[1]s/.ballast`, PodsDir)
}

// FillPodsDir takes the last bytes of the filesystem that ShrinkPodsDir made. It refuses to fill any other.
func FillPodsDir(ctx context.Context, w *cluster.Worker) (lab.Undo, error) {
	return undoBy(w, "rm "+PodsDir+"/.fill"), w.Script(ctx, `
		[ -e %[1]s/.ballast ]
		! head -c 4M /dev/zero >%[1]s/.fill 2>/dev/null`, PodsDir)
}

// UseUpInodes leaves no inode free in the worker's own /run, which has the runtime's state.
func UseUpInodes(ctx context.Context, w *cluster.Worker) (lab.Undo, error) {
	return undoBy(w, "mount -o remount,nr_inodes=1m /run; rm -r /run/files"), w.Script(ctx, `
		mkdir /run/files
		mount -o remount,nr_inodes=$(( $(df --output=iused /run | tail -n 1) + 1000 )) /run
		cd /run/files
		! touch $(seq 2000) 2>/dev/null`)
}

// LimitPIDs lets the worker's pods have no more threads than they have now. With a UID, it lets only that pod start none.
func LimitPIDs(ctx context.Context, w *cluster.Worker, podUID string) (lab.Undo, error) {
	find := "cd /sys/fs/cgroup; [ ! -d pids ] || cd pids; cd kubepods; "
	if podUID != "" {
		return undoBy(w, find+"echo max | tee */pod"+podUID+"/pids.max"), w.Script(ctx, "%s echo 1 | tee */pod%s/pids.max", find, podUID)
	}
	return undoBy(w, find+"echo max >pids.max"), w.Script(ctx, "%s cat pids.current >pids.max", find)
}

// LimitDescriptors lets containerd open only a few more files than it has open now. It returns containerd's pid too.
func LimitDescriptors(ctx context.Context, w *cluster.Worker) (undo lab.Undo, pid int, err error) {
	out, err := w.Run(ctx, "sh", "-ec", `
		pid=$(pgrep -x containerd)
		echo $pid $(prlimit --pid $pid --nofile --output SOFT --noheadings)
		prlimit --pid $pid --nofile=$(( $(ls /proc/$pid/fd | wc -l) + 2 )):`)
	if err != nil {
		return nil, 0, err
	}
	process, before, _ := strings.Cut(strings.TrimSpace(out), " ")
	pid, err = strconv.Atoi(process)
	return undoBy(w, "prlimit --pid "+process+" --nofile="+before+":"), pid, err
}

func undoBy(w *cluster.Worker, commands string) lab.Undo {
	return func(ctx context.Context) error { return w.Script(ctx, "%s", commands) }
}
