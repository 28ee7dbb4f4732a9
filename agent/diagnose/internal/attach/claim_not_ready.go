package attach

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/nodesleuth/nodesleuth/agent/diagnose/internal/rule"
	"github.com/nodesleuth/nodesleuth/probes/facts"
)

var volumeClaimNotReady = rule.Entry{
	Reason:     "VolumeClaimNotReady",
	Owner:      rule.OwnerWorkload,
	EventAfter: rule.PlainDelay,
	Stages:     []rule.Stage{rule.StageLookup, rule.StageProvisioning},
	Breaks:     rule.PartClaim,
	Meaning:    "A pod names a claim that does not exist, is not bound, or is being deleted. Only one that does not exist gets its Event before 20 s.",
	ClearedBy:  "The claim is bound, or the pod is deleted.",
	Steps: []rule.Step{
		describeClaim,
		{ID: "binding-mode", AfterNext: true, Text: "A claim with `WaitForFirstConsumer` never binds for a pod that sets `nodeName`, as that skips the scheduler."},
		{ID: "remove-claim-finalizer", Risk: rule.RiskDataLoss, Text: "Removing the finalizer of a claim that is being deleted can destroy data that a pod still uses."},
	},
	Needs:       rule.LogNeeds,
	Rule:        rule.PerWaitingPod(findVolumeClaimNotReady),
	ClusterRule: findClaimsInCluster,
	Advise:      adviseOnClaim,
	Saved: rule.Saved{
		Causes:  []facts.Cause{facts.ClaimNotReady},
		Summary: "a pod's claim is missing, unbound or being deleted",
	},
}

var describeClaim = rule.Step{ID: "describe-claim", Text: "Read the claim's Events", Command: "kubectl describe pvc"}

// The kubelet reads a claim again every 10 to 15 s, and says nothing once it is bound.
const claimJustRead, claimRetry = 5 * time.Second, 20 * time.Second

func findVolumeClaimNotReady(v *rule.View, pod *rule.WaitingPod) (rule.WaitCause, bool) {
	failure, ok := pod.FirstFailure(v, facts.ClaimNotReady)
	claim, age := pod.Volume(failure.Volume).Claim, v.Now.Sub(failure.Time)
	command := rule.Shell("kubectl", "describe", "pvc", "--namespace", pod.Namespace, claim)
	b := rule.WaitCause{
		Volumes:         []string{failure.Volume},
		WorkloadFault:   true,
		WorkloadSubject: pod.Namespace + "/" + claim,
		Since:           failure.First,
		Confirmed:       failure.First,
		// The Event waits until the kubelet has just read the claim again.
		Tentative: age > claimRetry || (age > claimJustRead && failure.Time.Sub(failure.First) < rule.EventDelay-claimJustRead),
		Because:   fmt.Sprintf("claim %s, of volume %s, %s.", claim, failure.Volume, claimFaultInWords(failure.Claim)),
		Evidence:  failure.Error,
		Next:      "run " + command + ", and read its Events.",
		Command:   command,
	}
	if slices.ContainsFunc(v.Storage.Absent, func(absent facts.AbsentClaim) bool {
		return failure.Claim == facts.ClaimMissing && absent.PodUID == pod.UID && absent.Claim == claim && v.Now.Sub(absent.Asked) <= claimJustRead
	}) {
		b.Confirmed, b.Tentative = v.Now, false
	}
	return b, ok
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

// findClaimsInCluster reads the claims themselves, and so also explains a pod that has no node.
func findClaimsInCluster(v *rule.View) (findings []rule.Finding) {
	for _, pod := range v.Cluster.Pods {
		for _, volume := range pod.Claimed {
			fault, ok := claimFault(pod, volume)
			if !ok || pod.State != facts.PodCreating {
				continue
			}
			claim, stage := volume.PVC, rule.StageLookup
			if pod.Node == "" {
				stage = rule.StageProvisioning
			}
			f := rule.Finding{
				Subject: pod.UID + claim.Name, Since: rule.Latest(pod.Created, claim.Deleted), Pods: []rule.AffectedPod{{PodRef: pod.PodRef, Stage: stage}},
				Summary: fmt.Sprintf("pod %s waits because its claim %s %s.", pod, claim.Name, claimFaultInWords(fault)),
				Objects: []facts.Object{{Resource: facts.Claims, Namespace: claim.Namespace, Name: claim.Name}},
			}
			if fault == facts.ClaimUnbound {
				f.Notes = []string{"The claim is " + claim.Phase + "."}
			}
			findings = append(findings, f)
		}
	}
	return findings
}

// claimFault reports false for a claim that waits for its first consumer, since that does not keep the pod from being scheduled.
func claimFault(pod facts.ClusterPod, volume *facts.ClusterVolume) (facts.ClaimFault, bool) {
	switch claim := volume.PVC; {
	case claim.Presence == facts.Absent:
		return facts.ClaimMissing, true
	case claim.Presence == facts.NotRead, claim.IsUsable():
		return 0, false
	case !claim.Deleted.IsZero():
		return facts.ClaimDeleting, true
	case pod.Node != "", claim.Phase == "Lost", claim.NodeSelected:
		return facts.ClaimUnbound, true
	case volume.Class != nil:
		return facts.ClaimUnbound, volume.Class.Immediate
	default:
		return facts.ClaimUnbound, strings.Contains(pod.Refusal, "unbound immediate")
	}
}

func adviseOnClaim(c *facts.Cluster, f *rule.Finding) {
	if volume := rule.VolumeOf(c, f); volume != nil && volume.PVC.Presence != facts.Absent {
		describe := describeClaim
		describe.Command = rule.Kubectl(c, "describe", "pvc", volume.PVC.Name, "--namespace", volume.PVC.Namespace)
		f.ReplaceStep(describe.ID, describe)
	}
}
