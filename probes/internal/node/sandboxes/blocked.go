package sandboxes

import (
	"maps"
	"path/filepath"
	"slices"
	"time"

	"github.com/nodesleuth/nodesleuth/probes/facts"
	"github.com/nodesleuth/nodesleuth/probes/internal/probe"
	"github.com/nodesleuth/nodesleuth/probes/internal/procdir"
	"github.com/nodesleuth/nodesleuth/probes/internal/threads"
	"github.com/nodesleuth/nodesleuth/probes/quote"
)

const (
	// startOverdue is clearly longer than the runtime takes to start a sandbox or a container.
	startOverdue = 10 * time.Second
	// stopOverdue is the least grace that the kubelet gives, even after the period is over.
	stopOverdue = 2 * time.Second
	// minSearchPause and pausePerProcess space out the searches, which then take about 1% of a core.
	minSearchPause, pausePerProcess = 2 * time.Second, 2 * time.Millisecond
	// agentStart is how long a new agent may take to learn that a search is called for.
	agentStart = 10 * time.Second
)

// BlockedProbe searches the process table for what keeps a pod from starting or stopping. It is not safe for concurrent use.
type BlockedProbe struct {
	probe.Passive
	env      *probe.Env
	guard    threads.Guard
	networks cniResults
	last     facts.Blocked
	// sleepers are the threads that the last search found, and pods those that it was for.
	sleepers map[threads.Thread]sleeper
	pods     []string
	// began is the first pass that had the pods, and changed the last in which those to search for changed.
	began, changed, searched, notBefore time.Time
}

type sleeper struct {
	sleeps uint64
	since  time.Time
}

// NewBlockedProbe returns a BlockedProbe for the host.
func NewBlockedProbe(env *probe.Env) *BlockedProbe { return &BlockedProbe{env: env} }

// Name implements probes.Probe.
func (*BlockedProbe) Name() facts.ProbeName { return facts.BlockedProcessesProbe }

// Observe fills in Blocked. It needs the pods, the mounts and the kubelet's log. The probe "runtime" reports the errors that it can meet.
func (p *BlockedProbe) Observe(snapshot *facts.Snapshot, now time.Time) facts.Health {
	if p.began.IsZero() && len(snapshot.Pods.Items) > 0 {
		p.began = now
	}
	everyPod := !snapshot.Log.RelistsFailSince(now).IsZero()
	pods := map[string]*facts.Pod{}
	for i := range snapshot.Pods.Items {
		if pod := &snapshot.Pods.Items[i]; everyPod || isOverdue(snapshot, pod, now) {
			pods[pod.DirUID] = pod
		}
	}
	if len(pods) == 0 {
		p.last, p.sleepers, p.pods, p.networks = facts.Blocked{}, nil, nil, cniResults{}
		return facts.Idle()
	}
	uids := slices.Sorted(maps.Keys(pods))
	if !slices.Equal(uids, p.pods) {
		p.changed = now
	}
	isNew, first := now.Sub(p.began) < agentStart, p.sleepers == nil || (everyPod && len(uids) > len(p.pods))
	settled := now.Sub(p.changed) >= settledAfter && now.Sub(p.searched) < settledPeriod
	if first || now.Before(p.searched) || (!settled && !now.Before(p.notBefore)) {
		s := search{probe: p, table: readProcessTable(p.env.ProcDir()), sleepers: map[threads.Thread]sleeper{}}
		if !isNew || !first {
			s.now = now
		}
		p.last = s.run(p.membersOf(snapshot, pods, now))
		p.last.Unconfirmed = first && (everyPod || isNew) && len(s.sleepers) > 0
		p.sleepers, p.pods, p.searched = s.sleepers, uids, now
		p.notBefore = now.Add(max(minSearchPause, time.Duration(len(s.table.byPID))*pausePerProcess))
	}
	if snapshot.Blocked = p.last; p.last.Unconfirmed && isNew {
		return facts.Health{} // A new agent must first learn what the last one knew.
	}
	return facts.Idle()
}

// isOverdue reports whether the runtime should have started or stopped the pod by now.
func isOverdue(snapshot *facts.Snapshot, pod *facts.Pod, now time.Time) bool {
	if !pod.DeleteBy.IsZero() {
		return pod.State != facts.PodFinished && !pod.Deletion.Released && now.Sub(pod.DeleteBy) >= stopOverdue
	}
	next := pod.Next
	starts := snapshot.Mounts.Progress[pod.DirUID].Sandbox ||
		(pod.State == facts.PodStarted && next.Name != "" && next.Reason == "" && !next.Running && next.Exited.IsZero())
	return (starts && now.Sub(pod.Admitted) >= startOverdue && now.Sub(next.Since) >= startOverdue) ||
		slices.ContainsFunc(snapshot.Log.Series, func(s facts.Series) bool {
			return s.Kind == facts.PodSyncFailed && s.Pod.UID == pod.DirUID && now.Sub(s.Time) <= s.Kind.MaxQuiet() && (s.EndsInTimeout() || s.Step == facts.KillContainer)
		})
}

// members ties the runtime's IDs, and the processes in cgroups, to their pods' DirUIDs.
type members struct {
	byID  map[string]string
	byPID map[int]string
}

func (p *BlockedProbe) membersOf(snapshot *facts.Snapshot, pods map[string]*facts.Pod, now time.Time) members {
	m := members{byID: map[string]string{}, byPID: map[int]string{}}
	// A sandbox has its network before it has a cgroup.
	p.networks.refresh(filepath.Join(snapshot.Mounts.Root, "var/lib/cni/results"), p.env.Node.Booted, now)
	for name, result := range p.networks.byFile {
		if pods[result.pod.UID] != nil {
			m.byID[containerID.FindString(name)] = result.pod.UID
		}
	}
	if cgroups, err := findTree(filepath.Join(p.env.SysDir(), "fs/cgroup")); err == nil {
		byPod, _ := cgroups.podGroups(func(uid string) bool { return pods[uid] != nil })
		for uid, g := range byPod {
			for _, container := range g.containers {
				m.byID[containerID.FindString(filepath.Base(container))] = uid
			}
			for _, pid := range cgroups.members(g.containers) {
				m.byPID[pid] = uid
			}
		}
	}
	delete(m.byID, "")
	return m
}

// confirm notes that a thread of the process waits. It describes the wait if the search before has found that thread too.
func (s *search) confirm(process *tableEntry, t threads.Thread, uid string) (facts.BlockedProcess, bool) {
	status := t.Status()
	before, seen := s.probe.sleepers[t]
	still := seen && before.sleeps == status.Sleeps && status.State != "R"
	if !still {
		before = sleeper{status.Sleeps, s.now}
	}
	if s.sleepers[t] = before; !seen || status.State == "" {
		return facts.BlockedProcess{}, false
	}
	blocked := facts.BlockedProcess{
		Process: process.Process, PodDirUID: uid, State: status.State, Function: t.Function(), Still: still, Since: before.since, InContainer: process.inContainer,
	}
	// The registers of a thread that exits, or is stopped, still show its last call.
	if status.Asleep && !status.Exiting {
		if call := s.probe.guard.Call(t); call.NamesFile() {
			table, _ := t.Mounts() // It may have ended.
			if name, mount := s.probe.guard.Target(t, call, table); mount != nil {
				blocked.File = quote.Clean(name)
				blocked.Mount = facts.BlockedMount{
					Device: procdir.DeviceOf(mount), Path: quote.Clean(mount.Mountpoint), Type: quote.Clean(mount.FSType), Source: quote.Clean(mount.Source),
				}
			}
		}
	}
	return blocked, true
}
