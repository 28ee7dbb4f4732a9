package sandboxes

import (
	"maps"
	"slices"
	"time"

	"github.com/nodesleuth/nodesleuth/probes/facts"
	"github.com/nodesleuth/nodesleuth/probes/internal/probe"
	"github.com/nodesleuth/nodesleuth/probes/quote"
)

// minScanInterval is the least time between two walks of the whole tree.
const minScanInterval = 10 * time.Second

// cgroupScan is the last walk of every pod's cgroups.
type cgroupScan struct {
	at time.Time
	// lastStop is the latest end of a container that was known then.
	lastStop time.Time
	// reported says that a mismatch of cgroup drivers was reported at that time.
	reported bool
	byDirUID map[string]facts.PodCgroup
}

// cgroups walks the tree when the agent starts, and after a container has ended. It keeps walking while a mismatch
// is reported, or while one that was seen may still begin to do harm, which happens only under cgroup v2.
func (p *Probe) cgroups(now time.Time, pods []facts.Pod, reported bool) (map[string]facts.PodCgroup, error) {
	var lastStop time.Time
	for i := range pods {
		for _, stop := range pods[i].Stops {
			if stop.Finished.After(lastStop) {
				lastStop = stop.Finished
			}
		}
	}
	last := p.cgroupScan
	due := last.at.IsZero() || !lastStop.Equal(last.lastStop) || reported || (last.byDirUID != nil && (p.tree.unified || last.reported))
	// A new agent learns what is reported only after its first pass. It then walks again at once, to confirm that.
	// Until a mismatch is reported it does not pause either, since the kubelet may stop it within seconds.
	unreported := last.byDirUID != nil && p.tree.unified && !reported && now.Sub(p.began) <= eagerSearch
	if !due || (now.Sub(last.at).Abs() < minScanInterval && reported == last.reported && !unreported) {
		return last.byDirUID, nil
	}
	found, err := p.walk(reported)
	if err == nil {
		p.cgroupScan = cgroupScan{at: now, lastStop: lastStop, reported: reported, byDirUID: found}
	}
	return found, err
}

// walk gives nil if no cgroup is stray, unless always is set.
func (p *Probe) walk(always bool) (map[string]facts.PodCgroup, error) {
	byPod, err := p.tree.podGroups(func(string) bool { return true })
	// The cgroup of a container that has ended may be left behind.
	for uid, g := range byPod {
		g.strays = slices.DeleteFunc(g.strays, func(path string) bool { return len(p.tree.members([]string{path})) == 0 })
		byPod[uid] = g
	}
	if err != nil || (!always && !slices.ContainsFunc(slices.Collect(maps.Values(byPod)), func(g groups) bool { return len(g.strays) > 0 })) {
		return nil, err
	}
	booted, err := probe.BootTime(p.env.ProcDir())
	if err != nil {
		return nil, err
	}
	found := map[string]facts.PodCgroup{}
	for uid, g := range byPod {
		oldest, runs := oldestOf(p.env.ProcDir(), p.tree.firstMembers(g.containers))
		if !runs {
			continue
		}
		pod := facts.PodCgroup{Started: oldest.startedAt(booted), LostControllers: p.tree.lostControllers(g.pod)}
		if len(g.strays) > 0 {
			pod.Stray = quote.Clean(g.strays[0])
		}
		found[uid] = pod
	}
	return found, nil
}
