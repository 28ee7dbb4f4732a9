package journal

import (
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/prometheus/procfs"

	"github.com/nodesleuth/nodesleuth/probes/internal/logs/journal/reader"
	"github.com/nodesleuth/nodesleuth/probes/internal/procdir"
	"github.com/nodesleuth/nodesleuth/probes/internal/unixsock"
)

const (
	// stoppedFor and unreadFor outlast what is normal: a tracer stops journald for moments, and a busy machine delays it for seconds.
	stoppedFor, unreadFor = 2 * time.Second, 10 * time.Second
	// recheckPeriod is how often journald is checked while it may be stuck.
	recheckPeriod = 250 * time.Millisecond
	// rescanPeriod is how often all processes are searched while no journald is known.
	rescanPeriod = 30 * time.Second

	restartJournald = "systemctl restart systemd-journald"
)

// A sample shows from outside whether journald accepts lines. The journal itself cannot
// show that, because a stuck journald and a quiet kubelet both leave it unchanged.
type sample struct {
	// stoppedPID is journald's, if a signal or a tracer has stopped it.
	stoppedPID int
	stream     stream
	// newest is the time of the last entry read, from any unit.
	newest time.Time
}

// stream is the state of the socket on which the unit writes to journald.
type stream struct {
	// unread is the memory that the socket uses for lines that journald has not read.
	unread uint32
	closed bool
}

// streamOf returns the state of a process's standard error. It is zero if that is no Unix socket, or cannot be read.
func streamOf(procDir string, pid int) stream {
	inode, ok := unixsock.Inode(procdir.Dir(filepath.Join(procDir, strconv.Itoa(pid))), "2")
	if !ok {
		return stream{}
	}
	socket, _ := unixsock.Query(inode)
	return stream{unread: socket.Unread, closed: socket.Closed}
}

// stall detects a series of samples that shows no progress for too long.
type stall struct {
	last sample
	// since is when the samples stopped showing progress. It is zero while journald is idle and well.
	since time.Time
}

// add reports true if journald works, and an error if it is stuck. It returns false and nil while it is too early to tell.
func (s *stall) add(next sample, now time.Time) (works bool, _ error) {
	last := s.last
	s.last = next
	if next.stoppedPID == 0 && next.stream == (stream{}) {
		s.since = time.Time{}
		return true, nil
	}
	progress := !next.stream.closed && (next.stream.unread < last.stream.unread || (!last.newest.IsZero() && !next.newest.Equal(last.newest)))
	if s.since.IsZero() || progress {
		works, s.since = !s.since.IsZero(), now
		return works, nil
	}
	switch waited := now.Sub(s.since); {
	case next.stoppedPID != 0 && waited >= stoppedFor:
		return false, fmt.Errorf("journald (pid %d) is stopped, so the kubelet's lines do not reach the journal: resume it with kill -CONT %[1]d, or run %s", next.stoppedPID, restartJournald)
	case waited < unreadFor:
		return false, nil
	case next.stream.closed:
		return false, errors.New("journald has closed the kubelet's log stream, so its lines are lost: see that systemd-journald runs, and then restart the kubelet")
	default:
		return false, errors.New("journald does not read the lines that the kubelet has written: check the disk that holds the journal, and run " + restartJournald)
	}
}

// watchJournald updates t.journald until ctx ends. It writes nothing to the journal, and sends journald nothing.
func (t *Tailer) watchJournald(ctx context.Context) {
	procDir := filepath.Join(t.config.HostRoot, "proc")
	daemon := daemon{procDir: procDir}
	var stall stall
	for {
		now := time.Now()
		next := sample{stoppedPID: daemon.stoppedPID(now), stream: streamOf(procDir, t.config.Writer())}
		t.mu.Lock()
		next.newest = t.newest
		works, err := stall.add(next, now)
		if works || err != nil {
			t.journald = t.journald.After(err, now)
		}
		t.mu.Unlock()
		pause := reader.IdlePeriod
		if !works && err == nil {
			pause = recheckPeriod
		}
		select {
		case <-ctx.Done():
			return
		case <-time.After(pause):
		}
	}
}

// daemon follows the host's journald across its restarts.
type daemon struct {
	procDir string
	// process is nil while none is known.
	process *procfs.Proc
	started uint64
	scanned time.Time
}

// stoppedPID returns journald's pid if it is stopped, and otherwise 0.
func (d *daemon) stoppedPID(now time.Time) int {
	if d.process != nil {
		if stat, err := d.process.Stat(); err == nil && stat.Starttime == d.started {
			return pidIfStopped(stat)
		}
		d.process, d.scanned = nil, time.Time{}
	}
	if now.Sub(d.scanned) < rescanPeriod {
		return 0
	}
	d.scanned = now
	proc, err := procfs.NewFS(d.procDir)
	if err != nil {
		return 0
	}
	all, _ := proc.AllProcs() // Without the process, the kubelet's stream still shows a stall.
	for _, process := range all {
		if !isHostsJournald(process) {
			continue
		}
		if stat, err := process.Stat(); err == nil {
			d.process, d.started = &process, stat.Starttime
			return pidIfStopped(stat)
		}
	}
	return 0
}

func pidIfStopped(stat procfs.ProcStat) int {
	if strings.EqualFold(stat.State, "T") {
		return stat.PID
	}
	return 0
}

// isHostsJournald rejects the journald of a container or of a journal namespace, and any other process with that name.
func isHostsJournald(process procfs.Proc) bool {
	if name, _ := process.Comm(); name != "systemd-journal" {
		return false
	}
	groups, _ := process.Cgroups() // It may have just ended.
	status, err := process.NewStatus()
	return err == nil && len(status.NSpids) <= 1 &&
		slices.ContainsFunc(groups, func(group procfs.Cgroup) bool { return filepath.Base(group.Path) == reader.JournaldUnit })
}
