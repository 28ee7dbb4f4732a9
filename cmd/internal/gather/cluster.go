package gather

import (
	"context"
	"errors"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
)

// Storage is the volumes of the whole cluster.
type Storage struct {
	Basis
	Nodes       List[corev1.Node]
	Attachments List[storagev1.VolumeAttachment]
	Volumes     List[corev1.PersistentVolume]
	Classes     List[storagev1.StorageClass]
	// Pending are the pods in that phase that have a claim.
	Pending   List[corev1.Pod]
	Attachers []Attacher
}

// Storage fails only if it can read nothing about volumes.
func (c *Client) Storage(ctx context.Context) (view Storage, err error) {
	l, err := c.begin(ctx)
	if err != nil {
		return view, err
	}
	view.Attachments = list[storagev1.VolumeAttachment](l, query{resource: attachmentResource}, nil)
	view.Volumes = list(l, query{resource: volumeResource}, func(volume *corev1.PersistentVolume) bool {
		volume.ManagedFields = nil
		return true
	})
	view.Classes = list[storagev1.StorageClass](l, query{resource: classResource}, nil)
	if !view.Attachments.Known && !view.Volumes.Known && !view.Classes.Known {
		return view, errors.New("cannot read the cluster's volumes. " + strings.Join(l.unseen, " "))
	}
	view.Nodes = list(l, query{resource: nodeResource}, slim)
	view.Pending = list(l, query{resource: podResource, fields: "status.phase=Pending"}, func(pod *corev1.Pod) bool {
		return slices.ContainsFunc(pod.Spec.Volumes, func(v corev1.Volume) bool { return v.PersistentVolumeClaim != nil || v.Ephemeral != nil })
	})

	var drivers []string
	for _, driver := range list(l, query{resource: driverResource}, needsAttacher).Items {
		drivers = append(drivers, driver.Name)
	}
	for _, attachment := range view.Attachments.Items {
		drivers = append(drivers, attachment.Spec.Attacher)
	}
	slices.Sort(drivers)
	view.Attachers = l.attachers(slices.Compact(drivers))
	view.Basis, err = l.end()
	return view, err
}
