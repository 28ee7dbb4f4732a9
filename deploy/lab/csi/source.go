package csi

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"

	spec "github.com/container-storage-interface/spec/lib/go/csi"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	corev1 "k8s.io/api/core/v1"
)

// sourceAttribute has the name that the SMB driver gives it.
const sourceAttribute = "source"

// VolumeFrom describes a volume that the driver mounts from a share or from a device's path. The secret's keys become mount options. It may be nil.
func (d *Driver) VolumeFrom(handle, fsType, source string, secret *corev1.SecretReference) corev1.PersistentVolumeSource {
	return corev1.PersistentVolumeSource{CSI: &corev1.CSIPersistentVolumeSource{
		Driver: d.Name, VolumeHandle: handle, FSType: fsType, VolumeAttributes: map[string]string{sourceAttribute: source}, NodeStageSecretRef: secret,
	}}
}

// stageSource words a failure as k8s.io/mount-utils does, and a missing device as the EBS driver does.
func (n *nodeService) stageSource(ctx context.Context, r *spec.NodeStageVolumeRequest) error {
	source, target, fsType := r.GetVolumeContext()[sourceAttribute], r.GetStagingTargetPath(), r.GetVolumeCapability().GetMount().GetFsType()
	if strings.HasPrefix(source, "/dev/") && n.host.Script(ctx, "test -b %q", source) != nil {
		return status.Errorf(codes.NotFound, "Failed to find device path %s.", source)
	}
	options := append([]string{"defaults"}, r.GetVolumeCapability().GetMount().GetMountFlags()...)
	for _, key := range slices.Sorted(maps.Keys(r.GetSecrets())) {
		options = append(options, key+"="+r.GetSecrets()[key])
	}
	output, err := n.host.Run(ctx, "sh", "-c", `mkdir -p "$3"; grep -qF " $3 " /proc/self/mountinfo || mount -t "$0" -o "$1" "$2" "$3" 2>&1`,
		fsType, strings.Join(options, ","), source, target)
	if err != nil {
		return fmt.Errorf("mount failed: exit status 32\nMounting command: mount\nMounting arguments: -t %s -o <masked> %s %s\nOutput: %s", fsType, source, target, output)
	}
	return nil
}
