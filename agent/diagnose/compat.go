package diagnose

import (
	"slices"

	"github.com/nodesleuth/nodesleuth/agent/diagnose/internal/attach"
	"github.com/nodesleuth/nodesleuth/agent/diagnose/internal/rule"
	"github.com/nodesleuth/nodesleuth/agent/diagnose/internal/runtime"
)

// These are temporary.
const (
	KubeletUnauthorized         Reason = "KubeletUnauthorized"
	KubeletForbidden            Reason = "KubeletForbidden"
	APIServerDNSFailure         Reason = "APIServerDNSFailure"
	APIServerNoRoute            Reason = "APIServerNoRoute"
	APIServerConnectTimeout     Reason = "APIServerConnectTimeout"
	APIServerConnectionRefused  Reason = "APIServerConnectionRefused"
	APIServerCertificateInvalid Reason = "APIServerCertificateInvalid"
	APIServerConnectionLost     Reason = "APIServerConnectionLost"
	APIServerThrottling         Reason = "APIServerThrottling"
	APIServerSlow               Reason = "APIServerSlow"
	VolumeClaimNotReady         Reason = "VolumeClaimNotReady"
	VolumeNodeAffinityConflict  Reason = "VolumeNodeAffinityConflict"
	VolumeDetachStuck           Reason = "VolumeDetachStuck"
	VolumeAttachedElsewhere     Reason = "VolumeAttachedElsewhere"
	VolumeNotAttached           Reason = "VolumeNotAttached"
	NodeAuthorizerLag           Reason = "NodeAuthorizerLag"
	VolumeMountFailed           Reason = "VolumeMountFailed"
	VolumeMountTimeout          Reason = "VolumeMountTimeout"
	FilesystemCorrupt           Reason = "FilesystemCorrupt"
	FilesystemReadOnly          Reason = "FilesystemReadOnly"
	MountStale                  Reason = "MountStale"
	MountHung                   Reason = "MountHung"
	VolumeIOError               Reason = "VolumeIOError"
	MountMissing                Reason = "MountMissing"
	CSIDriverUnavailable        Reason = "CSIDriverUnavailable"
	CSIOperationStuck           Reason = "CSIOperationStuck"
	VolumeMetadataCorrupt       Reason = "VolumeMetadataCorrupt"
	VolumeSourceMissing         Reason = "VolumeSourceMissing"
	VolumeSourceSyncTimeout     Reason = "VolumeSourceSyncTimeout"
	VolumeOwnershipSlow         Reason = "VolumeOwnershipSlow"
	RBDClientBlocklisted        Reason = "RBDClientBlocklisted"
	CephUnreachable             Reason = "CephUnreachable"
	RBDIOStalled                Reason = "RBDIOStalled"
	RBDMappedTwice              Reason = "RBDMappedTwice"
	RBDImageInUse               Reason = "RBDImageInUse"
	RBDMapFailed                Reason = "RBDMapFailed"
	RBDDeviceLeaked             Reason = "RBDDeviceLeaked"
	ContainerRuntimeUnavailable Reason = "ContainerRuntimeUnavailable"
	CgroupDriverMismatch        Reason = "CgroupDriverMismatch"
	PLEGUnhealthy               Reason = "PLEGUnhealthy"
	PodSandboxChurn             Reason = "PodSandboxChurn"
	NetworkPluginNotReady       Reason = "NetworkPluginNotReady"
	VolumeUnmountStuck          Reason = "VolumeUnmountStuck"
	OrphanedPodVolume           Reason = "OrphanedPodVolume"
)

func stepText(reason Reason, id string) string {
	entry, _ := Lookup(reason)
	return entry.Steps[slices.IndexFunc(entry.Steps, func(s Step) bool { return s.ID == id })].String()
}

var StepAttacher, StepFindHolder, StepFence, StepZone, StepBinding string

func init() {
	register()
	StepAttacher, StepFindHolder, StepFence = stepText(VolumeAttachedElsewhere, "check-attacher"), stepText(VolumeAttachedElsewhere, "find-holder"), stepText(VolumeAttachedElsewhere, "fence")
	StepZone, StepBinding = stepText(VolumeNodeAffinityConflict, "move-to-zone"), stepText(VolumeNodeAffinityConflict, "binding-mode")
}

func Safe(steps []Step) []string { safe, _ := Texts(steps); return safe }

func StepsFor(steps []string, minor int) []string {
	return slices.DeleteFunc(slices.Clone(steps), func(text string) bool {
		return slices.ContainsFunc(Catalogue(), func(e Entry) bool {
			return slices.ContainsFunc(e.Steps, func(s Step) bool { return s.String() == text && !s.Versions.Overlaps(rule.Exactly(minor)) })
		})
	})
}

type Statuses = runtime.Statuses

var Unfinished, Stranded = attach.Unfinished, attach.Stranded
