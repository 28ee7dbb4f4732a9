package attach

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/nodesleuth/nodesleuth/agent/diagnose/internal/rule"
	"github.com/nodesleuth/nodesleuth/probes/facts"
)

// findClaimsInCluster reads the claims themselves, and so also explains a pod that has no node, and a claim that has no pod.
func findClaimsInCluster(v *rule.View) (findings []rule.Finding) {
	c := v.Cluster
	for _, pod := range c.Pods {
		for _, volume := range pod.Claimed {
			fault, ok := claimFault(pod, volume)
			if !ok || pod.State != facts.PodCreating {
				continue
			}
			f, stage := claimFinding(c, volume, fault, fmt.Sprintf("pod %s waits because its claim %s", pod, volume.PVC.Name)), rule.StageLookup
			if pod.Node == "" {
				stage = rule.StageProvisioning
			}
			f.Since, f.Pods = rule.Latest(pod.Created, volume.PVC.Deleted), []rule.AffectedPod{{PodRef: pod.PodRef, Stage: stage}}
			findings = append(findings, f)
		}
	}
	if c.Scope == facts.OneVolume && len(findings) == 0 {
		return findClaimAlone(c, c.Volumes[0])
	}
	return rule.Merge(findings)
}

// findClaimAlone is for a claim that no pod waits for.
func findClaimAlone(c *facts.Cluster, volume *facts.ClusterVolume) []rule.Finding {
	claim := volume.PVC
	name := "claim " + claim.Namespace + "/" + claim.Name
	if claim.Presence == facts.Present && !claim.Deleted.IsZero() {
		return findClaimKept(c, volume, name)
	}
	if fault, ok := claimFault(facts.ClusterPod{}, volume); ok && fault == facts.ClaimUnbound {
		f := claimFinding(c, volume, fault, name)
		f.Since, f.Stage = claim.Created, rule.StageProvisioning
		return []rule.Finding{f}
	}
	return nil
}

// findClaimKept says what keeps a claim that is being deleted.
func findClaimKept(c *facts.Cluster, volume *facts.ClusterVolume, name string) []rule.Finding {
	f := claimFinding(c, volume, facts.ClaimDeleting, name)
	f.Since, f.Stage = volume.PVC.Deleted, rule.StageFinalizers
	var users []rule.AffectedPod
	for _, pod := range c.Pods {
		if pod.Node != "" {
			users = append(users, rule.AffectedPod{PodRef: pod.PodRef})
		}
	}
	switch {
	case len(users) > 0:
		f.Summary += fmt.Sprintf(" It stays until %s %s gone.", rule.NamePods(users), rule.Plural(len(users), "is", "are"))
	case c.Time.Sub(f.Since) < rule.RaceSpan:
		return nil
	default:
		f.Summary += fmt.Sprintf(" It still has the %s %s.", rule.Plural(len(volume.PVC.Finalizers), "finalizer", "finalizers"), rule.List(volume.PVC.Finalizers))
	}
	return []rule.Finding{f}
}

// claimFinding starts its summary with subject, which ends in the claim's name.
func claimFinding(c *facts.Cluster, volume *facts.ClusterVolume, fault facts.ClaimFault, subject string) rule.Finding {
	claim := volume.PVC
	f := rule.Finding{
		Subject: claim.Namespace + "/" + claim.Name, Summary: subject + " " + claimFaultInWords(fault) + ".",
		Objects: []facts.Object{{Resource: facts.Claims, Namespace: claim.Namespace, Name: claim.Name}},
	}
	if fault != facts.ClaimUnbound {
		return f
	}
	// Such a finding is not shown, but it keeps the scheduler's refusal from being taken for the cause.
	f.Young = isBinding(c, volume)
	f.Tentative, f.Notes = f.Young, []string{"The claim is " + claim.Phase + "."}
	if why := whyUnbound(c, volume); why.because != "" {
		f.Summary, f.Owner, f.Evidence = subject+" is not bound: "+why.because+".", why.owner, why.evidence
		if why.ofClass {
			f.Objects = append(f.Objects, facts.Object{Resource: facts.StorageClasses, Name: volume.ClassName})
		}
	}
	return f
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
	case pod.Node != "", claim.Phase == "Lost", claim.NodeSelected, volume.ClassMissing, volume.Name != "", claim.Provisioning.Error != "":
		return facts.ClaimUnbound, true
	case volume.Class != nil:
		return facts.ClaimUnbound, volume.Class.Immediate || (volume.Class.Provisioner == noProvisioner && strings.Contains(pod.Refusal, "find available persistent volumes"))
	default:
		return facts.ClaimUnbound, volume.ClassName == "" || claim.Provisioning.Provisioner != "" || strings.Contains(pod.Refusal, "unbound immediate")
	}
}

const (
	noProvisioner = "kubernetes.io/no-provisioner"
	// ordinaryProvisioning is longer than a cloud takes to make a volume. A provisioner that runs says at once that it has begun.
	ordinaryProvisioning = time.Minute
)

// isBinding reports whether a Pending claim has had no failure, and no more time than any claim takes.
func isBinding(c *facts.Cluster, volume *facts.ClusterVolume) bool {
	claim, since := volume.PVC, volume.PVC.Created
	state := claim.Provisioning
	if claim.Phase != "Pending" || volume.ClassMissing || state.Error != "" || state.Mismatch != "" {
		return false
	}
	// Its wait began with that of its first pod.
	if claim.NodeSelected {
		var first time.Time
		for _, pod := range c.Pods {
			if slices.Contains(pod.Claimed, volume) {
				first = rule.Earliest(first, pod.Created)
			}
		}
		since = rule.Latest(since, first)
	}
	if state.Begun || (!state.EventsRead && state.Provisioner != "") {
		return c.Time.Sub(since) < ordinaryProvisioning
	}
	return c.Time.Sub(since) < rule.RaceSpan
}

// ClaimProgress says why a claim that has no finding is still Pending. It is empty for any other.
func ClaimProgress(c *facts.Cluster, volume *facts.ClusterVolume) string {
	switch claim := volume.PVC; {
	case claim.Phase != "Pending":
		return ""
	case volume.Class != nil && !volume.Class.Immediate && !claim.NodeSelected:
		return "StorageClass " + volume.ClassName + " binds a claim only once the scheduler has found a node for a pod of it."
	case isBinding(c, volume):
		return "The claim is new, and is being bound."
	default:
		return ""
	}
}

// unbound is why a claim is not bound. It is zero if that is not known.
type unbound struct {
	because, evidence string
	owner             rule.Owner
	// ofClass says that the cause is the same for every claim of the StorageClass.
	ofClass bool
	steps   []rule.Step
}

func whyUnbound(c *facts.Cluster, volume *facts.ClusterVolume) unbound {
	claim, class := volume.PVC, volume.ClassName
	listClasses := rule.Step{ID: "list-classes", Text: "See which StorageClasses exist, and which is the default", Command: rule.Kubectl(c, "get", "storageclasses")}
	listVolumes := rule.Step{ID: "list-volumes", Text: "Compare the claim's class, size and access modes with the volumes'", Command: rule.Kubectl(c, "get", "persistentvolumes")}
	switch {
	case volume.Name != "" && volume.Presence == facts.Absent:
		return unbound{because: "its PersistentVolume " + volume.Name + " does not exist", steps: []rule.Step{listVolumes}}
	case volume.Name != "" && claim.Provisioning.Mismatch != "":
		return unbound{because: "it cannot have the PersistentVolume " + volume.Name + " that it names", evidence: claim.Provisioning.Mismatch, steps: []rule.Step{listVolumes}}
	case volume.Name != "":
		return unbound{}
	case class == "":
		return unbound{because: "it has no StorageClass, and no PersistentVolume fits it", steps: []rule.Step{listClasses, listVolumes}}
	case volume.ClassMissing:
		return unbound{because: "its StorageClass " + class + " does not exist", ofClass: true, steps: []rule.Step{
			listClasses, {ID: "make-class", Text: "Create StorageClass " + class + ", or make the claim again with another: its class cannot be changed."},
		}}
	case volume.Class != nil && !volume.Class.Immediate && !claim.NodeSelected && claim.Provisioning.Error == "" && skipsScheduler(c, volume):
		return unbound{because: "StorageClass " + class + " waits for the scheduler to choose a node, and a pod that sets nodeName skips the scheduler", ofClass: true}
	case volume.Class != nil && volume.Class.Provisioner == noProvisioner:
		return unbound{because: "StorageClass " + class + " makes no volumes, and no PersistentVolume of it fits", owner: rule.OwnerStorage, ofClass: true, steps: []rule.Step{listVolumes}}
	default:
		return whyNotProvisioned(c, volume)
	}
}

func skipsScheduler(c *facts.Cluster, volume *facts.ClusterVolume) bool {
	return slices.ContainsFunc(c.Pods, func(pod facts.ClusterPod) bool { return pod.Node != "" && slices.Contains(pod.Claimed, volume) })
}

func whyNotProvisioned(c *facts.Cluster, volume *facts.ClusterVolume) unbound {
	state, class := volume.PVC.Provisioning, volume.ClassName
	// Kubernetes asks the CSI driver that has taken over an in-tree provisioner.
	name := state.Provisioner
	if volume.Class != nil {
		name = cmp.Or(name, volume.Class.Provisioner)
	}
	if name == "" && state.Error == "" {
		return unbound{}
	} else if name == "" {
		return unbound{because: "no volume can be made for it from StorageClass " + class, evidence: state.Error, ofClass: true}
	}

	who := "the provisioner " + name + " of StorageClass " + class
	why := unbound{owner: rule.OwnerStorage, ofClass: true, steps: []rule.Step{
		{ID: "describe-class", Text: "Check the class's provisioner and parameters", Command: rule.Kubectl(c, "describe", "storageclass", class)},
		{ID: "find-provisioner", Text: "Find what runs " + name + ", and read its log", Command: rule.Kubectl(c, "get", "deployments,statefulsets", "--all-namespaces", "--output=wide")},
	}}
	if strings.HasPrefix(name, "kubernetes.io/") {
		why.steps[1] = rule.Step{ID: "read-controller-log", Text: "Read the log of kube-controller-manager, which makes this kind of volume."}
	}
	switch {
	case state.Error != "":
		why.because, why.evidence = who+" fails", state.Error
	case state.Begun:
		why.because = who + " has begun, and has neither finished nor failed"
	case !state.EventsRead:
		why.because = "it waits for " + who
	default:
		why.because = who + " has not answered, so it may not be running or installed"
	}
	return why
}

func adviseOnClaim(c *facts.Cluster, f *rule.Finding) {
	volume := rule.VolumeOf(c, f)
	if volume == nil {
		return
	}
	claim, describe := volume.PVC, describeClaim
	describe.Command = rule.Kubectl(c, "describe", "pvc", claim.Name, "--namespace", claim.Namespace)
	steps := []rule.Step{describe}
	if claim.Presence == facts.Absent {
		steps = []rule.Step{{ID: "list-claims", Text: "Create the claim, or give the pod one that exists", Command: rule.Kubectl(c, "get", "pvc", "--namespace", claim.Namespace)}}
	} else if claim.Presence == facts.Present && claim.Deleted.IsZero() && !claim.IsUsable() {
		steps = slices.Concat(whyUnbound(c, volume).steps, steps)
	}
	f.ReplaceStep(describe.ID, steps...)
	if claim.Presence == facts.NotRead {
		return
	}
	if claim.Deleted.IsZero() {
		f.ReplaceStep("remove-claim-finalizer")
	}
	mayWaitForPod := volume.ClassName != "" && !volume.ClassMissing && (volume.Class == nil || !volume.Class.Immediate)
	if claim.Phase != "Pending" || !mayWaitForPod || !skipsScheduler(c, volume) {
		f.ReplaceStep("binding-mode")
	}
}
