package api

import (
	"maps"
	"slices"
	"time"

	"github.com/nodesleuth/nodesleuth/agent/diagnose"
	"github.com/nodesleuth/nodesleuth/probes/facts"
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
	// Progress says why a claim that has no finding is not yet bound, if that is known.
	Progress string           `json:"progress,omitempty"`
	Volume   PersistentVolume `json:"volume"`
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
	KeepData StepLine `json:"keepData,omitzero"`
}

// VolumeNode is a node, and its pods that name the volume.
type VolumeNode struct {
	Node  string          `json:"node"`
	State facts.NodeState `json:"state"`
	Since time.Time       `json:"since,omitzero"`
	Pods  []string        `json:"pods"`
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
	Fencing []StepLine `json:"fencing"`
}

// Attachment is a VolumeAttachment.
type Attachment struct {
	Name      string          `json:"name"`
	Volume    string          `json:"volume"`
	Driver    string          `json:"driver"`
	Node      string          `json:"node"`
	NodeState facts.NodeState `json:"nodeState"`
	// State is "untouched", "attaching", "attach failed", "attached" or "detaching".
	State   string    `json:"state"`
	Created time.Time `json:"created"`
	// Since is when it was deleted, or else when it was created.
	Since      time.Time `json:"since"`
	Error      string    `json:"error,omitempty"`
	Finalizers []string  `json:"finalizers"`
}

// Attacher is one driver's external-attacher.
type Attacher struct {
	Driver string                  `json:"driver"`
	Health diagnose.AttacherHealth `json:"health"`
	// Because is a clause about its lease or its pods.
	Because string        `json:"because"`
	Lease   *Lease        `json:"lease,omitempty"`
	Pods    []AttacherPod `json:"pods"`
	// Risks has "a single replica" and "no disruption budget", where they apply.
	Risks []string `json:"risks"`
	// Sentence says the Health and Because in one.
	Sentence string `json:"-"`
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

// StepLine is a step that is one line of text in JSON.
type StepLine diagnose.Step

// MarshalText implements encoding.TextMarshaler.
func (s StepLine) MarshalText() ([]byte, error) { return []byte(diagnose.Step(s).String()), nil }

// NewVolumeReport gives all of the report but its findings.
func NewVolumeReport(c *facts.Cluster, volume *facts.ClusterVolume) VolumeReport {
	report := VolumeReport{Volume: newPersistentVolume(c, volume), Warnings: []string{}, Attachments: []Attachment{}, Holders: []Holder{}, Waiting: []VolumeNode{}}
	for _, attachment := range volume.Attachments {
		report.Attachments = append(report.Attachments, NewAttachment(c, attachment))
	}
	if len(c.Attachers) > 0 {
		report.Attacher = new(NewAttacher(c.Attachers[0]))
	}
	for _, name := range slices.Sorted(maps.Keys(volume.Holds)) {
		node := VolumeNode{Node: name, State: c.Node(name).State, Since: c.Node(name).Since, Pods: []string{}}
		for _, pod := range c.PodsOn(name, volume) {
			node.Pods = append(node.Pods, pod.String())
		}
		if c.OnlyWaits(name, volume) {
			report.Waiting = append(report.Waiting, node)
			continue
		}
		verdict := diagnose.JudgeDetach(c, volume, name)
		holder := Holder{VolumeNode: node, Verdict: verdict.Verdict, Because: append([]string{}, verdict.Because...), Devices: append([]string{}, verdict.Devices...), Alive: verdict.Alive, Fencing: []StepLine{}}
		for _, step := range verdict.Fencing {
			holder.Fencing = append(holder.Fencing, StepLine(step))
		}
		if report.Holders = append(report.Holders, holder); verdict.Warning != "" {
			report.Warnings = append(report.Warnings, verdict.Warning)
		}
	}
	return report
}

func newPersistentVolume(c *facts.Cluster, volume *facts.ClusterVolume) PersistentVolume {
	out := PersistentVolume{Name: volume.Name, Phase: volume.PVC.Phase, Driver: volume.Driver, ID: volume.ID, StorageClass: volume.ClassName, Zones: append([]string{}, volume.Zones...)}
	if volume.PVC.Name != "" {
		out.Claim = volume.PVC.Namespace + "/" + volume.PVC.Name
	}
	if volume.Presence == facts.Present {
		deletion := diagnose.JudgeDeletion(c, volume)
		out.Phase, out.DeletionDestroysData, out.Deletion = volume.Phase, &deletion.DestroysData, deletion.Sentence
		if deletion.DestroysData && volume.IsReleased() {
			out.KeepData = StepLine(deletion.KeepData)
		}
	}
	return out
}

// NewAttachment converts an attachment for output.
func NewAttachment(c *facts.Cluster, a facts.VolumeAttachment) Attachment {
	return Attachment{
		Name: a.Name, Volume: a.Volume, Driver: a.Driver, Node: a.Node, NodeState: c.Node(a.Node).State, State: a.Progress(),
		Created: a.Created.UTC(), Since: a.Since.UTC(), Error: a.Error, Finalizers: append([]string{}, a.Finalizers...),
	}
}

// NewAttacher converts an attacher for output, with the verdict on it.
func NewAttacher(a facts.Attacher) Attacher {
	verdict := diagnose.JudgeAttacher(a)
	out := Attacher{Driver: a.Driver, Health: verdict.Health, Because: verdict.Because, Sentence: verdict.Sentence, Pods: []AttacherPod{}, Risks: append([]string{}, verdict.Risks...)}
	if lease := a.Lease; lease.Presence == facts.Present {
		out.Lease = &Lease{Name: lease.Namespace + "/" + lease.Name, Holder: lease.Holder, Renewed: lease.Renewed}
	}
	for _, pod := range a.Pods {
		out.Pods = append(out.Pods, AttacherPod{Name: pod.String(), Node: pod.Node, State: pod.State})
	}
	return out
}
