package lab

import (
	"context"
	"strings"
	"sync"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
)

// csiNode is the driver's identity and node services on one host.
type csiNode struct {
	csi.UnimplementedIdentityServer
	csi.UnimplementedNodeServer

	driver *CSIDriver
	host   *Host
	killed gate
	busy   sync.Map // The handles of the volumes with a call in flight.
}

func (n *csiNode) GetPluginInfo(context.Context, *csi.GetPluginInfoRequest) (*csi.GetPluginInfoResponse, error) {
	return &csi.GetPluginInfoResponse{Name: n.driver.Name, VendorVersion: "lab"}, nil
}

func (n *csiNode) Probe(context.Context, *csi.ProbeRequest) (*csi.ProbeResponse, error) {
	return &csi.ProbeResponse{}, nil
}

func (n *csiNode) NodeGetInfo(context.Context, *csi.NodeGetInfoRequest) (*csi.NodeGetInfoResponse, error) {
	return &csi.NodeGetInfoResponse{NodeId: n.host.Name}, nil
}

func (n *csiNode) NodeGetCapabilities(context.Context, *csi.NodeGetCapabilitiesRequest) (*csi.NodeGetCapabilitiesResponse, error) {
	return &csi.NodeGetCapabilitiesResponse{Capabilities: []*csi.NodeServiceCapability{{
		Type: &csi.NodeServiceCapability_Rpc{Rpc: &csi.NodeServiceCapability_RPC{Type: csi.NodeServiceCapability_RPC_STAGE_UNSTAGE_VOLUME}},
	}}}, nil
}

func (n *csiNode) NodeStageVolume(ctx context.Context, r *csi.NodeStageVolumeRequest) (*csi.NodeStageVolumeResponse, error) {
	return &csi.NodeStageVolumeResponse{}, n.operate(r.GetVolumeId(), n.driver.currentFaults().stage, func() error {
		if message := n.driver.currentFaults().stageError; message != "" {
			return status.Error(codes.Internal, message)
		}
		disk, err := n.driver.Disk(r.GetVolumeId())
		filesystem := r.GetVolumeCapability().GetMount()
		if err != nil || filesystem == nil {
			return err
		}
		return n.mount(ctx, "mkdir -p", disk.Path, r.GetStagingTargetPath(), "ext4", filesystem.GetMountFlags()...)
	})
}

func (n *csiNode) NodePublishVolume(ctx context.Context, r *csi.NodePublishVolumeRequest) (*csi.NodePublishVolumeResponse, error) {
	return &csi.NodePublishVolumeResponse{}, n.operate(r.GetVolumeId(), nil, func() error {
		options := []string{"bind"}
		if r.GetReadonly() {
			options = append(options, "ro")
		}
		switch {
		case r.GetVolumeCapability().GetBlock() != nil:
			disk, err := n.driver.Disk(r.GetVolumeId())
			if err != nil {
				return err
			}
			return n.mount(ctx, "touch", disk.Path, r.GetTargetPath(), "none", options...)
		case r.GetStagingTargetPath() == "": // An inline volume is never staged.
			return n.mount(ctx, "mkdir -p", "tmpfs", r.GetTargetPath(), "tmpfs")
		default:
			return n.mount(ctx, "mkdir -p", r.GetStagingTargetPath(), r.GetTargetPath(), "none", options...)
		}
	})
}

func (n *csiNode) NodeUnpublishVolume(ctx context.Context, r *csi.NodeUnpublishVolumeRequest) (*csi.NodeUnpublishVolumeResponse, error) {
	return &csi.NodeUnpublishVolumeResponse{}, n.operate(r.GetVolumeId(), n.driver.currentFaults().unpublish, func() error {
		return n.host.script(ctx, unmountScript+`rm --force --dir "$target"`, r.GetTargetPath())
	})
}

func (n *csiNode) NodeUnstageVolume(ctx context.Context, r *csi.NodeUnstageVolumeRequest) (*csi.NodeUnstageVolumeResponse, error) {
	return &csi.NodeUnstageVolumeResponse{}, n.operate(r.GetVolumeId(), nil, func() error {
		return n.host.script(ctx, unmountScript, r.GetStagingTargetPath())
	})
}

const unmountScript = `target=%q
	! findmnt --mountpoint "$target" >/dev/null || umount "$target"
`

// mount does nothing if target is mounted. Otherwise it first makes target with the command create.
func (n *csiNode) mount(ctx context.Context, create, source, target, fsType string, options ...string) error {
	return n.host.script(ctx, `target=%q
		findmnt --mountpoint "$target" >/dev/null || { %s "$target"; mount -t %s -o %q %q "$target"; }`,
		target, create, fsType, strings.Join(append([]string{"defaults"}, options...), ","), source)
}

// operate allows one call at a time on a volume, and refuses others in ceph-csi's words.
// Like a system call, one that waits at the gate takes no notice of its caller's deadline.
func (n *csiNode) operate(handle string, wait gate, do func() error) error {
	if _, taken := n.busy.LoadOrStore(handle, struct{}{}); taken {
		return status.Errorf(codes.Aborted, "an operation with the given Volume ID %s already exists", handle)
	}
	defer n.busy.Delete(handle)
	if wait != nil {
		select {
		case <-wait:
		case <-n.killed:
			return status.Error(codes.Unavailable, "the driver is shutting down")
		}
	}
	err := do()
	if _, coded := status.FromError(err); !coded {
		return status.Error(codes.Internal, err.Error())
	}
	return err
}
