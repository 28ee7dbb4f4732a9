// Package kubelet has the reasons about the kubelet's own process and its certificate.
//
// A kubelet that is stuck in one part, and goes on renewing its Lease or using the CPU, is not reported here.
package kubelet

import (
	"slices"
	"strings"
	"time"

	"github.com/nodesleuth/nodesleuth/agent/diagnose/internal/rule"
	"github.com/nodesleuth/nodesleuth/probes/facts"
)

// Reasons are ordered from root causes to symptoms.
var Reasons = []rule.Entry{
	kubeletDown,
	kubeletHung,
	kubeletCertificateExpiring,
}

const (
	// conditionDelay outlasts an upgrade of the kubelet.
	conditionDelay = time.Minute
	consequence    = "Containers keep running, but the node goes NotReady."
)

var forceDelete = rule.Step{ID: "force-delete", Risk: rule.RiskDataLoss, Text: "Force-deleting the node's pods can start a second copy of a pod that is still running and writing."}

// holdUp adds the pods that wait for the kubelet. Until the finding is announced, it takes only those that came or were deleted
// since it began, so that a restart does not interrupt the findings of other reasons.
func holdUp(v *rule.View, f *rule.Finding, reason rule.Reason) {
	pods := v.AwaitingKubelet(f.Since)
	entry, _ := rule.Lookup(reason)
	if v.Reported.Since[string(reason)].IsZero() && !v.Kubelet.Absence.Inherited && (f.Tentative || !f.IsDue(entry.EventAfter, v.Now)) {
		pods = slices.DeleteFunc(pods, func(pod *facts.Pod) bool {
			return rule.Latest(pod.Admitted, pod.Deletion.Asked).Before(f.Since.Add(-noticeDelay))
		})
	}
	rule.HoldUp(f, "its node's "+strings.TrimSuffix(strings.TrimPrefix(f.Summary, "the "), "."), pods)
	f.Conclude(consequence)
}

// noticeDelay is longer than the agent takes to notice a change in the kubelet's process.
const noticeDelay = 5 * time.Second

// lastRenewal returns when the Lease was last renewed. It reports false while the agent does not watch it, or cannot.
func lastRenewal(v *rule.View) (time.Time, bool) {
	if !v.Health[facts.NodeLeaseProbe].Working {
		return time.Time{}, false
	}
	return v.Access.Lease.Renewals[len(v.Access.Lease.Renewals)-1], true
}

func leaseHasStopped(v *rule.View) bool {
	renewed, known := lastRenewal(v)
	return known && rule.HasStopped(v.Access.Lease, v.Now.Sub(renewed))
}

// logCommand shows the end of the kubelet's log.
func logCommand(k facts.Kubelet) string {
	if k.LogFile != "" {
		return rule.Shell("tail", "-n", "50", k.LogFile)
	}
	return rule.Shell("journalctl", "-u", k.Unit, "-n", "50")
}
