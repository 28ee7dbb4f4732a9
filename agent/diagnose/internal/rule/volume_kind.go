package rule

import (
	"cmp"
	"strings"

	"github.com/nodesleuth/nodesleuth/probes/facts"
)

// pluginKinds has the kubelet's own plugins, and the CSI drivers that serve only one kind.
var pluginKinds = []struct {
	kind VolumeKind
	// inTree follow "kubernetes.io/". drivers are how a name ends, since Rook puts its namespace first.
	inTree, drivers []string
}{
	{FromAPI, []string{"configmap", "secret", "projected", "downward-api"}, nil},
	{OnHost, []string{"host-path", "empty-dir"}, nil},
	{OnShare, []string{"nfs", "cephfs", "azure-file"}, []string{"efs.csi.aws.com", "fsx.csi.aws.com", "file.csi.azure.com", "filestore.csi.storage.gke.io"}},
	{OnFUSE, []string{"glusterfs"}, []string{"s3.csi.aws.com", "gcsfuse.csi.storage.gke.io", "csi.juicefs.com"}},
	{OnDisk, []string{"rbd", "iscsi", "fc", "aws-ebs", "gce-pd", "azure-disk", "cinder", "vsphere-volume"}, []string{
		"rbd.csi.ceph.com", "ebs.csi.aws.com", "pd.csi.storage.gke.io", "disk.csi.azure.com", "cinder.csi.openstack.org", "csi.hetzner.cloud",
	}},
}

// KindOfPlugin takes a Signal's Driver. It is 0 for one that is not known, or that serves several kinds.
func KindOfPlugin(driver string) VolumeKind {
	for _, plugins := range pluginKinds {
		for _, name := range plugins.inTree {
			if driver == "kubernetes.io/"+name {
				return plugins.kind
			}
		}
		for _, name := range plugins.drivers {
			if strings.HasSuffix(driver, name) {
				return plugins.kind
			}
		}
	}
	return 0
}

// KindIn returns the kinds that the volumes of a saved error can have, or 0 if it does not show them.
func KindIn(s facts.Signal) (kinds VolumeKind) {
	for _, name := range s.Unmounted {
		if !isToken(name) {
			return 0
		}
		kinds = FromAPI
	}
	// An Event names no plugin, but its error may have the volume's directory.
	_, directory, _ := strings.Cut(s.Error, "/volumes/kubernetes.io~")
	plugin, _, _ := strings.Cut(directory, "/")
	switch kinds = cmp.Or(kinds, KindOf(ShareIn(s).Protocol), KindOfPlugin(s.Driver), KindOfPlugin("kubernetes.io/"+plugin)); {
	case kinds != 0:
		return kinds
	case isToken(s.Volume), strings.HasPrefix(s.Error, "failed to fetch token"):
		return FromAPI
	case strings.HasPrefix(s.Error, "hostPath type check failed"):
		return OnHost
	default:
		return 0
	}
}

// isToken reports whether a volume has the name that Kubernetes gives to a service account's token.
func isToken(name string) bool {
	return strings.HasPrefix(name, "kube-api-access-") || strings.HasPrefix(name, "default-token-")
}
