package csi

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"time"

	corev1 "k8s.io/api/core/v1"
)

// ExpandDisk does once what external-resizer does for a claim that asks for more: it enlarges the PersistentVolume, and leaves the rest to the kubelet.
func (d *Driver) ExpandDisk(ctx context.Context, namespace, name string) error {
	var claim corev1.PersistentVolumeClaim
	path := "/api/v1/namespaces/" + namespace + "/persistentvolumeclaims/" + name
	if err := d.cluster.Get(ctx, path, &claim); err != nil {
		return err
	}
	size := claim.Spec.Resources.Requests.Storage()
	return errors.Join(
		d.cluster.Request(ctx, http.MethodPatch, "/api/v1/persistentvolumes/"+claim.Spec.VolumeName, fmt.Sprintf(`{"spec": {"capacity": {"storage": %q}}}`, size)),
		d.cluster.Request(ctx, http.MethodPatch, path+"/status", fmt.Sprintf(`{"status": {
			"allocatedResources": {"storage": %q}, "allocatedResourceStatuses": {"storage": "NodeResizePending"},
			"conditions": [{"type": "FileSystemResizePending", "status": "True", "lastTransitionTime": %q}]}}`, size, time.Now().UTC().Format(time.RFC3339))),
	)
}
