package api

import (
	"cmp"
	"maps"
	"slices"
	"time"

	"github.com/nodesleuth/nodesleuth/agent/diagnose"
	"github.com/nodesleuth/nodesleuth/probes/facts"
	"github.com/nodesleuth/nodesleuth/probes/quote"
)

// Pass is one snapshot and what the rules made of it. It is never changed once it is shared.
type Pass struct {
	Snapshot  *facts.Snapshot
	Time      time.Time
	Diagnosis diagnose.Diagnosis
	// Evident are the findings to show a person who asks.
	Evident []diagnose.Finding
	rules   diagnose.Rulebook
}

// NewPass applies the rules to a snapshot.
func NewPass(rules diagnose.Rulebook, snapshot *facts.Snapshot, now time.Time) Pass {
	diagnosis := rules.Diagnose(snapshot, now)
	if snapshot.StalePods() != "" {
		diagnosis = diagnosis.WithStalePods()
	}
	if snapshot.NoAPI.Cause != "" {
		diagnosis = diagnosis.WithoutAPI()
	}
	return Pass{Snapshot: snapshot, Time: now, Diagnosis: diagnosis, Evident: diagnosis.Evident(), rules: rules}
}

// Node converts the pass for output. That costs more than the pass itself, so it is left until someone asks.
func (p Pass) Node() Node {
	node := Node{Node: p.Snapshot.Node.Name, Time: p.Time.UTC(), Findings: []Finding{}, Probes: p.probes(), Volumes: p.volumes(), Pods: p.pods(), Unchecked: p.unchecked()}
	for _, finding := range p.Evident {
		node.Findings = append(node.Findings, NewFinding(finding, node.Node))
	}
	return node
}

// Check converts the pass for nodesleuth check.
func (p Pass) Check(isRoot bool) Check {
	checked, noAPI := Check{Node: p.Node()}, p.Snapshot.NoAPI
	checked.Blind = !isRoot || slices.ContainsFunc(checked.Unchecked, func(gap Unchecked) bool {
		return !gap.Off && (!noAPI.NoCredentials || gap.Because != noAPI.Cause)
	})
	if !isRoot {
		checked.Probes = append(checked.Probes, Probe{Name: "privileges", Failure: "other users' processes and the kubelet's volumes are hidden; run it as root"})
	}
	for _, f := range p.Diagnosis.Findings {
		if slices.ContainsFunc(p.Evident, func(evident diagnose.Finding) bool { return evident.Reason == f.Reason }) {
			continue
		}
		gap := Unchecked{Reasons: []diagnose.Reason{f.Reason}, Because: "there are signs of it, but too few to be sure; look again in a minute"}
		// The kubelet can take a minute to show what a dial shows at once.
		if entry, _ := diagnose.Lookup(f.Reason); entry.Condition == diagnose.APIServerProblem && !f.EventsOnly && !f.PodsOnly() {
			gap.Because, checked.Blind = gap.Because+". It seems that "+f.Summary, true
		}
		if !slices.ContainsFunc(checked.Unchecked, func(known Unchecked) bool { return slices.Contains(known.Reasons, f.Reason) }) {
			checked.Unchecked = append(checked.Unchecked, gap)
		}
	}
	return checked
}

// needAPI are the probes whose facts are of no use without the API.
var needAPI = []facts.ProbeName{facts.StorageLookupsProbe, facts.NodeLeaseProbe, facts.RuntimeProbe}

func (p Pass) probes() (probes []Probe) {
	noAPI := p.Snapshot.NoAPI.Cause
	if noAPI != "" {
		probes = append(probes, Probe{Name: "api", Failure: noAPI})
	}
	for _, name := range slices.Sorted(maps.Keys(p.Snapshot.Health)) {
		health := p.Snapshot.Health[name]
		probe := Probe{Name: string(name), Working: health.Working && health.Stale == "", Off: health.Off}
		switch {
		case noAPI != "" && slices.Contains(needAPI, name):
			continue
		case health.WarmingUp():
			probe.Failure = "it has not answered yet"
		case !probe.Working:
			probe.Failure = cmp.Or(health.Failure, health.Stale)
		}
		probes = append(probes, probe)
	}
	return probes
}

func (p Pass) unchecked() []Unchecked {
	gaps := []Unchecked{}
	for _, entry := range p.rules.Entries() {
		because, off := entry.Lacks(p.Snapshot), entry.SwitchedOff(p.Snapshot)
		switch {
		case off != "":
			because = off
		case p.Snapshot.NoAPI.Cause != "" && entry.RestsOnAPI():
			because = p.Snapshot.NoAPI.Cause
		case because == "" && entry.RestsOnPods():
			because = p.Snapshot.StalePods()
		}
		if i := slices.IndexFunc(gaps, func(gap Unchecked) bool { return gap.Because == because }); i >= 0 {
			gaps[i].Reasons = append(gaps[i].Reasons, entry.Reason)
		} else if because != "" {
			gaps = append(gaps, Unchecked{Reasons: []diagnose.Reason{entry.Reason}, Because: because, Off: off != ""})
		}
	}
	return gaps
}

func (p Pass) pods() []PodStage {
	pods := []PodStage{}
	for _, pod := range p.Snapshot.Pods.Items {
		if at, ok := p.Diagnosis.Positions[pod.UID]; ok {
			pods = append(pods, PodStage{Pod: pod.String(), UID: pod.UID, Stage: at.Stage, Since: at.Since.UTC().Truncate(time.Second), Possible: at.Possible, Progress: at.Progress})
		}
	}
	return pods
}

func (p Pass) volumes() []Volume {
	mounts := slices.DeleteFunc(slices.Clone(p.Snapshot.Mounts.Volumes), func(m facts.VolumeMount) bool {
		return m.Kind == facts.SubPath || facts.IsKubeletsOwn(m.Plugin)
	})
	volumes := []Volume{}
	for _, mount := range mounts {
		if mount.Kind == facts.Staged && slices.ContainsFunc(mounts, func(m facts.VolumeMount) bool { return m.GivesVolume() && m.Device == mount.Device }) {
			continue
		}
		if volume := p.volumeOf(mount); !slices.Contains(volumes, volume) { // A raw volume is bound twice.
			volumes = append(volumes, volume)
		}
	}
	slices.SortFunc(volumes, func(a, b Volume) int { return cmp.Or(cmp.Compare(a.Name, b.Name), cmp.Compare(a.Pod, b.Pod)) })
	return volumes
}

func (p Pass) volumeOf(mount facts.VolumeMount) Volume {
	volume := Volume{Name: mount.Name, PodUID: mount.PodDirUID, Device: quote.Clean(mount.Source), State: "mounted", ReadOnly: mount.ReadOnly}
	switch mount.Kind {
	case facts.Staged:
		volume.State = "staged"
		for _, leftover := range p.Snapshot.Holders.Leftovers {
			if leftover.Path == mount.Path {
				volume.Name = cmp.Or(volume.Name, leftover.Name)
			}
		}
		volume.Name = cmp.Or(volume.Name, mount.Path)
	case facts.Block:
		volume.State, volume.Device = "block", "/dev"+mount.Root
	}
	var uid string
	if i := slices.IndexFunc(p.Snapshot.Pods.Items, func(pod facts.Pod) bool { return pod.DirUID == mount.PodDirUID }); i >= 0 {
		volume.Pod, uid = p.Snapshot.Pods.Items[i].String(), p.Snapshot.Pods.Items[i].UID
	}
	for _, finding := range p.Evident {
		if volume.Problem == "" && finding.Harms(uid, volume.Name) {
			volume.Problem = string(finding.Reason)
		}
	}
	return volume
}
