package attach

import (
	"fmt"

	"github.com/nodesleuth/nodesleuth/agent/diagnose/internal/rule"
	"github.com/nodesleuth/nodesleuth/probes/facts"
)

// Deletion says what becomes of a volume's data when its claim or, once that is gone, its PersistentVolume is deleted.
type Deletion struct {
	DestroysData bool
	Sentence     string
	// KeepData is the step that prevents the loss.
	KeepData rule.Step
}

// JudgeDeletion says what a deletion would do to the data. The PersistentVolume must have been read.
func JudgeDeletion(c *facts.Cluster, volume *facts.ClusterVolume) Deletion {
	policy, storage := volume.ReclaimPolicy, "the storage system"
	if volume.ID != "" {
		storage += ", as " + volume.ID
	}
	out := Deletion{DestroysData: policy == "Delete" || policy == "Recycle", KeepData: rule.Step{
		ID: "retain", Text: "Keep the data, whatever is deleted", Command: rule.Kubectl(c, "patch", "pv", volume.Name, "--patch", `{"spec":{"persistentVolumeReclaimPolicy":"Retain"}}`),
	}}
	switch {
	case out.DestroysData && volume.IsReleased():
		out.Sentence = fmt.Sprintf("Deleting this PersistentVolume can destroy the data: its claim is gone and its reclaim policy is %s, so Kubernetes is already trying to.", policy)
	case out.DestroysData:
		out.Sentence = fmt.Sprintf("Deleting its claim destroys the data: the reclaim policy is %s.", policy)
	case volume.IsReleased():
		out.Sentence = fmt.Sprintf("Deleting this PersistentVolume does not destroy the data: its reclaim policy is %s. The data stays in %s, and nothing in the cluster will then point to it.", policy, storage)
	default:
		out.Sentence = fmt.Sprintf("Deleting its claim keeps the data: the reclaim policy is %s.", policy)
	}
	return out
}
