//go:build linux

package main

import (
	"context"
	"fmt"
	"os"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/nodesleuth/nodesleuth/deploy/lab/cluster"
)

const (
	logPipe = "/run/kubelet.pipe"
	// pipeAtom is the largest atomic write to a pipe. Staying within it keeps the kubelet's lines from landing inside ours.
	pipeAtom = 4096
)

// kubeletLog is a pipe to journald, which the kubelet writes to as well.
// Its lines thus queue behind the bench's, as they would behind a flood of its own.
type kubeletLog struct {
	worker *cluster.Worker
	pipe   *os.File
}

// shareKubeletLog routes the kubelet's log through a pipe that the bench can write to, and lifts journald's rate limit.
func shareKubeletLog(ctx context.Context, w *cluster.Worker) (*kubeletLog, error) {
	if err := os.WriteFile(w.Root()+"/run/systemd/journald.conf.d/bench.conf", []byte("[Journal]\nRateLimitBurst=0\n"), 0o600); err != nil {
		return nil, err
	}
	if err := w.RestartJournald(ctx); err != nil {
		return nil, err
	}
	if err := unix.Mkfifo(w.Root()+logPipe, 0o600); err != nil {
		return nil, err
	}
	pipe, err := os.OpenFile(w.Root()+logPipe, os.O_RDWR, 0)
	if err != nil {
		return nil, err
	}
	l := &kubeletLog{worker: w, pipe: pipe}
	if _, err := w.Spawn("kubelet", "systemd-cat", "--identifier=kubelet", "cat", logPipe); err != nil {
		return l, err
	}
	return l, l.restartKubelet()
}

func (l *kubeletLog) restartKubelet() error {
	return l.worker.RelaunchKubelet("kubelet", "sh", "-c", `exec kubelet "$@" 2>`+logPipe, "sh")
}

// A wording returns the severity of line number i, and the text that follows the pid in its header.
type wording func(i int) (severity byte, rest string)

// write logs as the kubelet, at no more than perSecond.
func (l *kubeletLog) write(ctx context.Context, count, perSecond int, word wording) error {
	pid, err := l.worker.Run(ctx, "busybox", "pidof", "kubelet")
	if err != nil {
		return err
	}
	defer context.AfterFunc(ctx, func() { _ = l.pipe.SetWriteDeadline(time.Now()) })()
	began, atom := time.Now(), make([]byte, 0, pipeAtom)
	for i := 0; i < count; {
		time.Sleep(time.Until(began.Add(time.Duration(i) * time.Second / time.Duration(perSecond))))
		header := fmt.Sprintf("%s %7s ", time.Now().Format("0102 15:04:05.000000"), strings.TrimSpace(pid))
		for atom = atom[:0]; i < count; i++ {
			severity, rest := word(i)
			if len(atom)+len(header)+len(rest)+2 > pipeAtom {
				break
			}
			atom = append(append(append(append(atom, severity), header...), rest...), '\n')
		}
		if _, err := l.pipe.Write(atom); err != nil {
			return err
		}
	}
	return nil
}
