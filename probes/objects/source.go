package objects

import (
	"cmp"
	"path"
	"strconv"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/utils/ptr"

	"github.com/nodesleuth/nodesleuth/probes/facts"
	"github.com/nodesleuth/nodesleuth/probes/quote"
)

// sourceOf says where a PersistentVolume's data lives.
func sourceOf(volume *corev1.PersistentVolume) (source facts.VolumeSource) {
	var secret *corev1.SecretReference
	switch spec := volume.Spec; {
	case spec.NFS != nil:
		source = nfsShare(spec.NFS.Server, spec.NFS.Path)
	case spec.CephFS != nil:
		source, secret = cephShare(spec.CephFS.Monitors, spec.CephFS.Path), spec.CephFS.SecretRef
	case spec.ISCSI != nil:
		iscsi := spec.ISCSI
		source, secret = iscsiLUN(append([]string{iscsi.TargetPortal}, iscsi.Portals...), iscsi.IQN, strconv.Itoa(int(iscsi.Lun)), iscsi.InitiatorName), iscsi.SecretRef
	case spec.FC != nil:
		source = fcLUN(spec.FC)
	case spec.Local != nil && strings.HasPrefix(spec.Local.Path, "/dev/"):
		source.Device = quote.Clean(spec.Local.Path)
	case spec.CSI != nil:
		source, secret = csiSource(spec.CSI.Driver, spec.CSI.VolumeAttributes), cmp.Or(spec.CSI.NodeStageSecretRef, spec.CSI.NodePublishSecretRef)
	}
	if secret != nil {
		source.Secret = secretNamed(cmp.Or(secret.Namespace, ptr.Deref(volume.Spec.ClaimRef, corev1.ObjectReference{}).Namespace), secret.Name)
	}
	return source
}

// inlineSourceOf is nil for a volume that is not known to be on a share or a SAN.
func inlineSourceOf(namespace string, volume corev1.VolumeSource) *facts.VolumeSource {
	var source facts.VolumeSource
	var secret *corev1.LocalObjectReference
	switch {
	case volume.NFS != nil:
		source = nfsShare(volume.NFS.Server, volume.NFS.Path)
	case volume.CephFS != nil:
		source, secret = cephShare(volume.CephFS.Monitors, volume.CephFS.Path), volume.CephFS.SecretRef
	case volume.ISCSI != nil:
		iscsi := volume.ISCSI
		source, secret = iscsiLUN(append([]string{iscsi.TargetPortal}, iscsi.Portals...), iscsi.IQN, strconv.Itoa(int(iscsi.Lun)), iscsi.InitiatorName), iscsi.SecretRef
	case volume.FC != nil:
		source = fcLUN(volume.FC)
	case volume.CSI != nil:
		source, secret = csiSource(volume.CSI.Driver, volume.CSI.VolumeAttributes), volume.CSI.NodePublishSecretRef
		if name := volume.CSI.VolumeAttributes["secretName"]; secret == nil && name != "" { // As the drivers for SMB and Azure Files take it.
			secret = &corev1.LocalObjectReference{Name: name}
		}
	}
	if source.Protocol == "" {
		return nil
	} else if secret != nil {
		source.Secret = secretNamed(namespace, secret.Name)
	}
	return new(source)
}

func secretNamed(namespace, name string) facts.Object {
	return facts.Object{Resource: facts.Secrets, Namespace: quote.Clean(namespace), Name: quote.Clean(name)}
}

func nfsShare(server, export string) facts.VolumeSource {
	if strings.Contains(server, ":") {
		server = "[" + strings.Trim(server, "[]") + "]"
	}
	return facts.ShareOf("nfs", quote.Clean(server+":"+path.Join("/", export)))
}

func cephShare(monitors []string, root string) facts.VolumeSource {
	return facts.ShareOf("ceph", quote.Clean(strings.Join(monitors, ",")+":"+path.Join("/", root)))
}

func iscsiLUN(portals []string, target, lun string, initiator *string) facts.VolumeSource {
	source := facts.VolumeSource{Protocol: facts.ISCSI, Target: quote.Clean(target), LUN: quote.Clean(lun), Initiator: quote.Clean(ptr.Deref(initiator, ""))}
	for _, portal := range portals {
		if portal != "" {
			source.Portals = append(source.Portals, quote.Clean(facts.Portal(portal)))
		}
	}
	return source
}

func fcLUN(fc *corev1.FCVolumeSource) facts.VolumeSource {
	device := "WWID " + strings.Join(fc.WWIDs, " or ")
	if fc.Lun != nil {
		device = "LUN " + strconv.Itoa(int(*fc.Lun)) + " of WWN " + strings.Join(fc.TargetWWNs, " or ")
	}
	return facts.VolumeSource{Protocol: facts.FibreChannel, Device: quote.Clean(device)}
}

// csiSource goes by the names of the attributes, which most drivers for one protocol share.
func csiSource(driver string, attributes map[string]string) facts.VolumeSource {
	server, share := attributes["server"], attributes["share"]
	switch {
	case strings.HasSuffix(driver, "cephfs.csi.ceph.com"):
		return facts.VolumeSource{Protocol: facts.CephFS, Share: quote.Clean(cmp.Or(attributes["subvolumePath"], attributes["rootPath"]))}
	case strings.HasPrefix(attributes["source"], "//"):
		return facts.ShareOf("cifs", quote.Clean(attributes["source"]))
	case server != "" && share != "" && attributes["node_attach_driver"] == "smb":
		return facts.ShareOf("cifs", quote.Clean("//"+server+"/"+share))
	case server != "" && share != "":
		return nfsShare(server, share)
	case attributes["iqn"] != "":
		return iscsiLUN([]string{attributes["targetPortal"], attributes["portal"]}, attributes["iqn"], attributes["lun"], nil)
	}
	return facts.VolumeSource{}
}
