package lifecycle

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/nodesleuth/nodesleuth/agent/diagnose/internal/rule"
	"github.com/nodesleuth/nodesleuth/probes/facts"
)

var podStuck = rule.Entry{
	Reason:     "PodStuck",
	Owner:      rule.OwnerUnknown,
	EventAfter: rule.EventDelay,
	Fallback:   true,
	Stages:     slices.Concat(rule.Starting, rule.BeforeNode, []rule.Stage{rule.StageRunning}, rule.Stopping),
	Meaning: "A pod does not get past a stage, and no other reason explains why. The message gives the stage, the runtime's innermost error if there is one, and what was ruled out. " +
		"The commands tell of it as soon as there is an error, and otherwise after 30 s, or a minute for an image or an init container. " +
		"The pod gets an Event once an error has lasted, or after 2 minutes of silence, 5 for its volumes, and 25 s if the kubelet is seen to wait for fsck or mkfs. " +
		"It gets none where Kubernetes' own Event is plain, as for an image that does not exist, or where a long wait can be normal. " +
		"`kubectl sleuth pod` also gives this reason for a pod that has failed, has been evicted or does not become Ready.",
	ClearedBy: "The pod moves on to the next stage, or is gone.",
	Steps: []rule.Step{
		{ID: "describe-pod", Text: "Read the pod's status and Events", Command: "kubectl describe pod --namespace NAMESPACE POD"},
		{ID: "read-runtime-log", Text: "On the node, look for the pod's name in the logs of the kubelet and the runtime", Command: "journalctl --unit kubelet --unit containerd --unit crio"},
		{
			ID: "force-delete", Risk: rule.RiskDataLoss, Stopping: true,
			Text: "Deleting the pod by force only removes it from the API. It may go on running and writing, while its successor starts.",
		},
	},
	Needs: []rule.Need{rule.NeedPods},
	Rule:  findPodStuck,
	Saved: savedStuckPod,
}

func findPodStuck(v *rule.View) (findings []rule.Finding) {
	for i := range v.Pods.Items {
		pod := &v.Pods.Items[i]
		position := v.Position(pod)
		w, ok := waitOf(v, pod, position)
		if !ok || w.since.IsZero() || v.Now.Sub(w.since) < w.patience {
			continue
		}
		explained, suspect := earlierCause(v, pod, position)
		if explained {
			continue
		}
		what := cmp.Or(w.state, fmt.Sprintf("is stuck at the stage %q", position.Stage)) + ": " + w.what
		brief := rule.Brief{Cause: "the pod " + what, QuoteError: true}
		switch {
		case suspect != "":
			what += fmt.Sprintf(" There are signs of %s, which may be the cause.", suspect)
		case !w.plain:
			what += ruledOut(v, position)
		}
		findings = append(findings, rule.Finding{
			Subject: pod.UID + "/" + string(position.Stage), Owner: w.owner, Since: w.since,
			NoEvent: w.plain || w.noEvent || suspect != "" || v.Now.Sub(rule.Latest(w.since, lastNodeTrouble(v))) < w.eventAfter,
			Summary: fmt.Sprintf("pod %s %s", pod, what), Brief: brief, Evidence: w.evidence, Next: w.next, Command: w.command,
			Pods: []rule.AffectedPod{{PodRef: pod.PodRef, Stage: cmp.Or(position.Stage, rule.StageRunning), Summary: "this pod " + what, Brief: brief, Evidence: w.evidence}},
		})
	}
	return findings
}

// earlierCause reports whether another reason explains where the pod is. If none does for sure, it may give one that is suspected.
func earlierCause(v *rule.View, pod *facts.Pod, position rule.Position) (explained bool, suspect rule.Reason) {
	for _, f := range v.Earlier {
		entry := f.Entry()
		_, listed := f.Pod(pod.UID)
		// A kubelet that is cut off can stop a pod, but cannot say so.
		blocks := position.MayBeAt(entry.Stages...) || (entry.CutsOffKubelet && position.MayBeAt(rule.Stopping...))
		switch {
		case !blocks, entry.NodeWide && f.EventsOnly:
		case listed && f.IsEvident():
			return true, ""
		case listed, entry.NodeWide && f.IsEvident():
			suspect = cmp.Or(suspect, f.Reason)
		}
	}
	return false, suspect
}

// lastNodeTrouble is when the kubelet last could not work on any pod. A pod's wait from before then earns no Event.
func lastNodeTrouble(v *rule.View) time.Time {
	last := rule.Latest(v.LastOutage(), v.APIPath.KubeletReplaced, v.Kubelet.Interrupted)
	for _, s := range v.Log.Series {
		if slices.Contains([]facts.SignalKind{facts.RuntimeRefused, facts.RuntimeDown, facts.PLEGStalled, facts.NetworkNotReady}, s.Kind) {
			last = rule.Latest(last, s.Time)
		}
	}
	return last
}

// ruledOut names the conditions whose reasons could hold a pod up there, and were all looked for in vain.
func ruledOut(v *rule.View, position rule.Position) string {
	var conditions, open []rule.Condition
	for _, entry := range rule.Catalogue() {
		if entry.Condition == "" || !position.MayBeAt(entry.Stages...) {
			continue
		}
		if !slices.Contains(conditions, entry.Condition) {
			conditions = append(conditions, entry.Condition)
		}
		unseen := entry.Condition == rule.PodNetworkProblem && v.CNI.Unseen
		if unseen || entry.Lacks(v.Snapshot) != "" || slices.ContainsFunc(v.Earlier, func(f rule.Finding) bool { return f.Condition() == entry.Condition }) {
			open = append(open, entry.Condition)
		}
	}
	var cleared []string
	for _, condition := range conditions {
		if !slices.Contains(open, condition) {
			cleared = append(cleared, string(condition))
		}
	}
	if len(cleared) == 0 || v.Cluster != nil {
		return " No cause on its node could be ruled out."
	}
	return " Ruled out: " + strings.Join(cleared, ", ") + "."
}
