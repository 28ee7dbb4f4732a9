package judge

import "github.com/nodesleuth/nodesleuth/agent/api"

// The types of the reports.
type (
	Report         = api.Report
	NodeState      = api.NodeState
	AttacherHealth = api.AttacherHealth
	Attacher       = api.Attacher
	Lease          = api.Lease
	AttacherPod    = api.AttacherPod
	Attachment     = api.Attachment
	FleetReport    = api.FleetReport
	Cause          = api.Cause
	Gap            = api.Gap
	PodReport      = api.PodReport
	PodVolume      = api.PodVolume
	StageState     = api.StageState
	StorageReport  = api.StorageReport
	VolumeReport   = api.VolumeReport
	VolumeNode     = api.VolumeNode
	Holder         = api.Holder
	Stage          = api.VolumeStage
	StageName      = api.VolumeStageName
	Volume         = api.PersistentVolume
)

// Their values.
const (
	Ready           = api.Ready
	NotReady        = api.NotReady
	Deleted         = api.Deleted
	NotSeen         = api.NotSeen
	Working         = api.Working
	NotWorking      = api.NotWorking
	HealthUnknown   = api.HealthUnknown
	Done            = api.Done
	Broken          = api.Broken
	NotYet          = api.NotYet
	NotNeeded       = api.NotNeeded
	Unseen          = api.Unseen
	claimStage      = api.AtClaim
	volumeStage     = api.AtVolume
	attachmentStage = api.AtAttachment
	deviceStage     = api.AtDevice
	mountStage      = api.AtMount
)
