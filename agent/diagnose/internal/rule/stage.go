package rule

import "slices"

// A Stage is one step in the life of a pod.
type Stage string

// The stages, in the order in which the scheduler and the kubelet go through them.
const (
	StageScheduling   Stage = "scheduling"
	StageProvisioning Stage = "provisioning"
	// StageLookup is the kubelet's reading of the claims, Secrets, ConfigMaps and tokens of the pod's volumes.
	StageLookup Stage = "lookup"
	StageAttach Stage = "attach"
	StageMount  Stage = "mount"
	// StageSandbox and StageNetwork are one call to the runtime, which calls the CNI plugin.
	StageSandbox Stage = "sandbox"
	StageNetwork Stage = "network"
	// StageImage comes again before each container, an init container too.
	StageImage Stage = "image"
	StageInit  Stage = "init"
	StageStart Stage = "start"

	StageRunning Stage = "running"

	StagePreStop         Stage = "preStop"
	StageStop            Stage = "stop"
	StageNetworkTeardown Stage = "networkTeardown"
	StageUnmount         Stage = "unmount"
	StageFinalizers      Stage = "finalizers"
)

// Lists of stages, each in order.
var (
	BeforeNode = []Stage{StageScheduling, StageProvisioning}
	// Each volume goes through the VolumeStages separately, so a pod can be at all three at once.
	VolumeStages = []Stage{StageLookup, StageAttach, StageMount}
	Starting     = slices.Concat(VolumeStages, []Stage{StageSandbox, StageNetwork, StageImage, StageInit, StageStart})
	Stopping     = []Stage{StagePreStop, StageStop, StageNetworkTeardown, StageUnmount, StageFinalizers}
	// OnNode are the stages at which a pod waits for its kubelet.
	OnNode = slices.Concat(Starting, Stopping[:len(Stopping)-1])
	// AfterVolumes are the stages of OnNode that follow the VolumeStages.
	AfterVolumes = OnNode[len(VolumeStages):]
)

// Lists of stages for Entry.Stages, with the usual one first.
var (
	StartingOrRunning = slices.Concat([]Stage{StageRunning}, Starting)
	// UsingVolumes are the stages that an unresponsive volume can hold up.
	UsingVolumes = []Stage{StageRunning, StageMount, StageInit, StageStart, StagePreStop, StageStop, StageUnmount}
)

func sharesStage(a, b []Stage) bool {
	return slices.ContainsFunc(a, func(stage Stage) bool { return slices.Contains(b, stage) })
}
