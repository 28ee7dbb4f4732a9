package api

import (
	"fmt"
	"time"
)

// StorageReport answers kubectl sleuth volume, with no name. Its findings about risks come last, and their messages start with "At risk: ".
type StorageReport struct {
	Report
	// Volumes counts the PersistentVolumes that were read.
	Volumes int `json:"volumes"`
	// Attachments are those that have not moved, or are on a node that is down.
	Attachments []Attachment `json:"attachments"`
	Attachers   []Attacher   `json:"attachers"`
}

// VolumeReport answers kubectl sleuth volume NAME.
type VolumeReport struct {
	Report
	Volume PersistentVolume `json:"volume"`
	// Warnings are about what Kubernetes will do by itself.
	Warnings    []string     `json:"warnings"`
	Attachments []Attachment `json:"attachments"`
	Attacher    *Attacher    `json:"attacher,omitempty"`
	// Holders are the nodes that have the volume, or may have.
	Holders []Holder `json:"holders"`
	// Waiting are the nodes on which a pod waits for the volume to be attached.
	Waiting []VolumeNode `json:"waiting"`
}

// PersistentVolume is a volume and its claim, as far as they could be read.
type PersistentVolume struct {
	Name string `json:"name"`
	// Claim is NAMESPACE/NAME.
	Claim        string   `json:"claim,omitempty"`
	Phase        string   `json:"phase,omitempty"`
	Driver       string   `json:"driver,omitempty"`
	ID           string   `json:"id,omitempty"`
	StorageClass string   `json:"storageClass,omitempty"`
	Zones        []string `json:"zones"`
	// DeletionDestroysData is about the claim or, once that is gone, the PersistentVolume. Deletion says it in a sentence.
	DeletionDestroysData *bool  `json:"deletionDestroysData,omitempty"`
	Deletion             string `json:"deletion,omitempty"`
	// KeepData is the step that prevents it, for a volume that is no longer bound.
	KeepData string `json:"keepData,omitempty"`
}

// VolumeNode is a node, and its pods that name the volume.
type VolumeNode struct {
	Node  string    `json:"node"`
	State NodeState `json:"state"`
	Since time.Time `json:"since,omitzero"`
	Pods  []string  `json:"pods"`
}

// Holder is the verdict on one node.
type Holder struct {
	VolumeNode
	Verdict Verdict  `json:"verdict"`
	Because []string `json:"because"`
	Devices []string `json:"devices"`
	// Alive says why the machine is known to run, though its node is down.
	Alive string `json:"alive,omitempty"`
	// Fencing has the steps in order, for a node that is down and whose machine is silent. Each says what it costs.
	Fencing []string `json:"fencing"`
}

// Attachment is a VolumeAttachment.
type Attachment struct {
	Name      string    `json:"name"`
	Volume    string    `json:"volume"`
	Driver    string    `json:"driver"`
	Node      string    `json:"node"`
	NodeState NodeState `json:"nodeState"`
	// State is "untouched", "attaching", "attach failed", "attached" or "detaching".
	State   string    `json:"state"`
	Created time.Time `json:"created"`
	// Since is when it was deleted, or else when it was created.
	Since      time.Time `json:"since"`
	Error      string    `json:"error,omitempty"`
	Finalizers []string  `json:"finalizers"`
}

// AttacherHealth says whether an attacher can do its work.
type AttacherHealth string

// The states of an attacher.
const (
	Working       AttacherHealth = "working"
	NotWorking    AttacherHealth = "not working"
	HealthUnknown AttacherHealth = "unknown"
)

// Attacher is one driver's external-attacher.
type Attacher struct {
	Driver string         `json:"driver"`
	Health AttacherHealth `json:"health"`
	// Because is a clause about its lease or its pods.
	Because string        `json:"because"`
	Lease   *Lease        `json:"lease,omitempty"`
	Pods    []AttacherPod `json:"pods"`
	// Risks has "a single replica" and "no disruption budget", where they apply.
	Risks []string `json:"risks"`
}

// Sentence says how the attacher stands.
func (a Attacher) Sentence() string {
	verb := "is " + string(a.Health)
	if a.Health == HealthUnknown {
		verb = "is not known to work"
	}
	return fmt.Sprintf("The attacher of %s %s: %s.", a.Driver, verb, a.Because)
}

// Lease is an attacher's leader lease.
type Lease struct {
	// Name is NAMESPACE/NAME.
	Name    string    `json:"name"`
	Holder  string    `json:"holder"`
	Renewed time.Time `json:"renewed,omitzero"`
}

// AttacherPod is a pod that has an attacher.
type AttacherPod struct {
	// Name is NAMESPACE/NAME.
	Name  string `json:"name"`
	Node  string `json:"node"`
	State string `json:"state"`
}
