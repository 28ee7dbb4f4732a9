package objects

import (
	"crypto/sha256"
	"fmt"
	"slices"
	"strings"

	"github.com/go-logr/logr"
	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/component-helpers/scheduling/corev1/nodeaffinity"
	csitranslation "k8s.io/csi-translation-lib"

	"github.com/nodesleuth/nodesleuth/probes/facts"
	"github.com/nodesleuth/nodesleuth/probes/quote"
)

// CSISource gives the driver and the handle by which a volume's VolumeAttachments are named: its own, or
// those that an in-tree volume has once it is migrated to CSI. It is nil for any other volume.
func CSISource(volume *corev1.PersistentVolume) *corev1.CSIPersistentVolumeSource {
	if volume.Spec.CSI != nil {
		return volume.Spec.CSI
	}
	translated, err := csitranslation.New().TranslateInTreePVToCSI(logr.Discard(), volume)
	if err != nil {
		return nil
	}
	return translated.Spec.CSI
}

// Describe gives what a PersistentVolume says of itself.
func Describe(volume *corev1.PersistentVolume) facts.BoundVolume {
	bound := facts.BoundVolume{Name: volume.Name, ID: quote.Clean(idOf(volume.Spec.PersistentVolumeSource)), Source: sourceOf(volume), SingleNode: true}
	if csi := volume.Spec.CSI; csi != nil {
		bound.Driver, bound.StagingName = csi.Driver, fmt.Sprintf("%x", sha256.Sum256([]byte(csi.VolumeHandle)))
	}
	for _, mode := range volume.Spec.AccessModes {
		bound.SingleNode = bound.SingleNode && mode != corev1.ReadWriteMany && mode != corev1.ReadOnlyMany
	}
	return bound
}

func idOf(source corev1.PersistentVolumeSource) string {
	switch {
	case source.CSI != nil:
		return source.CSI.VolumeHandle
	case source.AWSElasticBlockStore != nil:
		return source.AWSElasticBlockStore.VolumeID
	case source.GCEPersistentDisk != nil:
		return source.GCEPersistentDisk.PDName
	case source.AzureDisk != nil:
		return source.AzureDisk.DataDiskURI
	case source.Cinder != nil:
		return source.Cinder.VolumeID
	case source.VsphereVolume != nil:
		return source.VsphereVolume.VolumePath
	case source.RBD != nil:
		return source.RBD.RBDPool + "/" + source.RBD.RBDImage
	default:
		return ""
	}
}

// BindsImmediately reports whether the class places a volume before its pod is scheduled. class may be nil.
func BindsImmediately(class *storagev1.StorageClass) bool {
	return class != nil && (class.VolumeBindingMode == nil || *class.VolumeBindingMode == storagev1.VolumeBindingImmediate)
}

// ConflictOf names the first requirement that the node fails, if it satisfies none of the terms.
func ConflictOf(terms []corev1.NodeSelectorTerm, node *corev1.Node) facts.AffinityConflict {
	admits := func(terms ...corev1.NodeSelectorTerm) bool {
		matches, err := nodeaffinity.NewLazyErrorNodeSelector(&corev1.NodeSelector{NodeSelectorTerms: terms}).Match(node)
		return matches || err != nil
	}
	if admits(terms...) {
		return facts.AffinityConflict{}
	}
	for _, term := range terms {
		for _, want := range term.MatchExpressions {
			if !admits(corev1.NodeSelectorTerm{MatchExpressions: []corev1.NodeSelectorRequirement{want}}) {
				return facts.AffinityConflict{Label: want.Key, Wants: inWords(widened(want, terms)), Has: node.Labels[want.Key]}
			}
		}
	}
	return facts.AffinityConflict{}
}

// widened adds the values that other terms allow, as for a disk that is kept in two zones.
func widened(want corev1.NodeSelectorRequirement, terms []corev1.NodeSelectorTerm) corev1.NodeSelectorRequirement {
	want.Values = slices.Clone(want.Values)
	for _, term := range terms {
		for _, other := range term.MatchExpressions {
			if other.Key != want.Key || other.Operator != corev1.NodeSelectorOpIn || want.Operator != corev1.NodeSelectorOpIn {
				continue
			}
			for _, value := range other.Values {
				if !slices.Contains(want.Values, value) {
					want.Values = append(want.Values, value)
				}
			}
		}
	}
	return want
}

func inWords(want corev1.NodeSelectorRequirement) string {
	values := quote.Clean(strings.Join(want.Values, " or "))
	switch want.Operator {
	case corev1.NodeSelectorOpIn:
		return values
	case corev1.NodeSelectorOpNotIn:
		return "not " + values
	case corev1.NodeSelectorOpExists:
		return "set"
	case corev1.NodeSelectorOpDoesNotExist:
		return "unset"
	default:
		return string(want.Operator) + " " + values
	}
}

// AttachesInTree reports whether the volume is of a built-in kind that is attached before it is mounted.
func AttachesInTree(volume *corev1.PersistentVolume) bool {
	source := volume.Spec.PersistentVolumeSource
	return source.CSI == nil && (idOf(source) != "" || source.ISCSI != nil || source.FC != nil)
}
