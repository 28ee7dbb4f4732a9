// Package sandboxes finds out when the sandboxes of pods that keep stopping were
// started, and whether the pods' processes are in the pods' cgroups.
//
// It reads the cgroup tree, /proc and the kubelet's directory, and never calls the runtime.
//
// A restart that meets the kubelet's garbage collection can erase a pod's last run, and that pod then counts only once it
// stops again.
package sandboxes

import (
	"maps"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/nodesleuth/nodesleuth/probes/facts"
	"github.com/nodesleuth/nodesleuth/probes/internal/probe"
)

const (
	// minStopped is how many pods must have been stopped before any is examined, unless the agent's own pod is among them.
	minStopped = 2
	// searchPeriod spaces out the searches for a sandbox that may never have a process.
	searchPeriod = 30 * time.Second
	// eagerSearch is how long after a change a missing sandbox is searched for in every pass, if the pod had one before or the probe is new.
	eagerSearch = 20 * time.Second
	// maxKept bounds the sandboxes, and the runs of a container, that are remembered.
	maxKept = 16
	// sameRun is how much earlier than its start a run's file may have been made.
	sameRun = 5 * time.Second
)

// Probe is not safe for concurrent use.
type Probe struct {
	probe.Passive
	env *probe.Env
	// agentPod is the UID of the pod that this process runs in, if any.
	agentPod string
	health   facts.Health
	tree     tree
	byDirUID map[string]*tracked
	// began is the time of the first pass.
	began, searched time.Time
	cgroupScan      cgroupScan
}

// tracked is a pod that was stopped lately.
type tracked struct {
	facts.Sandboxes
	sandbox process
	stops   []facts.Stop
	// changed is when its stops last changed, or its sandbox was found dead.
	changed time.Time
}

// NewProbe returns a Probe for the host.
func NewProbe(env *probe.Env) *Probe {
	return &Probe{env: env, agentPod: ownPod()}
}

// Name implements probes.Probe.
func (*Probe) Name() facts.ProbeName { return facts.RuntimeProbe }

// Observe fills in the sandboxes and cgroups of Runtime. It needs the kubelet, the pods and the mounts.
// While nothing changes, it reads one file for each pod that was stopped lately.
func (p *Probe) Observe(snapshot *facts.Snapshot, now time.Time) facts.Health {
	runtime, pods := &snapshot.Runtime, snapshot.Pods.Items
	if p.began.IsZero() {
		p.began = now
	}
	var err error
	if !p.health.Working {
		p.tree, err = findTree(filepath.Join(p.env.SysDir(), "fs/cgroup"))
	}
	if err == nil {
		runtime.Sandboxes, err = p.follow(now, stoppedLately(pods, now), filepath.Join(snapshot.Mounts.Root, snapshot.Mounts.Dir))
	}
	if err == nil {
		runtime.Cgroups, err = p.cgroups(now, pods, p.env.Targets.Cgroups(snapshot))
	}
	p.health = p.health.After(err, now)
	runtime.KubeletStopped, runtime.CgroupV2, runtime.AgentPod = snapshot.Kubelet.PID == 0, p.tree.unified, p.agentPod
	return p.health
}

func (p *Probe) follow(now time.Time, stopped []*facts.Pod, kubeletDir string) (_ map[string]facts.Sandboxes, err error) {
	if len(stopped) < minStopped && !slices.ContainsFunc(stopped, func(pod *facts.Pod) bool { return pod.DirUID == p.agentPod }) {
		p.byDirUID = nil
		return nil, nil
	}

	current, missing := make(map[string]*tracked, len(stopped)), map[string]*tracked{}
	due := now.Sub(p.searched) >= searchPeriod
	for _, pod := range stopped {
		t := p.byDirUID[pod.DirUID]
		if t == nil {
			t = new(tracked)
		}
		if !slices.Equal(t.stops, pod.Stops) {
			t.stops, t.changed = pod.Stops, now
			t.Runs = p.runs(filepath.Join(kubeletDir, "pods", pod.DirUID, "containers"), pod.Stops, t.Runs)
		}
		if t.Alive && !t.sandbox.isAlive(p.env.ProcDir()) {
			t.Alive, t.changed = false, now
		}
		if current[pod.DirUID] = t; !t.Alive {
			missing[pod.DirUID] = t
			due = due || t.changed.Equal(now) || (now.Sub(t.changed) <= eagerSearch && (len(t.Started) > 0 || now.Sub(p.began) <= eagerSearch))
		}
	}
	if p.byDirUID = current; due && len(missing) > 0 {
		p.searched, err = now, p.search(missing)
	}

	result := make(map[string]facts.Sandboxes, len(current))
	for uid, t := range current {
		result[uid] = t.Sandboxes
	}
	return result, err
}

func stoppedLately(pods []facts.Pod, now time.Time) []*facts.Pod {
	var stopped []*facts.Pod
	for i := range pods {
		pod := &pods[i]
		if pod.State != facts.PodLeaving && pod.State != facts.PodFinished &&
			pod.StoppedLately(now) {
			stopped = append(stopped, pod)
		}
	}
	return stopped
}

func (p *Probe) search(missing map[string]*tracked) error {
	// The boot time is read again, since it moves when the clock is set.
	booted, err := probe.BootTime(p.env.ProcDir())
	if err != nil {
		return err
	}
	byPod, err := p.tree.podGroups(func(uid string) bool { return missing[uid] != nil })
	for uid, groups := range byPod {
		t := missing[uid]
		t.LostControllers = p.tree.lostControllers(groups.pod)
		if sandbox, ok := findSandbox(p.env.ProcDir(), uid, p.tree.members(groups.containers)); ok {
			if sandbox != t.sandbox {
				t.Started = newest(append(slices.Clone(t.Started), sandbox.startedAt(booted)))
			}
			t.sandbox, t.Alive = sandbox, true
		}
	}
	return err
}

// runs returns the known starts of a pod's containers, with any new ones added. The kubelet makes a file
// for the termination message of each run, and that file outlives the container.
func (p *Probe) runs(dir string, stops []facts.Stop, known map[string][]time.Time) map[string][]time.Time {
	runs := map[string][]time.Time{}
	maps.Copy(runs, known)
	for _, stop := range stops {
		starts := append(slices.Clone(runs[stop.Container]), stop.Started)
		files, _ := os.ReadDir(filepath.Join(dir, stop.Container)) // If this fails, only the status is used.
		for _, file := range files {
			// A later one may be of this run itself, or of the next.
			if info, err := file.Info(); err == nil && info.ModTime().After(p.env.Node.Booted) && info.ModTime().Before(stop.Started.Add(-sameRun)) {
				starts = append(starts, info.ModTime())
			}
		}
		slices.SortFunc(starts, time.Time.Compare)
		runs[stop.Container] = newest(slices.CompactFunc(starts, func(a, b time.Time) bool { return a.Sub(b).Abs() <= sameRun }))
	}
	return runs
}

func newest(times []time.Time) []time.Time { return slices.Clone(times[max(0, len(times)-maxKept):]) }
