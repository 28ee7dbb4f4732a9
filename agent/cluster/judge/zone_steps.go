package judge

import (
	"cmp"
	"fmt"
	"path"
	"slices"
	"strings"

	"github.com/nodesleuth/nodesleuth/agent/api"
	"github.com/nodesleuth/nodesleuth/agent/cluster"
	"github.com/nodesleuth/nodesleuth/agent/diagnose"
	"github.com/nodesleuth/nodesleuth/probes/objects"
)

const gceDriver = "pd.csi.storage.gke.io"

// ebsDrivers has that of EKS Auto Mode too.
var ebsDrivers = []string{"ebs.csi.aws.com", "ebs.csi.eks.amazonaws.com"}

// reachVolume gives the steps that bring a pod and its volume together. elsewhere is a zone that has nodes, if one is known.
func (j Judge) reachVolume(chain cluster.Chain, label, elsewhere string) []string {
	zones, listNodes := zonesOf(chain.Volume.Value), j.kubectl("get", "nodes", "--label-columns", label)
	if len(zones) == 0 || !isZoneLabel(label) {
		return []string{step("Run the pod on a node that the volume allows, bringing one back if there is none", listNodes)}
	}
	addNode := step("Run the pod on a node in "+strings.Join(zones, " or ")+": add one there, or make room on one. See where the nodes are", listNodes)
	return append([]string{addNode}, j.snapshot(chain, "Or snapshot", zones[0], cmp.Or(elsewhere, "a zone that has nodes"))...)
}

// spellOutZone fills in the steps for a volume that is not where its pod can run, around those that mend it.
func (j Judge) spellOutZone(f *api.Finding, chain cluster.Chain, steps []string) {
	destroys, deletion := deletionOf(chain)
	if f.Evidence = append(f.Evidence, deletion); destroys {
		steps = slices.Insert(steps, 0, j.retain(chain.VolumeName))
	}
	f.SafeSteps = spellOut(f.SafeSteps, diagnose.StepZone, steps...)
	if class := chain.Class.Value; objects.BindsImmediately(class) {
		f.SafeSteps = spellOut(f.SafeSteps, diagnose.StepBinding, j.copyClass(class.Name))
	} else if class != nil {
		f.SafeSteps = spellOut(f.SafeSteps, diagnose.StepBinding)
	}
}

func (j Judge) copyClass(name string) string {
	return step("For new volumes, use a StorageClass with volumeBindingMode: WaitForFirstConsumer. The field cannot be changed, so make a new class from this one",
		j.kubectl("get", "storageclass", name, "--output", "yaml"))
}

// snapshot uses the cloud's own tool where the volume's id is that cloud's, since that works for an in-tree volume too.
func (j Judge) snapshot(chain cluster.Chain, verb, zone, elsewhere string) []string {
	volume, source := chain.Facts(), chain.Volume.Value.Spec.PersistentVolumeSource
	text := verb + " the volume, and restore it in " + elsewhere + " under a new claim"
	switch id := path.Base(volume.ID); {
	case source.AWSElasticBlockStore != nil, slices.Contains(ebsDrivers, volume.Driver):
		return []string{step(text, shell("aws", "ec2", "create-snapshot", "--volume-id", id))}
	case (source.GCEPersistentDisk != nil || volume.Driver == gceDriver) && len(zonesOf(chain.Volume.Value)) == 1:
		return []string{step(text, shell("gcloud", "compute", "disks", "snapshot", id, "--zone", zone))}
	case source.CSI != nil && chain.ClaimName != "":
		manifest := fmt.Sprintf(`{"apiVersion":"snapshot.storage.k8s.io/v1","kind":"VolumeSnapshot","metadata":{"generateName":%q},"spec":{"source":{"persistentVolumeClaimName":%q}}}`,
			chain.ClaimName+"-", chain.ClaimName)
		return []string{step(text+", if the driver takes snapshots", shell("echo", manifest)+" | "+j.kubectl("create", "--filename=-", "--namespace", chain.Namespace))}
	default:
		return []string{text + "."}
	}
}
