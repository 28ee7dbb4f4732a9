package cluster

import (
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/utils/ptr"
)

// chainsOf is fromClaim for many claims, by NAMESPACE/NAME. It leaves their Events and their attachments to the caller.
func (r *reader) chainsOf(claims []key) map[string]*Chain {
	chains := map[string]*Chain{}
	for name, claim := range getAll[corev1.PersistentVolumeClaim](r, claimResource, claims) {
		chain := &Chain{Namespace: name.Namespace, ClaimName: name.Name, Claim: claim}
		if chains[name.String()] = chain; claim.Value != nil {
			chain.VolumeName = claim.Value.Spec.VolumeName
		}
	}
	r.completeChains(slices.Collect(maps.Values(chains)))
	return chains
}

// completeChains reads the volume that each names, with its class and its driver.
func (r *reader) completeChains(chains []*Chain) {
	keysOf := func(name func(*Chain) string) (keys []key) {
		for _, chain := range chains {
			if name(chain) != "" {
				keys = append(keys, key{Name: name(chain)})
			}
		}
		return keys
	}
	volumes := getAll[corev1.PersistentVolume](r, volumeResource, keysOf(func(chain *Chain) string { return chain.VolumeName }))
	for _, chain := range chains {
		chain.Volume = volumes[key{Name: chain.VolumeName}]
	}
	driverOf := func(chain *Chain) string { return ptr.Deref(chain.CSI(), corev1.CSIPersistentVolumeSource{}).Driver }
	classes := getAll[storagev1.StorageClass](r, classResource, keysOf((*Chain).ClassName))
	drivers := getAll[storagev1.CSIDriver](r, driverResource, keysOf(driverOf))
	for _, chain := range chains {
		chain.Class = classes[key{Name: chain.ClassName()}]
		r.setDriver(chain, drivers[key{Name: driverOf(chain)}].Value)
	}
}

// attachChains gives each chain that can be attached all of its attachments. They cannot be selected, so it lists the cluster's.
func attachChains(chains map[string]*Chain, all func() List[storagev1.VolumeAttachment]) {
	byVolume := map[string][]*Chain{}
	for _, chain := range chains {
		if chain.Volume.Value != nil && !chain.NoAttach {
			byVolume[chain.VolumeName] = append(byVolume[chain.VolumeName], chain)
		}
	}
	if len(byVolume) == 0 {
		return
	}
	attachments := all()
	for _, attachment := range attachments.Items {
		for _, chain := range byVolume[ptr.Deref(attachment.Spec.Source.PersistentVolumeName, "")] {
			chain.Attachments.Items = append(chain.Attachments.Items, attachment)
		}
	}
	for _, same := range byVolume {
		for _, chain := range same {
			chain.Attachments.Known = attachments.Known
		}
	}
}

// listAttachments reads all of the cluster's.
func (r *reader) listAttachments() List[storagev1.VolumeAttachment] {
	return list(r, query{resource: attachmentResource, atOnce: true}, func(a *storagev1.VolumeAttachment) bool {
		a.ManagedFields = nil
		return true
	})
}
