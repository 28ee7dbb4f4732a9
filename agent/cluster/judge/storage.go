package judge

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"

	"github.com/nodesleuth/nodesleuth/agent/api"
	"github.com/nodesleuth/nodesleuth/agent/cluster"
	"github.com/nodesleuth/nodesleuth/agent/diagnose"
	"github.com/nodesleuth/nodesleuth/agent/internal/words"
	"github.com/nodesleuth/nodesleuth/probes/facts"
	"github.com/nodesleuth/nodesleuth/probes/objects"
)

const (
	atRisk = "At risk: "
	// unmovedAfter is longer than an attach, and than Kubernetes' wait before a forced detach.
	unmovedAfter = 15 * time.Minute
)

// Storage lists what is stuck or at risk in the cluster.
func (j Judge) Storage(view cluster.Storage) StorageReport {
	byName := make(map[string]*corev1.Node, len(view.Nodes.Items))
	for i, node := range view.Nodes.Items {
		byName[node.Name] = &view.Nodes.Items[i]
	}
	node := func(name string) cluster.Object[corev1.Node] {
		return cluster.Object[corev1.Node]{Value: byName[name], Known: view.Nodes.Known || byName[name] != nil}
	}
	report := StorageReport{Volumes: len(view.Volumes.Items), Attachers: []Attacher{}}
	var findings []api.Finding
	findings, report.Attachments = j.stuckAttachments(view, node)
	findings = slices.Concat(findings, j.inTreeOnDownNodes(view), j.strandedPods(view, node))
	reported, unseen := reportedOfCluster(view)
	findings = append(findings, beyondAPI(reported, findings)...)
	sortFindings(findings)

	for _, attacher := range view.Attachers {
		report.Attachers = append(report.Attachers, attacherOf(attacher))
		if f, ok := j.attacherRisk(attacher); ok {
			findings = append(findings, f)
		}
	}
	report.Report = newReport(view.Basis, slices.Concat(findings, j.taintedByMistake(view), j.eagerClasses(view)))
	report.Unseen = append(report.Unseen, unseen...)
	return report
}

// stuckAttachments gives one finding for those of one driver that have the same trouble. The oldest speaks for them.
func (j Judge) stuckAttachments(view cluster.Storage, node func(string) cluster.Object[corev1.Node]) (findings []api.Finding, stuck []Attachment) {
	type cause struct {
		reason diagnose.Reason
		driver string
	}
	var causes []cause
	members, stuck := map[cause][]Attachment{}, []Attachment{}
	for _, object := range slices.SortedStableFunc(slices.Values(view.Attachments.Items), func(a, b storagev1.VolumeAttachment) int {
		return objects.StateOf(&a).Since.Compare(objects.StateOf(&b).Since)
	}) {
		a := attachmentOf(&object, node(object.Spec.NodeName))
		if !a.NodeState.IsDown() && (objects.StateOf(&object).State == facts.Attached || view.Now.Sub(a.Since) < unmovedAfter) {
			continue
		}
		f, _ := attachmentFinding(&object, node(a.Node))
		key := cause{f.Reason, a.Driver}
		if len(members[key]) == 0 {
			findings, causes = append(findings, f), append(causes, key)
		}
		members[key], stuck = append(members[key], a), append(stuck, a)
	}
	for i, key := range causes {
		f, first, rest := &findings[i], members[key][0], members[key][1:]
		if len(rest) > 0 {
			f.Message += fmt.Sprintf(" The same goes for %s of %s.", words.Count(len(rest), "more attachment"), key.driver)
		}
		if slices.ContainsFunc(rest, func(a Attachment) bool { return a.Node != first.Node }) {
			f.Node = ""
		}
		if a := slices.IndexFunc(view.Attachers, func(a cluster.Attacher) bool { return a.Driver == key.driver }); a >= 0 {
			j.blameAttacher(f, view.Attachers[a])
		}
		if f.SafeSteps = spellOut(f.SafeSteps, diagnose.StepFindHolder); first.Volume != inlineVolume {
			f.SafeSteps = slices.Insert(f.SafeSteps, 0, j.askWhoHolds(first.Volume))
		}
		if f.Reason == diagnose.VolumeAttachedElsewhere && f.Node != "" {
			machineOf(first.Node, node(first.Node), false, view.Basis).advise(f)
		}
	}
	return findings, stuck
}

// inTreeOnDownNodes finds the attachments that have no object, but only a line in a Node's status.
func (j Judge) inTreeOnDownNodes(view cluster.Storage) (findings []api.Finding) {
	for i := range view.Nodes.Items {
		node := &view.Nodes.Items[i]
		if isReady(node) || !slices.ContainsFunc(node.Status.VolumesAttached, func(v corev1.AttachedVolume) bool { return !strings.HasPrefix(string(v.Name), "kubernetes.io/csi/") }) {
			continue
		}
		var volumes []string
		for k, volume := range view.Volumes.Items {
			chain := cluster.Chain{VolumeName: volume.Name, Volume: known(&view.Volumes.Items[k])}
			if volume.Spec.CSI == nil && chain.AttachedTo(node) && !slices.ContainsFunc(view.Attachments.Items, func(a storagev1.VolumeAttachment) bool {
				return a.Spec.NodeName == node.Name && orZero(a.Spec.Source.PersistentVolumeName) == volume.Name // It is migrated.
			}) {
				volumes = append(volumes, volume.Name)
			}
		}
		if len(volumes) == 0 {
			continue
		}
		f, _ := onDownNode(volumes[0], node.Name, known(node))
		if len(volumes) > 1 {
			f.Message += " The same goes for " + words.Some(volumes[1:], 3) + "."
		}
		f.SafeSteps = spellOut(spellOut(f.SafeSteps, diagnose.StepAttacher), diagnose.StepFindHolder, j.askWhoHolds(volumes[0]))
		machineOf(node.Name, known(node), false, view.Basis).advise(&f)
		findings = append(findings, f)
	}
	return findings
}

func known[T any](value *T) cluster.Object[T] { return cluster.Object[T]{Value: value, Known: true} }

// strandedPods gives one finding for all those whose volumes are in the same place.
func (j Judge) strandedPods(view cluster.Storage, node func(string) cluster.Object[corev1.Node]) (findings []api.Finding) {
	chains := map[string]cluster.Chain{}
	for i, volume := range view.Volumes.Items {
		if ref := volume.Spec.ClaimRef; ref != nil && volume.Status.Phase == corev1.VolumeBound {
			chain := cluster.Chain{Namespace: ref.Namespace, ClaimName: ref.Name, VolumeName: volume.Name, Volume: known(&view.Volumes.Items[i])}
			if c := slices.IndexFunc(view.Classes.Items, func(class storagev1.StorageClass) bool { return class.Name == volume.Spec.StorageClassName }); c >= 0 {
				chain.Class = known(&view.Classes.Items[c])
			}
			chains[ref.Namespace+"/"+ref.Name] = chain
		}
	}
	var places []string
	for i := range view.Pending.Items {
		pod := &view.Pending.Items[i]
		var own []cluster.Chain
		for _, volume := range objects.Pod(pod).Volumes {
			own = append(own, chains[pod.Namespace+"/"+volume.Claim])
		}
		f, chain, ok := j.strandedByAny(pod, own, view.Nodes)
		for next := 0; !ok && next < len(own); next++ {
			chain = own[next]
			f, ok = j.misplaced(pod, chain, node(pod.Spec.NodeName).Value)
		}
		if !ok {
			continue
		}
		place := pod.Spec.NodeName + " " + cmp.Or(strings.Join(zonesOf(chain.Volume.Value), " "), chain.VolumeName)
		if same := slices.Index(places, place); same >= 0 {
			findings[same].Pods = append(findings[same].Pods, f.Pods...)
		} else {
			findings, places = append(findings, f), append(places, place)
		}
	}
	for i, f := range findings {
		if len(f.Pods) > 1 {
			findings[i].Message += " The same holds up " + words.Count(len(f.Pods)-1, "more pod") + "."
		}
	}
	return findings
}
