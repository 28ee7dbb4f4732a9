package judge

import (
	"slices"

	"github.com/nodesleuth/nodesleuth/agent/api"
	"github.com/nodesleuth/nodesleuth/agent/cluster"
	"github.com/nodesleuth/nodesleuth/agent/diagnose"
)

// useRunbook puts the catalogue's steps, which can be spelled out, in the place of the one in which a rule sums them up.
func useRunbook(f *api.Finding) {
	if entry, _ := diagnose.Lookup(f.Reason); f.Owner != diagnose.OwnerWorkload {
		f.SafeSteps = diagnose.Safe(entry.Steps)
	}
}

// explainAttachment adds what the API shows of a pod's volume to a finding about its attach or detach.
func (j Judge) explainAttachment(f *api.Finding, view cluster.Pod, chain cluster.Chain) {
	useRunbook(f)
	for i, object := range chain.Attachments.Items {
		node := view.Nodes[object.Spec.NodeName]
		attachment := attachmentOf(&chain.Attachments.Items[i], node)
		f.Evidence = append(slices.DeleteFunc(f.Evidence, func(quote string) bool { return quote == attachment.Error }), sentence(attachment))
		isOwn := attachment.Node == view.Pod.Spec.NodeName
		switch {
		case f.Reason == diagnose.VolumeAttachedElsewhere:
			machineOf(attachment.Node, node, isOwn && view.Agent != nil, view.Basis).advise(f)
		case f.Reason == diagnose.VolumeNotAttached && isOwn && attachment.Error != "":
			f.SafeSteps = slices.Insert(f.SafeSteps, 0, "Read the error, and look at volume "+chain.Facts().ID+" in the storage system. The attacher retries by itself.")
		}
	}
	if i := slices.IndexFunc(view.Attachers, func(a cluster.Attacher) bool { return a.Driver == chain.Driver() }); i >= 0 {
		j.blameAttacher(f, view.Attachers[i])
	} else if chain.Volume.Value != nil && chain.Driver() == "" {
		f.SafeSteps = spellOut(f.SafeSteps, diagnose.StepAttacher, stepControllerManager)
	}
	if !slices.Contains(f.SafeSteps, diagnose.StepFindHolder) {
		f.SafeSteps = append(f.SafeSteps, diagnose.StepFindHolder)
	}
	f.SafeSteps = spellOut(f.SafeSteps, diagnose.StepFindHolder, j.askWhoHolds(chain.VolumeName))
}

const stepControllerManager = "Read the log of kube-controller-manager, which attaches this kind of volume."
