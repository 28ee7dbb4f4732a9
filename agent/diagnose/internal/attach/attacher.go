package attach

import (
	"fmt"
	"slices"
	"time"

	"github.com/nodesleuth/nodesleuth/agent/diagnose/internal/rule"
	"github.com/nodesleuth/nodesleuth/agent/internal/words"
	"github.com/nodesleuth/nodesleuth/probes/facts"
)

// AttacherHealth says whether an attacher can do its work.
type AttacherHealth string

// The states of an attacher.
const (
	AttacherWorking    AttacherHealth = "working"
	AttacherNotWorking AttacherHealth = "not working"
	AttacherUnknown    AttacherHealth = "unknown"
)

const (
	singleReplica = "a single replica"
	noBudget      = "no disruption budget"
	// leaseSlack covers a change of leader, and a skewed clock.
	leaseSlack = 30 * time.Second
)

// AttacherVerdict is the state of one driver's external-attacher.
type AttacherVerdict struct {
	Health AttacherHealth
	// Because is a clause about its lease or its pods. Sentence gives both Health and Because.
	Because, Sentence string
	// Risks has "a single replica" and "no disruption budget", where they apply.
	Risks []string
}

// JudgeAttacher calls an attacher working only if it renews its leader lease.
func JudgeAttacher(a facts.Attacher) AttacherVerdict {
	var running, replicas int
	for _, pod := range a.Pods {
		if pod.Running {
			running++
		}
		if pod.Replica {
			replicas++
		}
	}
	out := AttacherVerdict{Health: AttacherUnknown}
	switch lease, hasLease := a.Lease, a.Lease.Presence == facts.Present; {
	case hasLease && lease.Read.Sub(lease.Renewed) > lease.Duration+leaseSlack:
		out.Health, out.Because = AttacherNotWorking, "its leader lease was last renewed "+words.Age(lease.Renewed, lease.Read)+" ago"
		if a.AllPods && running == 0 {
			out.Because += ", and no pod of it runs"
		}
	case hasLease && lease.Holder == "":
		out.Because = "its leader has just given up the lease"
	case hasLease:
		out.Health, out.Because = AttacherWorking, lease.Holder+" holds its leader lease"
	case running > 0:
		out.Because = "it runs in " + words.Count(running, "pod") + ", but no leader lease was seen to show that it works"
	case a.AllPods && len(a.Pods) > 0:
		out.Health, out.Because = AttacherNotWorking, "no pod of it runs"
	case isNowhere(a):
		out.Because = "neither a pod nor a leader lease of it was found; it may run outside the cluster"
	default:
		out.Because = "its pods or its leader lease could not be read"
	}
	health := string(out.Health)
	if out.Health == AttacherUnknown {
		health = "not known to work"
	}
	out.Sentence = fmt.Sprintf("The attacher of %s is %s: %s.", a.Driver, health, out.Because)
	if a.AllPods && replicas == 1 {
		out.Risks = append(out.Risks, singleReplica)
	}
	if a.NoBudget {
		out.Risks = append(out.Risks, noBudget)
	}
	return out
}

func isNowhere(a facts.Attacher) bool {
	return a.AllPods && len(a.Pods) == 0 && a.Lease.Presence == facts.Absent
}

func attacherOf(c *facts.Cluster, volume *facts.ClusterVolume) (facts.Attacher, bool) {
	if i := slices.IndexFunc(c.Attachers, func(a facts.Attacher) bool { return a.Driver == volume.Attacher }); i >= 0 {
		return c.Attachers[i], true
	}
	return facts.Attacher{}, false
}

var reviveAttacher = rule.Step{
	ID: "revive-attacher", Risk: rule.RiskDataLoss,
	Text: "Reviving the attacher carries out every detach that is waiting, even from a NotReady node that still writes. Get a verdict on each such volume first.",
}

// blameAttacher adds the attacher's state, and commands to inspect it, to a finding whose steps say to check it.
func blameAttacher(c *facts.Cluster, f *rule.Finding, volume *facts.ClusterVolume) {
	a, ok := attacherOf(c, volume)
	if !ok {
		if volume.Presence == facts.Present && volume.Attacher == "" {
			f.ReplaceStep(checkAttacherStep.ID, rule.Step{ID: "read-controller-log", Text: "Read the log of kube-controller-manager, which attaches this kind of volume."})
		}
		return
	}
	if !f.ReplaceStep(checkAttacherStep.ID, inspectAttacher(c, a)...) {
		return
	}
	switch verdict := JudgeAttacher(a); {
	case verdict.Health == AttacherNotWorking:
		f.Summary, f.Advice = f.Summary+" "+verdict.Sentence, append(f.Advice, reviveAttacher)
	case isNowhere(a):
		f.Summary += " " + verdict.Sentence
	case c.Scope != facts.OneVolume: // That report has the attacher in full.
		f.Notes = append(f.Notes, verdict.Sentence)
	}
}

func inspectAttacher(c *facts.Cluster, a facts.Attacher) []rule.Step {
	if len(a.Pods) == 0 && a.Lease.Presence == facts.Present {
		return []rule.Step{{ID: "find-attacher", Text: "Find what should run the attacher", Command: rule.Kubectl(c, "get", "deployments,statefulsets,pods", "--namespace", a.Lease.Namespace)}}
	} else if len(a.Pods) == 0 {
		return []rule.Step{checkAttacherStep}
	}
	i := slices.IndexFunc(a.Pods, func(pod facts.AttacherPod) bool { return pod.Name == a.Lease.Holder })
	if i < 0 {
		i = max(0, slices.IndexFunc(a.Pods, func(pod facts.AttacherPod) bool { return pod.Replica }))
	}
	pod := a.Pods[i]
	describe := rule.Step{ID: "describe-attacher", Text: "See how the attacher's pod stands", Command: rule.Kubectl(c, "describe", "pod", pod.Name, "--namespace", pod.Namespace)}
	if pod.Pending {
		return []rule.Step{describe}
	}
	return []rule.Step{describe, {
		ID: "read-attacher-log", Text: "Read the attacher's log", Command: rule.Kubectl(c, "logs", pod.Name, "--container", pod.Container, "--tail=50", "--namespace", pod.Namespace),
	}}
}
