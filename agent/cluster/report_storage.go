package cluster

import (
	"maps"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/utils/ptr"

	"github.com/nodesleuth/nodesleuth/agent/api"
	"github.com/nodesleuth/nodesleuth/agent/diagnose"
	"github.com/nodesleuth/nodesleuth/agent/internal/words"
	"github.com/nodesleuth/nodesleuth/probes/facts"
	"github.com/nodesleuth/nodesleuth/probes/objects"
)

// Report lists what is stuck or at risk in the cluster.
func (view Storage) Report() api.StorageReport {
	c := view.facts()
	report := api.StorageReport{Volumes: len(view.Volumes.Items), Attachments: []api.Attachment{}, Attachers: []api.Attacher{}}
	for _, volume := range c.Volumes {
		for _, attachment := range volume.Attachments {
			if diagnose.IsStuck(c, attachment) {
				report.Attachments = append(report.Attachments, api.NewAttachment(c, attachment))
			}
		}
	}
	slices.SortStableFunc(report.Attachments, func(a, b api.Attachment) int { return a.Since.Compare(b.Since) })
	for _, attacher := range c.Attachers {
		report.Attachers = append(report.Attachers, api.NewAttacher(attacher))
	}

	var reported []api.Finding
	var unseen, unwatched []string
	for i, node := range view.Nodes.Items {
		findings, gaps := reportedOn(c, &view.Nodes.Items[i], view.Agents[node.Name], view.NodeEvents[node.Name])
		reported, unseen = append(reported, only(findings, isAboutVolumes)...), append(unseen, gaps...)
		if c.Time.Sub(c.Node(node.Name).Heartbeat) > staleHeartbeat && isReady(&node) && len(node.Status.VolumesInUse) > 0 {
			unwatched = append(unwatched, node.Name)
		}
	}
	if len(unwatched) > 0 {
		unseen = append(unseen, "No agent reports on the volumes of "+words.Some(unwatched, 3)+".")
	}
	fromAPI, risks, _ := diagnoseCluster(&facts.Snapshot{Cluster: c, Storage: facts.Storage{Volumes: boundVolumes(c)}})
	fromAPI = only(fromAPI, breaksVolume)
	reported = withoutOutdated(c, reported, fromAPI)
	report.Report = newReport(c, sortFindings(slices.Concat(fold(fromAPI), fold(reported))), view.Unseen, unseen)
	report.Findings = append(report.Findings, risks...)
	return report
}

func (view Storage) facts() *facts.Cluster {
	c := newFacts(facts.AllVolumes, view.Basis, view.Nodes)
	classes := map[string]*storagev1.StorageClass{}
	for i, class := range view.Classes.Items {
		classes[class.Name], c.Classes = &view.Classes.Items[i], append(c.Classes, classFacts(&view.Classes.Items[i]))
	}
	for _, attacher := range view.Attachers {
		addAttacher(c, attacher)
	}

	// An attachment can outlast its PersistentVolume, and an inline volume has none.
	attachments := map[string][]storagev1.VolumeAttachment{}
	for _, object := range view.Attachments.Items {
		key := ptr.Deref(object.Spec.Source.PersistentVolumeName, facts.InlineVolume+object.Name)
		attachments[key] = append(attachments[key], object)
	}
	nodesFor, byClaim := view.nodesToCompare(), map[string]*facts.ClusterVolume{}
	for i, volume := range view.Volumes.Items {
		chain := Chain{VolumeName: volume.Name, Volume: known(&view.Volumes.Items[i]), Class: Object[storagev1.StorageClass]{Value: classes[volume.Spec.StorageClassName]}}
		if ref := volume.Spec.ClaimRef; ref != nil && volume.Status.Phase == corev1.VolumeBound {
			chain.Namespace, chain.ClaimName = ref.Namespace, ref.Name
		}
		chain.Attachments.Items = attachments[volume.Name]
		delete(attachments, volume.Name)
		byClaim[chain.Namespace+"/"+chain.ClaimName] = addVolume(c, chain, nodesFor(chain))
	}
	for _, key := range slices.Sorted(maps.Keys(attachments)) {
		name := ptr.Deref(attachments[key][0].Spec.Source.PersistentVolumeName, facts.InlineVolume)
		addVolume(c, Chain{VolumeName: name, Attachments: List[storagev1.VolumeAttachment]{Items: attachments[key]}}, nil)
	}
	for i, pod := range view.Pending.Items {
		var claimed []*facts.ClusterVolume
		for _, claim := range objects.Pod(&pod).Claims() {
			if volume := byClaim[pod.Namespace+"/"+claim]; volume != nil {
				claimed = append(claimed, volume)
			}
		}
		addPod(c, &view.Pending.Items[i], claimed, view.Nodes.Items)
	}
	return c
}

// nodesToCompare spares comparing every volume with every node. A volume needs the nodes that its pending pods
// have or might be given and, if it is in-tree, those that are down with such a volume attached.
func (view Storage) nodesToCompare() func(Chain) []corev1.Node {
	var down []corev1.Node
	byName, byClaim := map[string][]corev1.Node{}, map[string][]string{}
	for i, node := range view.Nodes.Items {
		byName[node.Name] = view.Nodes.Items[i : i+1]
		if !isReady(&node) && slices.ContainsFunc(node.Status.VolumesAttached, func(v corev1.AttachedVolume) bool { return !strings.HasPrefix(string(v.Name), "kubernetes.io/csi/") }) {
			down = append(down, node)
		}
	}
	for _, pod := range view.Pending.Items {
		for _, claim := range objects.Pod(&pod).Claims() {
			byClaim[pod.Namespace+"/"+claim] = append(byClaim[pod.Namespace+"/"+claim], pod.Spec.NodeName)
		}
	}
	return func(chain Chain) (nodes []corev1.Node) {
		for _, name := range byClaim[chain.Namespace+"/"+chain.ClaimName] {
			if name == "" {
				return view.Nodes.Items
			}
			nodes = append(nodes, byName[name]...)
		}
		if chain.Volume.Value.Spec.CSI == nil {
			nodes = append(nodes, down...)
		}
		return nodes
	}
}
