package csi

import (
	"context"
	"strings"
	"sync"

	spec "github.com/container-storage-interface/spec/lib/go/csi"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/nodesleuth/nodesleuth/deploy/lab/cluster"
)

// nodeService is the driver's identity and node services on one host.
type nodeService struct {
	spec.UnimplementedIdentityServer
	spec.UnimplementedNodeServer

	driver *Driver
	host   *cluster.Worker
	killed gate
	busy   sync.Map // The handles of the volumes with a call in flight.
}

func (n *nodeService) GetPluginInfo(context.Context, *spec.GetPluginInfoRequest) (*spec.GetPluginInfoResponse, error) {
	return &spec.GetPluginInfoResponse{Name: n.driver.Name, VendorVersion: "lab"}, nil
}

func (n *nodeService) Probe(context.Context, *spec.ProbeRequest) (*spec.ProbeResponse, error) {
	return &spec.ProbeResponse{}, nil
}

func (n *nodeService) NodeGetInfo(context.Context, *spec.NodeGetInfoRequest) (*spec.NodeGetInfoResponse, error) {
	return &spec.NodeGetInfoResponse{NodeId: n.host.Name, MaxVolumesPerNode: int64(n.driver.currentFaults().attachLimit)}, nil
}

func (n *nodeService) NodeGetCapabilities(context.Context, *spec.NodeGetCapabilitiesRequest) (*spec.NodeGetCapabilitiesResponse, error) {
	response := new(spec.NodeGetCapabilitiesResponse)
	for _, rpc := range []spec.NodeServiceCapability_RPC_Type{spec.NodeServiceCapability_RPC_STAGE_UNSTAGE_VOLUME, spec.NodeServiceCapability_RPC_EXPAND_VOLUME} {
		response.Capabilities = append(response.Capabilities, &spec.NodeServiceCapability{Type: &spec.NodeServiceCapability_Rpc{Rpc: &spec.NodeServiceCapability_RPC{Type: rpc}}})
	}
	return response, nil
}

// NodeExpandVolume grows nothing, since the lab's disks are smaller than their claims say.
func (n *nodeService) NodeExpandVolume(context.Context, *spec.NodeExpandVolumeRequest) (*spec.NodeExpandVolumeResponse, error) {
	if message := n.driver.currentFaults().expandError; message != "" {
		return nil, status.Error(codes.Internal, message)
	}
	return &spec.NodeExpandVolumeResponse{}, nil
}

func (n *nodeService) NodeStageVolume(ctx context.Context, r *spec.NodeStageVolumeRequest) (*spec.NodeStageVolumeResponse, error) {
	return &spec.NodeStageVolumeResponse{}, n.operate(r.GetVolumeId(), n.driver.currentFaults().stage, func() error {
		if message := n.driver.currentFaults().stageError; message != "" {
			return status.Error(codes.Internal, message)
		}
		if r.GetVolumeContext()[sourceAttribute] != "" {
			return n.stageSource(ctx, r)
		}
		disk, err := n.driver.Disk(r.GetVolumeId())
		filesystem := r.GetVolumeCapability().GetMount()
		if err != nil || filesystem == nil {
			return err
		}
		return n.mount(ctx, "mkdir -p", disk.Path, r.GetStagingTargetPath(), "ext4", filesystem.GetMountFlags()...)
	})
}

func (n *nodeService) NodePublishVolume(ctx context.Context, r *spec.NodePublishVolumeRequest) (*spec.NodePublishVolumeResponse, error) {
	return &spec.NodePublishVolumeResponse{}, n.operate(r.GetVolumeId(), nil, func() error {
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

func (n *nodeService) NodeUnpublishVolume(ctx context.Context, r *spec.NodeUnpublishVolumeRequest) (*spec.NodeUnpublishVolumeResponse, error) {
	return &spec.NodeUnpublishVolumeResponse{}, n.operate(r.GetVolumeId(), n.driver.currentFaults().unpublish, func() error {
		return n.host.Script(ctx, unmountScript+`rm --force --dir "$target"`, r.GetTargetPath())
	})
}

func (n *nodeService) NodeUnstageVolume(ctx context.Context, r *spec.NodeUnstageVolumeRequest) (*spec.NodeUnstageVolumeResponse, error) {
	return &spec.NodeUnstageVolumeResponse{}, n.operate(r.GetVolumeId(), nil, func() error {
		return n.host.Script(ctx, unmountScript, r.GetStagingTargetPath())
	})
}

const unmountScript = `target=%q
	! findmnt --mountpoint "$target" >/dev/null || umount "$target"
`

// mount does nothing if target is mounted. Otherwise it first makes target with the command create.
func (n *nodeService) mount(ctx context.Context, create, source, target, fsType string, options ...string) error {
	return n.host.Script(ctx, `target=%q
		findmnt --mountpoint "$target" >/dev/null || { %s "$target"; mount -t %s -o %q %q "$target"; }`,
		target, create, fsType, strings.Join(append([]string{"defaults"}, options...), ","), source)
}

// operate allows one call at a time on a volume, and refuses others with ceph-csi's message.
// A call that waits at the gate ignores its caller's deadline, as a hung system call would.
func (n *nodeService) operate(handle string, wait gate, do func() error) error {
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
