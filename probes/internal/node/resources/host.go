package resources

import (
	"cmp"
	"errors"
	"fmt"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/nodesleuth/nodesleuth/probes/facts"
	"github.com/nodesleuth/nodesleuth/probes/internal/cgroup"
	"github.com/nodesleuth/nodesleuth/probes/internal/probe"
	"github.com/nodesleuth/nodesleuth/probes/internal/procdir"
	"github.com/nodesleuth/nodesleuth/probes/internal/sysfs"
	"github.com/nodesleuth/nodesleuth/probes/internal/threads"
	"github.com/nodesleuth/nodesleuth/probes/quote"
)

// host makes one measurement.
type host struct {
	procDir, cgroupDir string
	kubelet            facts.Kubelet
	// daemons returns the processes of the kubelet and the runtime. It and inotify search only once.
	daemons func() []process
	inotify func() (instances, watches facts.Limit)
}

func newHost(env *probe.Env, kubelet facts.Kubelet) *host {
	h := &host{procDir: env.ProcDir(), cgroupDir: filepath.Join(env.SysDir(), "fs/cgroup"), kubelet: kubelet}
	h.daemons, h.inotify = sync.OnceValue(h.findDaemons), sync.OnceValues(h.countInotify)
	return h
}

func (h *host) measure(checks facts.ResourceChecks) (found facts.Resources, err error) {
	if checks.Disks {
		found.Disks, err = h.disks()
	}
	for _, kind := range checks.Limits {
		limits, limitErr := h.reachedLimits(kind)
		found.Limits, err = append(found.Limits, limits...), errors.Join(err, limitErr)
	}
	if err != nil {
		err = fmt.Errorf("cannot measure the host's disks and limits; the agent needs root, SYS_PTRACE, and the host's /proc under --host-root: %w", err)
	}
	return found, err
}

func (h *host) reachedLimits(kind facts.LimitKind) ([]facts.Limit, error) {
	switch kind {
	case facts.PIDLimit:
		return h.pidLimits()
	case facts.InotifyInstanceLimit:
		instances, _ := h.inotify()
		return h.inotifyLimit(instances, "instances")
	case facts.InotifyWatchLimit:
		_, watches := h.inotify()
		return h.inotifyLimit(watches, "watches")
	case facts.DescriptorLimit:
		return h.descriptorLimits()
	case facts.MountLimit:
		return h.mountLimit()
	default:
		return h.cgroupLimits(), nil
	}
}

// reached returns the limits that are reached, and calls top only for those.
func reached(top func(facts.Limit) facts.LimitUser, limits ...facts.Limit) (found []facts.Limit) {
	for _, limit := range limits {
		if limit.IsReached() {
			limit.Top = top(limit)
			found = append(found, limit)
		}
	}
	return found
}

// sysctl reads a limit that is one number.
func (h *host) sysctl(kind facts.LimitKind, name string, used uint64) (facts.Limit, error) {
	dir := sysfs.Dir{Path: filepath.Join(h.procDir, "sys")}
	limit := facts.Limit{Kind: kind, Sysctl: name, Max: dir.Number(strings.ReplaceAll(name, ".", "/")), Used: used}
	return limit, dir.Err
}

type process struct {
	procdir.Dir
	pid int
}

func (h *host) process(pid int) process {
	return process{procdir.Dir(filepath.Join(h.procDir, strconv.Itoa(pid))), pid}
}

// mountNamespace returns a process that has the kubelet's view of the files.
func (h *host) mountNamespace() process {
	if kubelet := h.process(h.kubelet.PID); kubelet.Text("comm") != "" {
		return kubelet
	}
	return h.process(1)
}

func processAt(dir procdir.Dir) process {
	pid, _ := strconv.Atoi(filepath.Base(string(dir))) // Only a number is listed as a process.
	return process{dir, pid}
}

// processes yields the host's processes, for at most maxScan.
func (h *host) processes(yield func(process) bool) {
	began := time.Now()
	for _, dir := range threads.Processes(h.procDir) {
		if time.Since(began) >= maxScan || !yield(processAt(dir)) {
			return
		}
	}
}

func (h *host) findDaemons() (daemons []process) {
	if h.kubelet.PID != 0 {
		daemons = append(daemons, h.process(h.kubelet.PID))
	}
	for _, dir := range threads.Runtimes(h.procDir) {
		daemons = append(daemons, processAt(dir))
	}
	return daemons
}

func (p process) name() facts.Process {
	return facts.Process{PID: p.pid, Name: quote.Clean(p.Text("comm"))}
}

func (p process) asUser(used uint64) facts.LimitUser {
	user := facts.LimitUser{Used: used, Process: p.name()}
	user.PodDirUID, user.Unit = cgroup.Place(p.Text("cgroup"))
	return user
}

// largest returns the key with the highest count. Of equals it returns the least, so that the answer is steady.
func largest[K cmp.Ordered](counts map[K]uint64) (key K, count uint64) {
	for k, n := range counts {
		if n > count || (n == count && k < key) {
			key, count = k, n
		}
	}
	return key, count
}

// topProcess returns the process with the highest count, or zero.
func (h *host) topProcess(byPID map[int]uint64) facts.LimitUser {
	if pid, used := largest(byPID); used > 0 {
		return h.process(pid).asUser(used)
	}
	return facts.LimitUser{}
}
