package sandboxes

import (
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/nodesleuth/nodesleuth/probes/facts"
	"github.com/nodesleuth/nodesleuth/probes/internal/probe"
	"github.com/nodesleuth/nodesleuth/probes/internal/threads"
)

const (
	// progressAfter spares most pods that start or stop normally any reads.
	progressAfter = 3 * time.Second
	// After settledAfter without a change, the node is read only every settledPeriod. A pod can be stuck for weeks.
	settledAfter, settledPeriod = time.Minute, 12 * time.Second
)

// ProgressProbe finds out how far the runtime has come with the pods that are starting or stopping. It is not safe for concurrent use.
type ProgressProbe struct {
	probe.Passive
	env      *probe.Env
	networks cniResults
	guard    threads.Guard
	last     map[string]facts.SandboxState
	// mounts counts each pod's, as of the last read.
	mounts        map[string]int
	read, changed time.Time
}

// NewProgressProbe returns a ProgressProbe for the host.
func NewProgressProbe(env *probe.Env) *ProgressProbe { return &ProgressProbe{env: env} }

// Name implements probes.Probe.
func (*ProgressProbe) Name() facts.ProbeName { return facts.PodProgressProbe }

// Observe fills in Sandboxes. It needs the pods and the mounts. What it cannot read stays unknown, so it never fails.
func (p *ProgressProbe) Observe(snapshot *facts.Snapshot, now time.Time) facts.Health {
	pods, mounts := inTransit(snapshot, now), map[string]int{}
	if len(pods) == 0 {
		p.last, p.networks = nil, cniResults{}
		return facts.Idle()
	}
	for _, mount := range snapshot.Mounts.Volumes {
		mounts[mount.PodDirUID]++
	}
	for uid := range pods {
		if _, known := p.last[uid]; !known || mounts[uid] != p.mounts[uid] {
			p.changed = now
		}
	}
	if now.Sub(p.changed) < settledAfter || now.Sub(p.read) >= settledPeriod {
		p.last, p.mounts, p.read = p.readAll(snapshot, pods, mounts, now), mounts, now
	}
	snapshot.Sandboxes = p.last
	snapshot.CNI.Added, snapshot.CNI.Deleted, snapshot.CNI.HasCache = p.networks.added, p.networks.deleted, p.networks.byFile != nil
	return facts.Idle()
}

// inTransit returns, by DirUID, the pods that have their volumes and have not started, those whose sandboxes fail, and those that are being deleted.
func inTransit(snapshot *facts.Snapshot, now time.Time) map[string]*facts.Pod {
	pods, failing := map[string]*facts.Pod{}, map[string]bool{}
	for i := range snapshot.Log.Series {
		if series := &snapshot.Log.Series[i]; series.IsOfSandbox() && now.Sub(series.Time) <= facts.SandboxRetry {
			failing[series.Pod.UID] = true
		}
	}
	for i := range snapshot.Pods.Items {
		pod := &snapshot.Pods.Items[i]
		// In the second case, a sidecar or another container already runs.
		starting := (snapshot.Mounts.Progress[pod.DirUID].Sandbox || (pod.State == facts.PodStarted && pod.Next.IsUnderWay())) && now.Sub(pod.Admitted) >= progressAfter
		if starting || failing[pod.DirUID] || (!pod.DeleteBy.IsZero() && !pod.Deletion.Released && now.Sub(pod.Deletion.Asked) >= progressAfter) {
			pods[pod.DirUID] = pod
		}
	}
	return pods
}

func (p *ProgressProbe) readAll(snapshot *facts.Snapshot, pods map[string]*facts.Pod, mounts map[string]int, now time.Time) map[string]facts.SandboxState {
	var byPod map[string]groups
	cgroups, err := findTree(filepath.Join(p.env.SysDir(), "fs/cgroup"))
	if err == nil {
		byPod, _ = cgroups.podGroups(func(uid string) bool { return pods[uid] != nil }) // The probe "runtime" reports these errors.
	}
	p.networks.refresh(filepath.Join(snapshot.Mounts.Root, "var/lib/cni/results"), p.env.Node.Booted, now)

	states := make(map[string]facts.SandboxState, len(pods))
	for uid, pod := range pods {
		state := readLogDir(filepath.Join(p.env.HostRoot, "var/log/pods", pod.Namespace+"_"+pod.Name+"_"+uid))
		state.Running, state.HasCgroup = len(cgroups.firstMembers(byPod[uid].containers)), byPod[uid].pod != ""
		state.Network, state.Connected = p.networks.stateOf(pod)
		if mayBeInExecHook(pod) {
			state.Execs = p.readExecs(cgroups, byPod[uid].containers, uid)
		}

		before, known := p.last[uid]
		// Only a new container counts: the kubelet collects the logs of old ones each minute, however stuck their pod is.
		created := slices.ContainsFunc(state.Created, func(name string) bool { return !slices.Contains(before.Created, name) })
		if state.Changed = before.Changed; known && (state.Running != before.Running || state.Network != before.Network || created || mounts[uid] != p.mounts[uid]) {
			state.Changed, p.changed = now, now
		}
		states[uid] = state
	}
	return states
}

// readLogDir fills in Begun and Created. The kubelet makes the directory as the first step of a sandbox, and one in it for each container.
func readLogDir(dir string) (state facts.SandboxState) {
	info, err := os.Lstat(dir)
	if err != nil {
		return state
	}
	state.Begun = info.ModTime()
	entries, _ := os.ReadDir(dir) // The pod may have gone.
	for _, entry := range entries {
		state.Created = append(state.Created, entry.Name())
	}
	return state
}
