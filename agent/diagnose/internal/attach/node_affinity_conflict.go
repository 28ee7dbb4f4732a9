package attach

import (
	"cmp"
	"fmt"
	"maps"
	"path"
	"slices"
	"strings"

	"github.com/nodesleuth/nodesleuth/agent/diagnose/internal/rule"
	"github.com/nodesleuth/nodesleuth/agent/internal/words"
	"github.com/nodesleuth/nodesleuth/probes/facts"
)

var volumeNodeAffinityConflict = rule.Entry{
	Reason:    "VolumeNodeAffinityConflict",
	Owner:     rule.OwnerStorage,
	Stages:    []rule.Stage{rule.StageLookup, rule.StageScheduling},
	Breaks:    rule.PartVolume,
	Meaning:   "A pod is on a node that its volume's node affinity rules out, most often in another zone, or cannot be scheduled for that reason.",
	ClearedBy: "The pod is deleted, or the node's labels change.",
	Steps: []rule.Step{
		moveToZone,
		bindLate,
		deleteClaim,
		{ID: "relabel-node", Risk: rule.RiskDisruption, Text: "Changing the node's zone label moves nothing, and misleads the scheduler about every other volume."},
	},
	Needs:       []rule.Need{rule.NeedPods, rule.NeedMounts, rule.NeedStorage, rule.NeedAPI},
	Rule:        rule.PerWaitingPod(findVolumeNodeAffinityConflict),
	ClusterRule: findZonesInCluster,
	Advise:      adviseOnZone,
	Saved: rule.Saved{
		Causes:  []facts.Cause{facts.WrongNode},
		Summary: "a volume's node affinity, most often its zone, rules out the nodes that its pod can have",
		Read:    rule.MarkFinal,
	},
}

var moveToZone = rule.Step{ID: "move-to-zone", Text: "Run the pod on a node in the volume's zone, adding one if there is none. Or snapshot the volume, and restore it in this zone."}

var bindLate = rule.Step{ID: "binding-mode", Text: "For new volumes, use a StorageClass with `volumeBindingMode: WaitForFirstConsumer`."}

func findVolumeNodeAffinityConflict(v *rule.View, pod *rule.WaitingPod) (rule.WaitCause, bool) {
	for _, volume := range pod.Bound(v) {
		conflict := volume.Conflict
		if conflict.Label == "" {
			continue
		}
		has := "this node has " + conflict.Has
		if conflict.Has == "" {
			has = "this node lacks that label"
		}
		b := rule.WaitCause{
			Subject: volume.Name,
			Volumes: []string{volume.Name},
			Since:   pod.Since,
			Because: misplaced(volume, has),
			Brief:   rule.Brief{Cause: fmt.Sprintf("volume %s needs a node whose %s is %s, and %s.", volume.Name, conflict.Label, conflict.Wants, has)},
			Next:    "run the pod on such a node, or snapshot the volume and restore it here.",
			Then:    "Deleting the claim may destroy the data.",
		}
		if conflict.ImmediateClass != "" {
			b.Then += " For new volumes, use WaitForFirstConsumer."
		}
		return b, true
	}
	return rule.WaitCause{}, false
}

func misplaced(volume facts.BoundVolume, nodes string) string {
	name, conflict := volume.Name, volume.Conflict
	if volume.ID != "" {
		name += " (" + volume.ID + ")"
	}
	text := fmt.Sprintf("volume %s needs a node whose %s is %s, and %s.", name, conflict.Label, conflict.Wants, nodes)
	if conflict.ImmediateClass != "" {
		text += fmt.Sprintf(" StorageClass %s has Immediate binding, so it placed the volume before the pod.", conflict.ImmediateClass)
	}
	return text
}

// findZonesInCluster finds the pods that a volume keeps from being scheduled, and the classes that can cause that.
// Pods whose volumes are in the same place share a finding.
func findZonesInCluster(v *rule.View) (findings []rule.Finding) {
	for _, pod := range v.Cluster.Pods {
		f, ok := strandedByAny(v.Cluster, pod)
		if i := slices.IndexFunc(findings, func(other rule.Finding) bool { return other.Subject == f.Subject }); ok && i >= 0 {
			findings[i].Pods = append(findings[i].Pods, f.Pods...)
		} else if ok {
			findings = append(findings, f)
		}
	}
	for i, f := range findings {
		if len(f.Pods) > 1 {
			findings[i].Summary += " The same holds up " + words.Count(len(f.Pods)-1, "more pod") + "."
		}
	}
	return append(findings, classesAtRisk(v.Cluster)...)
}

// strandedByAny picks the volume that keeps the pod from being scheduled, since the scheduler does not name it. It prefers
// one that no node can reach.
func strandedByAny(c *facts.Cluster, pod facts.ClusterPod) (f rule.Finding, found bool) {
	if !pod.Refused {
		return f, false
	}
	blamed := slices.ContainsFunc([]string{"volume node affinity conflict", "PersistentVolume's node affinity", "no available volume zone"},
		func(phrase string) bool { return strings.Contains(pod.Refusal, phrase) })
	for _, volume := range pod.Claimed {
		switch conflict, admitted := conflictsOf(c, volume); {
		case conflict.Label == "":
		case len(admitted) == 0 && (blamed || c.AllNodes):
			return stranded(c, pod, volume, conflict, admitted), true
		case blamed && !found:
			f, found = stranded(c, pod, volume, conflict, admitted), true
		}
	}
	return f, found
}

// conflictsOf returns the requirement by which the volume rules nodes out, if any, and the nodes that it admits.
func conflictsOf(c *facts.Cluster, volume *facts.ClusterVolume) (conflict facts.AffinityConflict, admitted []string) {
	for _, node := range slices.Sorted(maps.Keys(volume.Conflicts)) {
		switch with := volume.ConflictWith(node); {
		case node == "":
		case with.Label == "":
			admitted = append(admitted, node)
		// A node with no labels fails the volume's region first, and it is the zone that matters.
		case !facts.IsZoneLabel(conflict.Label):
			conflict = with
		}
	}
	if !c.AllNodes {
		conflict = volume.ConflictWith("")
	}
	return conflict, admitted
}

func stranded(c *facts.Cluster, pod facts.ClusterPod, volume *facts.ClusterVolume, conflict facts.AffinityConflict, admitted []string) rule.Finding {
	where, elsewhere := "the scheduler finds none that can take the pod", ""
	if c.AllNodes {
		where, elsewhere = whereNodesAre(c, pod, conflict.Label, admitted)
	}
	bound := volume.BoundVolume
	bound.Conflict = conflict
	f := rule.Finding{
		Reason: "VolumeNodeAffinityConflict", Subject: cmp.Or(strings.Join(volume.Zones, " "), volume.Name), Since: pod.RefusedSince,
		Summary: fmt.Sprintf("pod %s cannot be scheduled because %s", pod, misplaced(bound, where)), Evidence: "The scheduler: " + pod.Refusal,
		Pods: []rule.AffectedPod{{PodRef: pod.PodRef, Stage: rule.StageScheduling, Volumes: []string{volume.Name}}},
	}
	if class := volume.Class; class != nil && !class.Immediate {
		f.Notes = []string{fmt.Sprintf("StorageClass %s has WaitForFirstConsumer binding.", class.Name)}
	}
	steps := reachVolume(c, volume, conflict.Label, elsewhere)
	if i := slices.IndexFunc(pod.Claimed, func(other *facts.ClusterVolume) bool { return areApart(volume.Zones, other.Zones) }); i >= 0 {
		other := pod.Claimed[i]
		f.Summary += fmt.Sprintf(" Its volume %s is in %s, so adding a node cannot help: one of the two must move to the other's zone.", other.Name, strings.Join(other.Zones, " or "))
		steps = []rule.Step{snapshotStep(c, volume, "Snapshot", other.Zones[0])}
	}
	addZoneSteps(c, &f, volume, steps)
	return f
}

func areApart(here, there []string) bool {
	return len(here) > 0 && len(there) > 0 && !slices.ContainsFunc(there, func(zone string) bool { return slices.Contains(here, zone) })
}

const (
	zoneLabel     = "topology.kubernetes.io/zone"
	oldZoneLabel  = "failure-domain.beta.kubernetes.io/zone"
	hostnameLabel = "kubernetes.io/hostname"
)

// whereNodesAre describes the cluster's nodes in a clause. elsewhere is the label's most common value among the Ready
// nodes that the volume rules out.
func whereNodesAre(c *facts.Cluster, pod facts.ClusterPod, label string, admitted []string) (clause, elsewhere string) {
	clause = "no node has that"
	var names []string
	for _, name := range admitted {
		switch node := c.Node(name); {
		case node.State != facts.NodeReady:
			name += " (NotReady)"
		case node.Cordoned:
			name += " (cordoned)"
		case slices.Contains(pod.Unselected, name):
			name += " (not selected by the pod)"
		}
		names = append(names, name)
	}
	if len(names) > 0 {
		clause = "none that has that can take the pod: " + words.Some(names, 3)
	}
	counts := map[string]int{}
	for name, node := range c.Nodes {
		value := node.Labels[label]
		if facts.IsZoneLabel(label) {
			value = cmp.Or(value, node.Labels[zoneLabel], node.Labels[oldZoneLabel])
		}
		if _, isAdmitted := slices.BinarySearch(admitted, name); value != "" && node.State == facts.NodeReady && !isAdmitted {
			counts[value]++
		}
	}
	if len(counts) == 0 || label == hostnameLabel {
		return clause, ""
	}
	values := slices.SortedFunc(maps.Keys(counts), func(a, b string) int { return cmp.Or(counts[b]-counts[a], cmp.Compare(a, b)) })
	elsewhere = values[0]
	for i, value := range values {
		values[i] = fmt.Sprintf("%s (%s)", value, words.Count(counts[value], "node"))
	}
	return clause + ". There are Ready nodes in " + words.Some(values, 6), elsewhere
}

// adviseOnZone is for a pod that has been put on a node which its volume rules out.
func adviseOnZone(c *facts.Cluster, f *rule.Finding) {
	if volume := rule.VolumeOf(c, f); volume != nil && f.Node != "" && volume.Conflicts[f.Node].Label != "" {
		conflict := volume.Conflicts[f.Node]
		addZoneSteps(c, f, volume, reachVolume(c, volume, conflict.Label, conflict.Has))
	}
}

// addZoneSteps puts steps into the finding's advice, after the step that protects the data and before the one for new volumes.
func addZoneSteps(c *facts.Cluster, f *rule.Finding, volume *facts.ClusterVolume, steps []rule.Step) {
	deletion := JudgeDeletion(c, volume)
	if f.Notes = append(f.Notes, deletion.Sentence); deletion.DestroysData {
		steps = slices.Insert(steps, 0, deletion.KeepData)
	}
	f.ReplaceNext(c)
	f.ReplaceStep(moveToZone.ID, steps...)
	if class := volume.Class; class != nil && class.Immediate {
		f.ReplaceStep(bindLate.ID, copyClass(c, class.Name))
	} else if class != nil {
		f.ReplaceStep(bindLate.ID)
	}
}

// reachVolume returns the steps that bring a pod and its volume together. elsewhere is a zone that has nodes, or empty.
func reachVolume(c *facts.Cluster, volume *facts.ClusterVolume, label, elsewhere string) []rule.Step {
	addNode := rule.Step{ID: "add-node", Text: "Run the pod on a node that the volume allows, bringing one back if there is none", Command: rule.Kubectl(c, "get", "nodes", "--label-columns", label)}
	if len(volume.Zones) == 0 || !facts.IsZoneLabel(label) {
		return []rule.Step{addNode}
	}
	addNode.Text = "Run the pod on a node in " + strings.Join(volume.Zones, " or ") + ": add one there, or make room on one. See where the nodes are"
	return []rule.Step{addNode, snapshotStep(c, volume, "Or snapshot", cmp.Or(elsewhere, "a zone that has nodes"))}
}

const gceDriver = "pd.csi.storage.gke.io"

// ebsDrivers includes the driver of EKS Auto Mode.
var ebsDrivers = []string{"ebs.csi.aws.com", "ebs.csi.eks.amazonaws.com"}

// snapshotStep uses the cloud's own tool where the volume's id is that cloud's, since that works for an in-tree volume too.
func snapshotStep(c *facts.Cluster, volume *facts.ClusterVolume, verb, elsewhere string) rule.Step {
	step := rule.Step{ID: "snapshot", Text: verb + " the volume, and restore it in " + elsewhere + " under a new claim"}
	switch id, claim := path.Base(volume.ID), volume.PVC; {
	case volume.Cloud == "aws", slices.Contains(ebsDrivers, volume.Driver):
		step.Command = rule.Shell("aws", "ec2", "create-snapshot", "--volume-id", id)
	case (volume.Cloud == "gce" || volume.Driver == gceDriver) && len(volume.Zones) == 1:
		step.Command = rule.Shell("gcloud", "compute", "disks", "snapshot", id, "--zone", volume.Zones[0])
	case volume.Driver != "" && claim.Name != "":
		manifest := fmt.Sprintf(`{"apiVersion":"snapshot.storage.k8s.io/v1","kind":"VolumeSnapshot","metadata":{"generateName":%q},"spec":{"source":{"persistentVolumeClaimName":%q}}}`,
			claim.Name+"-", claim.Name)
		step.Text += ", if the driver takes snapshots"
		step.Command = rule.Shell("echo", manifest) + " | " + rule.Kubectl(c, "create", "--filename=-", "--namespace", claim.Namespace)
	default:
		step.Text += "."
	}
	return step
}

func copyClass(c *facts.Cluster, name string) rule.Step {
	return rule.Step{
		ID: bindLate.ID, Command: rule.Kubectl(c, "get", "storageclass", name, "--output", "yaml"),
		Text: "For new volumes, use a StorageClass with volumeBindingMode: WaitForFirstConsumer. The field cannot be changed, so make a new class from this one",
	}
}

// classesAtRisk finds the classes with Immediate binding that are zonal by their provisioner, by their own spec, or by the volumes that they have made.
func classesAtRisk(c *facts.Cluster) (findings []rule.Finding) {
	zonalVolumes := map[string]int{}
	for _, volume := range c.Volumes {
		if len(volume.Zones) > 0 {
			zonalVolumes[volume.ClassName]++
		}
	}
	for _, class := range c.Classes {
		if class.Immediate && (class.Confined || zonalVolumes[class.Name] > 0 || makesZonalDisks(c, class) || class.Parameters["zone"]+class.Parameters["zones"] != "") {
			f := atRisk(fmt.Sprintf("StorageClass %s makes zonal volumes with Immediate binding, so it can put one in a zone where its pod cannot run.", class.Name), copyClass(c, class.Name))
			f.Evidence = fmt.Sprintf("Its provisioner is %s, and it has %s.", class.Provisioner, words.Count(zonalVolumes[class.Name], "zonal volume"))
			findings = append(findings, f)
		}
	}
	return findings
}

// zonalProvisioners make disks that stay in their zone.
var zonalProvisioners = slices.Concat(ebsDrivers, []string{
	"kubernetes.io/aws-ebs", "kubernetes.io/gce-pd", gceDriver,
	"blockvolume.csi.oraclecloud.com", "csi.scaleway.com", "diskplugin.csi.alibabacloud.com", "vpc.block.csi.ibm.io",
})

// makesZonalDisks goes by the provisioner. Azure's disks are zonal only if its nodes are in zones, and the disks are not zone-redundant.
func makesZonalDisks(c *facts.Cluster, class facts.StorageClass) bool {
	if class.Provisioner != "disk.csi.azure.com" && class.Provisioner != "kubernetes.io/azure-disk" {
		return slices.Contains(zonalProvisioners, class.Provisioner)
	}
	isRedundant := func(value string) bool { return strings.HasSuffix(strings.ToUpper(value), "_ZRS") }
	// Outside a zone, the label has the number of a fault domain. In one, it has REGION-NUMBER.
	isInZone := func(node facts.ClusterNode) bool { return strings.Contains(node.Labels[zoneLabel], "-") }
	return !slices.ContainsFunc(slices.Collect(maps.Values(class.Parameters)), isRedundant) && slices.ContainsFunc(slices.Collect(maps.Values(c.Nodes)), isInZone)
}
