package health

import (
	"regexp"
	"slices"
	"strings"

	"github.com/nodesleuth/nodesleuth/agent/diagnose/internal/rule"
	"github.com/nodesleuth/nodesleuth/probes/facts"
)

var cephFSClientEvicted = rule.Entry{
	Reason:    "CephFSClientEvicted",
	Condition: rule.VolumeHealthProblem,
	Owner:     rule.OwnerStorage,
	Stages:    rule.UsingVolumes, Independent: true,
	Breaks: rule.PartMount,
	Hides:  rule.Symptoms{Reasons: []rule.Reason{"MountStale", "MountHung", "VolumeUnmountStuck", "ContainerStartFailed"}},
	Meaning: "A metadata server has dropped this node's session, so every call on a CephFS volume fails with `permission denied`. " +
		"It does that to a client that has not answered for 5 minutes, or that is blocklisted. Writes that were only cached are lost. It is not found with ceph-fuse.",
	ClearedBy: "A call on the mount succeeds, or it has been unmounted and its pods have stopped.",
	Steps: []rule.Step{
		{ID: "find-cause", Text: "Find why it was evicted, in the metadata server's log. A node that was fenced on purpose must stay so."},
		{ID: "delete-pods", Text: "Delete every pod on this node that uses the volume, so that it is mounted afresh. Restarting a container does not remount it."},
		{ID: "recover-session", AfterNext: true, Text: "For next time, the mount option `recover_session=clean` (Linux 5.4) reconnects by itself, but drops locks and cached writes."},
		{ID: "unblock", Risk: rule.RiskDataLoss, Text: "Removing the old client from Ceph's blocklist lets it write stale data over newer."},
	},
	Needs: []rule.Need{rule.NeedPodNames, rule.NeedMounts, rule.NeedMountCalls},
	Rule:  findCephFSClientEvicted,
	Saved: rule.Saved{
		Kernel:  []facts.KernelKind{facts.CephFSEvicted},
		Summary: "CephFS has evicted this node's client: the session is rejected, and every call on its mounts fails",
		Read:    func(e *rule.LoggedError) { e.TargetKind = "server" },
	},
}

var evictionLine = regexp.MustCompile(`^ceph\b.*\bmds\d+ (?:session bl[ao]cklisted|rejected session|reconnect denied)`)

// findCephFSClientEvicted needs the session's state too, since a key that has lost its rights is denied in the same way.
func findCephFSClientEvicted(v *rule.View) []rule.Finding {
	var logged string
	for _, line := range v.Kernel.Lines {
		if strings.HasPrefix(line.Text, "ceph") && evictionLine.MatchString(line.Text) {
			logged = line.Text
		}
	}
	var faults []fault
	for _, remote := range v.VolumeHealth.Remotes {
		rejected := slices.ContainsFunc(remote.Sessions, func(s string) bool { return strings.HasSuffix(s, " rejected") })
		if remote.DeniedSince.IsZero() || (!rejected && (len(remote.Sessions) > 0 || logged == "")) {
			continue
		}
		faults = append(faults, fault{
			subject: remote.Server(), since: remote.DeniedSince, uses: v.MountsOf(remote.Device, ""), where: describeRemote(remote), kind: rule.OnShare, evidence: logged,
			next: "find why in the metadata server's log.",
			then: "Unless the node was fenced on purpose, delete every pod on it that uses the volume, so that it is mounted afresh.",
		})
	}
	const cause = "CephFS has evicted this node's client, and its session is rejected"
	return withNewUsers(v, findingsOf(v, faults, 0, "denies every call: "+cause, "deny every call: "+cause), cause)
}
