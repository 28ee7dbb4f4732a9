package judge

import (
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
	"github.com/nodesleuth/nodesleuth/probes/objects"
)

// taintedByMistake finds the machines that run with the out-of-service taint.
func (j Judge) taintedByMistake(view cluster.Storage) (findings []api.Finding) {
	for i, node := range view.Nodes.Items {
		if m := machineOf(node.Name, known(&view.Nodes.Items[i]), false, view.Basis); m.outOfService != nil && !m.isSilent() {
			f := newFinding(diagnose.VolumeAttachedElsewhere, node.Name, time.Time{}, fmt.Sprintf(
				"%snode %s has the taint %s, but still runs (%s). Kubernetes detaches its volumes without waiting for their unmount.", atRisk, node.Name, corev1.TaintNodeOutOfService, m.signOfLife))
			f.Condition, f.SafeSteps, f.RiskySteps = "", []string{j.mendTaint(m)}, []string{}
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

// makesZonalDisks goes by the provisioner. Azure's are zonal only where its nodes are, and unless they are of a zone-redundant kind.
func makesZonalDisks(class storagev1.StorageClass, nodes []corev1.Node) bool {
	if class.Provisioner != "disk.csi.azure.com" && class.Provisioner != "kubernetes.io/azure-disk" {
		return slices.Contains(zonalProvisioners, class.Provisioner)
	}
	for _, value := range class.Parameters {
		if strings.HasSuffix(strings.ToUpper(value), "_ZRS") {
			return false
		}
	}
	// Outside a zone, the label has the number of a fault domain. In one, it has REGION-NUMBER.
	return slices.ContainsFunc(nodes, func(node corev1.Node) bool { return strings.Contains(node.Labels[corev1.LabelTopologyZone], "-") })
}

// eagerClasses finds the classes that are zonal by their provisioner, by their own spec, or by the volumes that they have made.
func (j Judge) eagerClasses(view cluster.Storage) (findings []api.Finding) {
	zonalVolumes := map[string]int{}
	for i, volume := range view.Volumes.Items {
		if len(zonesOf(&view.Volumes.Items[i])) > 0 {
			zonalVolumes[volume.Spec.StorageClassName]++
		}
	}
	for i, class := range view.Classes.Items {
		confined := slices.ContainsFunc(class.AllowedTopologies, func(term corev1.TopologySelectorTerm) bool {
			return slices.ContainsFunc(term.MatchLabelExpressions, func(want corev1.TopologySelectorLabelRequirement) bool { return isZoneLabel(want.Key) })
		})
		zonal := confined || zonalVolumes[class.Name] > 0 || makesZonalDisks(class, view.Nodes.Items) || class.Parameters["zone"]+class.Parameters["zones"] != ""
		if !zonal || !objects.BindsImmediately(&view.Classes.Items[i]) {
			continue
		}
		f := newFinding(diagnose.VolumeNodeAffinityConflict, "", time.Time{},
			fmt.Sprintf("%sStorageClass %s makes zonal volumes with Immediate binding, so it can put one in a zone where its pod cannot run.", atRisk, class.Name))
		f.Evidence = []string{fmt.Sprintf("Its provisioner is %s, and it has %s.", class.Provisioner, words.Count(zonalVolumes[class.Name], "zonal volume"))}
		f.SafeSteps, f.RiskySteps = []string{j.copyClass(class.Name)}, []string{}
		findings = append(findings, f)
	}
	return findings
}
