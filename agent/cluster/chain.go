package cluster

import (
	"slices"
	"strconv"
	"strings"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/apimachinery/pkg/util/version"
	storagehelpers "k8s.io/component-helpers/storage/volume"

	"github.com/nodesleuth/nodesleuth/agent/api"
	"github.com/nodesleuth/nodesleuth/probes/facts"
	"github.com/nodesleuth/nodesleuth/probes/objects"
)

// Chain leads from a claim to its volume and its attachments.
type Chain struct {
	// Namespace and ClaimName are empty for a volume that has no claim.
	Namespace, ClaimName string
	Claim                Object[corev1.PersistentVolumeClaim]
	// VolumeName is empty for a claim that is not bound.
	VolumeName string
	Volume     Object[corev1.PersistentVolume]
	Class      Object[storagev1.StorageClass]
	// Migrated says that a CSI driver has taken over the in-tree volume, which then has VolumeAttachments.
	Migrated bool
	// NoAttach says that the volume is known to have no attach step.
	NoAttach    bool
	Attachments List[storagev1.VolumeAttachment]
	// Events are the claim's. They are read only if it is not bound.
	Events List[corev1.Event]
}

// fromClaim leaves the attachments to the caller.
func (r *reader) fromClaim(namespace, name string, claim Object[corev1.PersistentVolumeClaim]) Chain {
	chain := Chain{Namespace: namespace, ClaimName: name, Claim: claim}
	if claim.Value != nil && claim.Value.Spec.VolumeName != "" {
		chain.VolumeName = claim.Value.Spec.VolumeName
		chain.Volume = get[corev1.PersistentVolume](r, volumeResource, "", chain.VolumeName)
	}
	if claim.Value != nil && claim.Value.Status.Phase != corev1.ClaimBound {
		chain.Events = list[corev1.Event](r, query{resource: eventResource, namespace: namespace, fields: "involvedObject.uid=" + string(claim.Value.UID)}, nil)
	}
	r.addClassAndDriver(&chain)
	return chain
}

func (r *reader) fromVolume(name string, volume Object[corev1.PersistentVolume]) Chain {
	chain := Chain{VolumeName: name, Volume: volume}
	if volume.Value != nil && volume.Value.Spec.ClaimRef != nil {
		ref := volume.Value.Spec.ClaimRef
		// A claim of the same name may have been made since, and bound to another volume.
		claim := get[corev1.PersistentVolumeClaim](r, claimResource, ref.Namespace, ref.Name)
		if claim.Value == nil || claim.Value.Spec.VolumeName == "" || claim.Value.Spec.VolumeName == name {
			chain.Namespace, chain.ClaimName, chain.Claim = ref.Namespace, ref.Name, claim
		}
	}
	r.addClassAndDriver(&chain)
	return chain
}

func (r *reader) addClassAndDriver(chain *Chain) {
	if name := chain.ClassName(); name != "" {
		chain.Class = get[storagev1.StorageClass](r, classResource, "", name)
	}
	var driver *storagev1.CSIDriver
	if volume := chain.Volume.Value; volume != nil && volume.Spec.CSI != nil {
		driver = get[storagev1.CSIDriver](r, driverResource, "", volume.Spec.CSI.Driver).Value
	}
	r.setDriver(chain, driver)
}

// setDriver takes nil for a volume that has no CSIDriver.
func (r *reader) setDriver(chain *Chain, driver *storagev1.CSIDriver) {
	switch volume := chain.Volume.Value; {
	case volume == nil:
	case volume.Spec.CSI != nil:
		chain.NoAttach = driver != nil && !needsAttacher(driver)
	default:
		chain.NoAttach = !objects.AttachesInTree(volume) && volume.Spec.FlexVolume == nil
		// Only a volume that was provisioned has the annotation.
		chain.Migrated = objects.CSISource(volume) != nil &&
			(volume.Annotations["pv.kubernetes.io/migrated-to"] != "" || (!chain.NoAttach && r.version != nil && r.version.AtLeast(allMigratedFrom)))
	}
}

// allMigratedFrom is when the last of the clouds' in-tree disks could no longer do without its CSI driver.
var allMigratedFrom = version.MajorMinor(1, 26)

// CSI is nil unless a CSI driver serves the volume.
func (c Chain) CSI() *corev1.CSIPersistentVolumeSource {
	if volume := c.Volume.Value; volume != nil && (volume.Spec.CSI != nil || c.Migrated) {
		return objects.CSISource(volume)
	}
	return nil
}

func needsAttacher(driver *storagev1.CSIDriver) bool {
	return driver.Spec.AttachRequired == nil || *driver.Spec.AttachRequired
}

// ClassName is the StorageClass's, or empty.
func (c Chain) ClassName() string {
	if c.Volume.Value != nil {
		return c.Volume.Value.Spec.StorageClassName
	}
	if claim := c.Claim.Value; claim != nil {
		return storagehelpers.GetPersistentVolumeClaimClass(claim)
	}
	return ""
}

// Facts is as much as is known of the volume.
func (c Chain) Facts() facts.BoundVolume {
	if c.Volume.Value == nil {
		return facts.BoundVolume{Name: c.VolumeName}
	}
	return objects.Describe(c.Volume.Value)
}

// Driver is the CSI driver that attaches the volume, to which an in-tree one may have been migrated. It is empty if none does.
func (c Chain) Driver() string {
	switch csi := c.CSI(); {
	case len(c.Attachments.Items) > 0:
		return c.Attachments.Items[0].Spec.Attacher
	case c.NoAttach, csi == nil:
		return ""
	default:
		return csi.Driver
	}
}

// owns also accepts an attachment of the same storage under another PersistentVolume's name.
func (c Chain) owns(attachment *storagev1.VolumeAttachment) bool {
	if name := attachment.Spec.Source.PersistentVolumeName; name != nil && *name == c.VolumeName {
		return true
	}
	csi := c.CSI()
	return csi != nil && attachment.Name == objects.AttachmentName(csi, attachment.Spec.NodeName)
}

// IsNamedBy reports whether the pod's spec has the claim.
func (c Chain) IsNamedBy(pod *corev1.Pod) bool {
	return c.ClaimName != "" && pod.Namespace == c.Namespace &&
		slices.ContainsFunc(objects.Pod(pod).Volumes, func(volume facts.Volume) bool { return volume.Claim == c.ClaimName })
}

// InUseOn reports whether the node's status.volumesInUse names the volume.
func (c Chain) InUseOn(node *corev1.Node) bool {
	return node != nil && slices.ContainsFunc(node.Status.VolumesInUse, c.isCalled)
}

// AttachedTo reports whether the node's status.volumesAttached names the volume.
func (c Chain) AttachedTo(node *corev1.Node) bool {
	return node != nil && slices.ContainsFunc(node.Status.VolumesAttached, func(v corev1.AttachedVolume) bool { return c.isCalled(v.Name) })
}

// isCalled reports whether a name in a Node's status means this volume. An in-tree volume's has several forms,
// before and after migration to CSI, so it errs towards a match.
func (c Chain) isCalled(unique corev1.UniqueVolumeName) bool {
	if c.Volume.Value == nil {
		return false
	}
	name, source := string(unique), c.Volume.Value.Spec.PersistentVolumeSource
	endsIn := func(end string) bool {
		end = strings.ToLower(end[strings.LastIndex(end, "/")+1:])
		return end != "" && (strings.HasSuffix(strings.ToLower(name), "/"+end) || strings.HasSuffix(strings.ToLower(name), "^"+end))
	}
	switch {
	case source.CSI != nil:
		return name == "kubernetes.io/csi/"+source.CSI.Driver+"^"+source.CSI.VolumeHandle
	case source.RBD != nil:
		return endsIn(source.RBD.RBDPool + ":" + source.RBD.RBDImage)
	case source.ISCSI != nil:
		return strings.HasSuffix(name, source.ISCSI.IQN+":"+strconv.Itoa(int(source.ISCSI.Lun)))
	case source.FC != nil:
		words := strings.FieldsFunc(name, func(r rune) bool { return strings.ContainsRune("/[ ]", r) })
		hasAny := func(ids []string) bool {
			return slices.ContainsFunc(ids, func(id string) bool { return slices.Contains(words, id) })
		}
		if fc := source.FC; len(fc.TargetWWNs) > 0 && fc.Lun != nil {
			return hasAny(fc.TargetWWNs) && strings.HasSuffix(name, "]:"+strconv.Itoa(int(*fc.Lun)))
		}
		return hasAny(source.FC.WWIDs)
	default:
		return endsIn(c.Facts().ID) || endsIn(c.VolumeName)
	}
}

// Query is how an agent is asked about the volume.
func (c Chain) Query() api.VolumeQuery {
	q := api.VolumeQuery{Name: c.VolumeName}
	if c.ClaimName != "" {
		q.Claim = c.Namespace + "/" + c.ClaimName
	}
	if csi := c.CSI(); csi != nil {
		q.Driver, q.Handle, q.RBDImage = csi.Driver, csi.VolumeHandle, cephCSIImage(csi)
	} else if volume := c.Volume.Value; volume != nil && volume.Spec.RBD != nil {
		q.RBDImage = c.Facts().ID
	}
	source := c.Facts().Source
	q.Target, q.LUN = source.Target, source.LUN
	return q
}

// cephCSIImage is empty unless the PersistentVolume itself names the image. ceph-csi 1 and 2 leave it out.
func cephCSIImage(csi *corev1.CSIPersistentVolumeSource) string {
	attributes := csi.VolumeAttributes
	image := attributes["imageName"]
	if attributes["staticVolume"] == "true" {
		image = csi.VolumeHandle
	}
	if image == "" || attributes["pool"] == "" || attributes["fsName"] != "" {
		return ""
	}
	if namespace := attributes["radosNamespace"]; namespace != "" {
		image = namespace + "/" + image
	}
	return attributes["pool"] + "/" + image
}
