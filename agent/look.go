package agent

import (
	"cmp"
	"maps"
	"slices"
	"time"

	"github.com/nodesleuth/nodesleuth/agent/api"
	"github.com/nodesleuth/nodesleuth/agent/diagnose"
	"github.com/nodesleuth/nodesleuth/probes/facts"
	"github.com/nodesleuth/nodesleuth/probes/mounts"
)

const (
	notYet    = "it has not answered yet"
	podsStale = "the watch on this node's pods is broken, so they may have changed"
)

// look is one snapshot and what was made of it. It is never changed once it is shared.
type look struct {
	snapshot  *facts.Snapshot
	at        time.Time
	rules     diagnose.Rulebook
	diagnosis diagnose.Diagnosis
	// evident are the findings for a person who asks.
	evident   []diagnose.Finding
	stalePods bool
	// noAPI says why the pods are only those that the node itself shows.
	noAPI error
}

// spelledOut costs more than a pass should, and so is left until someone asks.
func (l look) spelledOut() api.Node {
	node := api.Node{Node: l.snapshot.Node.Name, Time: l.at.UTC(), Findings: []api.Finding{}, Volumes: l.volumes(), Unchecked: l.unchecked()}
	for _, finding := range l.evident {
		node.Findings = append(node.Findings, api.NewFinding(finding, node.Node))
	}
	all := healthOf(l.snapshot)
	if l.stalePods && all["pods"].Working {
		all["pods"] = facts.Health{Failure: podsStale}
	}
	if l.noAPI != nil {
		all["API"], all["pods on disk"] = facts.Health{Failure: l.noAPI.Error()}, all["pods"]
		for _, name := range []string{"pods", "storage lookups", "node lease", "runtime"} {
			delete(all, name)
		}
	}
	for _, name := range slices.Sorted(maps.Keys(all)) {
		probe := api.Probe{Name: name, Working: all[name].Working, Off: all[name].Off}
		if !probe.Working {
			probe.Failure = cmp.Or(all[name].Failure, notYet)
		}
		node.Probes = append(node.Probes, probe)
	}
	return node
}

func (l look) unchecked() []api.Unchecked {
	gaps := []api.Unchecked{}
	for _, entry := range l.rules.Entries() {
		because, off := entry.Lacks(l.snapshot), entry.SwitchedOff(l.snapshot)
		switch {
		case off != "":
			because = off
		case l.noAPI != nil && entry.RestsOnAPI():
			because = l.noAPI.Error()
		case because == "" && l.stalePods && entry.RestsOnPods():
			because = podsStale
		}
		if i := slices.IndexFunc(gaps, func(gap api.Unchecked) bool { return gap.Because == because }); i >= 0 {
			gaps[i].Reasons = append(gaps[i].Reasons, entry.Reason)
		} else if because != "" {
			gaps = append(gaps, api.Unchecked{Reasons: []diagnose.Reason{entry.Reason}, Because: because, Off: off != ""})
		}
	}
	return gaps
}

func (l look) volumes() []api.Volume {
	mounts := slices.DeleteFunc(slices.Clone(l.snapshot.Mounts.Volumes), func(m facts.VolumeMount) bool {
		return m.Kind == facts.SubPath || facts.IsKubeletsOwn(m.Plugin)
	})
	volumes := []api.Volume{}
	for _, mount := range mounts {
		if mount.Kind == facts.Staged && slices.ContainsFunc(mounts, func(m facts.VolumeMount) bool { return m.GivesVolume() && m.Device == mount.Device }) {
			continue
		}
		if volume := l.volumeOf(mount); !slices.Contains(volumes, volume) { // A raw volume is bound twice.
			volumes = append(volumes, volume)
		}
	}
	slices.SortFunc(volumes, func(a, b api.Volume) int { return cmp.Or(cmp.Compare(a.Name, b.Name), cmp.Compare(a.Pod, b.Pod)) })
	return volumes
}

func (l look) volumeOf(mount facts.VolumeMount) api.Volume {
	volume := api.Volume{Name: mount.Name, PodUID: mount.PodDirUID, Device: mounts.QuoteSource(mount.Source), State: "mounted", ReadOnly: mount.ReadOnly}
	switch mount.Kind {
	case facts.Staged:
		volume.State = "staged"
		for _, leftover := range l.snapshot.Holders.Leftovers {
			if leftover.Path == mount.Path {
				volume.Name = cmp.Or(volume.Name, leftover.Name)
			}
		}
		volume.Name = cmp.Or(volume.Name, mount.Path)
	case facts.Block:
		volume.State, volume.Device = "block", "/dev"+mount.Root
	}
	var uid string
	if i := slices.IndexFunc(l.snapshot.Pods.Items, func(pod facts.Pod) bool { return pod.DirUID == mount.PodDirUID }); i >= 0 {
		volume.Pod, uid = l.snapshot.Pods.Items[i].String(), l.snapshot.Pods.Items[i].UID
	}
	for _, finding := range l.evident {
		if volume.Problem == "" && finding.IsAbout(uid, volume.Name, volume.Device) {
			volume.Problem = string(finding.Reason)
		}
	}
	return volume
}
