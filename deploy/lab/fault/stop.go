package fault

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"os/exec"
	"strings"
	"sync"
	"syscall"

	"github.com/nodesleuth/nodesleuth/deploy/lab"
	"github.com/nodesleuth/nodesleuth/deploy/lab/cluster"
	"github.com/nodesleuth/nodesleuth/deploy/lab/install"
)

// freezer holds a filesystem frozen until its standard input ends. Its descriptor outlives the worker's mounts.
const freezer = `trap '' HUP INT TERM PIPE
exec 3<"$1"
"$0" --freeze /dev/fd/3 || exit
echo frozen
read -r _
exec "$0" --unfreeze /dev/fd/3`

// FreezeVolume freezes the filesystem that is mounted at a path of the worker's. SIGKILL does not end a process that then writes to it.
//
// Neither does the end of the worker, so the thaw is left to a process outside the worker, which does it even if this one is killed.
func FreezeVolume(ctx context.Context, w *cluster.Worker, mountPoint string) (lab.Undo, error) {
	// Any other directory would be on one of the machine's own filesystems.
	if err := w.Script(ctx, `findmnt --noheadings --output SOURCE --mountpoint %q | grep -q '^/dev/loop[0-9]*$'`, mountPoint); err != nil {
		return nil, fmt.Errorf("%s is not the mount point of a loop device: %w", mountPoint, err)
	}
	cmd := exec.Command("sh", "-c", freezer, install.FindProgram("fsfreeze"), w.Root()+mountPoint)
	var stderr strings.Builder
	cmd.Stderr, cmd.SysProcAttr = &stderr, &syscall.SysProcAttr{Setsid: true}
	stdin, err := cmd.StdinPipe()
	if err != nil {
		return nil, err
	}
	var stdout io.Reader
	if stdout, err = cmd.StdoutPipe(); err != nil {
		return nil, err
	}
	if err := cmd.Start(); err != nil {
		return nil, err
	}
	thaw := sync.OnceValue(func() error { return errors.Join(stdin.Close(), cmd.Wait()) })
	w.OnPowerOff(func() { _ = thaw() }) // PowerOff fails if a process stays.
	if line, _ := bufio.NewReader(stdout).ReadString('\n'); line != "frozen\n" {
		return nil, fmt.Errorf("cannot freeze %s: %w: %s", mountPoint, thaw(), &stderr)
	}
	return func(context.Context) error { return thaw() }, nil
}

// FreezeShim stops the containerd shim of a pod with SIGSTOP, and gives its pid.
func FreezeShim(ctx context.Context, w *cluster.Worker, pod string) (pid string, undo lab.Undo, err error) {
	pid, err = w.Run(ctx, "sh", "-ec", `
		id=$(ctr -n k8s.io containers ls -q "labels.\"io.cri-containerd.kind\"==sandbox,labels.\"io.kubernetes.pod.name\"==$0")
		sandbox=$(cat "/run/containerd/io.containerd.runtime.v2.task/k8s.io/$id/init.pid")
		shim=$(awk '$1 == "PPid:" { print $2 }' "/proc/$sandbox/status")
		kill -STOP "$shim"
		printf %s "$shim"`, pod)
	return pid, func(ctx context.Context) error { return w.Script(ctx, "kill -CONT %s", pid) }, err
}

// HangRunc gives a pod's containers a hook that does not return, so that runc create does not either. The pod must not have started yet.
func HangRunc(ctx context.Context, w *cluster.Worker, pod string) (lab.Undo, error) {
	// runc is wrapped, since containerd has no setting that adds a hook to one pod.
	err := w.Script(ctx, `
		runc=$(command -v runc)
		mkdir /run/runc-fault; cd /run/runc-fault
		cp "$runc" runc; mkfifo gate
		cat >wrapper <<-'END'
			#!/bin/sh
			for arg; do
				if [ "$last" = --bundle ] && [ -e /run/runc-fault/gate ] && grep -q '"io.kubernetes.cri.sandbox-name":"%s"' "$arg/config.json"; then
					sed -i '1s|^{|{"hooks":{"prestart":[{"path":"/bin/cat","args":["cat","/run/runc-fault/gate"]}]},|' "$arg/config.json"
				fi
				last=$arg
			done
			exec /run/runc-fault/runc "$@"
		END
		chmod +x wrapper; mount --bind wrapper "$runc"`, pod)
	return func(ctx context.Context) error {
		return w.Script(ctx, "cd /run/runc-fault; exec 3<>gate; rm gate")
	}, err
}

// LoseLayers hides the directories of the layers that containerd has unpacked, as a cleanup by hand does. Running containers keep theirs.
func LoseLayers(ctx context.Context, w *cluster.Worker) (lab.Undo, error) {
	const snapshots = "/var/lib/containerd/io.containerd.snapshotter.v1.overlayfs/snapshots"
	undo := func(ctx context.Context) error {
		return w.Script(ctx, `cd %s; for lost in */lost; do mv "$lost" "${lost%%/*}/fs"; done`, snapshots)
	}
	return undo, w.Script(ctx, `cd %s; for busybox in */fs/bin/busybox; do mv "${busybox%%%%/*}/fs" "${busybox%%%%/*}/lost"; done`, snapshots)
}

// DeadHostMount gives the worker a FUSE mount of its own whose daemon answers nothing. Its undo ends the daemon and unmounts it.
func DeadHostMount(ctx context.Context, w *cluster.Worker, path string) (lab.Undo, error) {
	daemon, err := w.Spawn("dead-mount", "sh", "-ec",
		`mkdir -p "$0"; exec 3<>/dev/fuse; mount -i -t fuse.lab -o fd=3,rootmode=40000,user_id=0,group_id=0 nas "$0"; exec sleep infinity`, path)
	if err != nil {
		return nil, err
	}
	undo := func(ctx context.Context) error {
		_ = daemon.Stop(syscall.SIGKILL) // Its exit status is that signal.
		return w.Script(ctx, "umount --lazy --no-canonicalize %q", path)
	}
	return undo, daemon.Await(ctx, func(ctx context.Context) error { return w.Script(ctx, "grep -qF ' %s ' /proc/self/mountinfo", path) })
}
