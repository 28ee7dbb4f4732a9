package kubelet

import (
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/prometheus/procfs"

	"github.com/nodesleuth/nodesleuth/probes/facts"
	"github.com/nodesleuth/nodesleuth/probes/internal/probe"
	"github.com/nodesleuth/nodesleuth/probes/internal/procdir"
	"github.com/nodesleuth/nodesleuth/probes/internal/sysfs"
	"github.com/nodesleuth/nodesleuth/probes/quote"
)

// idleTick is how long an idle process takes to use one tick of 10 ms, for Go's garbage collector and its timers.
// A working kubelet lists its containers every second, and uses many times that.
const idleTick = 10 * time.Second

// activity detects a process that has stopped using the CPU.
type activity struct {
	pid     int
	started uint64
	// ticks is the process's CPU time at since, the last pass that found it to have worked.
	ticks uint
	since time.Time
	// lastTicks is its CPU time at the last pass.
	lastTicks uint
	// hasWorked says that some process has been seen to use the CPU.
	hasWorked bool
}

// observeActivity returns since when the process has been idle, or zero, and what holds it.
func (p *Probe) observeActivity(pid int, now time.Time) (idle time.Time, freeze facts.Freeze) {
	stat, ok := p.finder.stat(pid)
	if !ok {
		p.activity = activity{}
		return idle, freeze
	}
	return p.noteActivity(stat, now)
}

func (p *Probe) noteActivity(stat procfs.ProcStat, now time.Time) (idle time.Time, freeze facts.Freeze) {
	a, pid := &p.activity, stat.PID
	ticks, isNew := stat.UTime+stat.STime, a.pid != pid
	// A process under strace is often stopped too, but goes on using the CPU.
	if isNew || ticks == a.lastTicks {
		freeze = freezeOf(p.env, pid, stat.State)
	}
	if freeze != p.state.Freeze && freeze != (facts.Freeze{}) && p.observed.After(a.since) {
		a.since = p.observed
	}
	a.hasWorked, a.lastTicks = a.hasWorked || (!isNew && ticks != a.lastTicks), ticks
	if isNew || ticks-a.ticks > 1+uint(max(0, now.Sub(a.since))/idleTick) {
		a.pid, a.started, a.ticks, a.since = pid, stat.Starttime, ticks, now
		if freeze == (facts.Freeze{}) {
			return idle, freeze
		}
	}
	return a.since, freeze
}

func freezeOf(env *probe.Env, pid int, state string) facts.Freeze {
	process := procdir.Dir(filepath.Join(env.ProcDir(), strconv.Itoa(pid)))
	switch state {
	case "T":
		return facts.Freeze{Signal: true}
	case "t":
		tracer := procdir.Field(process.Text("status"), "TracerPid")
		id, _ := strconv.Atoi(tracer) // It is 0 for a tracer outside this pid namespace.
		name := procdir.Dir(filepath.Join(env.ProcDir(), tracer)).Text("comm")
		return facts.Freeze{Signal: id == 0, Tracer: facts.Process{PID: id, Name: quote.Clean(name)}}
	default:
		return facts.Freeze{CgroupFile: quote.Clean(freezingFile(env.HostRoot, process.Text("cgroup")))}
	}
}

// freezingFile takes /proc/PID/cgroup. It returns the control file of the process's cgroup, or of the ancestor, that has been told to freeze.
func freezingFile(hostRoot, cgroups string) string {
	const mount = "/sys/fs/cgroup"
	for line := range strings.Lines(cgroups) {
		fields := strings.SplitN(strings.TrimSpace(line), ":", 3)
		if len(fields) < 3 {
			continue
		}
		roots, flag, control := []string{mount, mount + "/unified"}, "cgroup.freeze", "cgroup.freeze"
		if slices.Contains(strings.Split(fields[1], ","), "freezer") {
			roots, flag, control = []string{mount + "/freezer"}, "freezer.self_freezing", "freezer.state"
		} else if fields[1] != "" {
			continue
		}
		// Seen from a container's cgroup namespace, the path starts with "/..". Clean drops that.
		for group := filepath.Clean("/" + fields[2]); ; group = filepath.Dir(group) {
			for _, root := range roots {
				if sysfs.Text(filepath.Join(hostRoot, root, group), flag) == "1" {
					return filepath.Join(root, group, control)
				}
			}
			if group == "/" {
				break
			}
		}
	}
	return ""
}
