package attach

import (
	"fmt"
	"time"

	"github.com/nodesleuth/nodesleuth/agent/diagnose/internal/rule"
	"github.com/nodesleuth/nodesleuth/probes/facts"
)

var volumeClaimNotReady = rule.Entry{
	Reason:     "VolumeClaimNotReady",
	Owner:      rule.OwnerWorkload,
	EventAfter: rule.EventDelay,
	Stages:     []rule.Stage{rule.StageLookup, rule.StageProvisioning},
	Meaning:    "A pod on this node names a claim that does not exist, is not bound, or is being deleted.",
	ClearedBy:  "The claim is bound, or the pod is deleted.",
	Steps: []rule.Step{
		{ID: "describe-claim", Text: "Read the claim's Events", Command: "kubectl describe pvc"},
		{ID: "binding-mode", AfterNext: true, Text: "A claim with `WaitForFirstConsumer` never binds for a pod that sets `nodeName`, as that skips the scheduler."},
		{ID: "remove-claim-finalizer", Risk: rule.RiskDataLoss, Text: "Removing the finalizer of a claim that is being deleted can destroy data that a pod still uses."},
	},
	Needs: rule.LogNeeds,
	Rule:  rule.PerWaitingPod(findVolumeClaimNotReady),
	Saved: rule.Saved{
		Causes: []facts.Cause{facts.ClaimNotReady},
		Says:   "a pod's claim is missing, unbound or being deleted",
	},
}

// The kubelet reads a claim again every 10 to 15 s, and says nothing once it is bound.
const claimJustRead, claimRetry = 5 * time.Second, 20 * time.Second

func findVolumeClaimNotReady(v *rule.View, pod *rule.WaitingPod) (rule.Blockage, bool) {
	failure, ok := pod.FirstFailure(v, facts.ClaimNotReady)
	claim, age := pod.Volume(failure.Volume).Claim, v.Now.Sub(failure.Time)
	command := rule.Shell("kubectl", "describe", "pvc", "--namespace", pod.Namespace, claim)
	return rule.Blockage{
		Volumes:   []string{failure.Volume},
		Workloads: true,
		Replicas:  pod.Namespace + "/" + claim,
		Since:     failure.First,
		// The Event waits for an answer that is new.
		Tentative: age > claimRetry || (age > claimJustRead && failure.Time.Sub(failure.First) < rule.EventDelay-claimJustRead),
		Because:   fmt.Sprintf("claim %s, of its volume %s, %s.", claim, failure.Volume, claimFaultInWords(failure.Claim)),
		Evidence:  failure.Error,
		Next:      "run " + command + ", and read its Events.",
		Command:   command,
	}, ok
}

func claimFaultInWords(fault facts.ClaimFault) string {
	switch fault {
	case facts.ClaimMissing:
		return "does not exist"
	case facts.ClaimUnbound:
		return "is not bound"
	case facts.ClaimDeleting:
		return "is being deleted"
	default:
		return "has no PersistentVolume that is bound to it"
	}
}
