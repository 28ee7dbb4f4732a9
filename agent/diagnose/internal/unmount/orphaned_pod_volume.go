package unmount

import (
	"fmt"
	"path"
	"slices"
	"time"

	"github.com/nodesleuth/nodesleuth/agent/diagnose/internal/rule"
	"github.com/nodesleuth/nodesleuth/probes/facts"
)

var orphanedPodVolume = rule.Entry{
	Reason:     "OrphanedPodVolume",
	Owner:      rule.OwnerNode,
	Breaks:     rule.PartMount,
	EventAfter: rule.EventDelay,
	Meaning: "The kubelet cannot remove the directory of a pod that is gone, because files are left where a volume was mounted. " +
		"It blocks no pod, but the kubelet logs it every 2 seconds, and names only one such pod at a time.",
	ClearedBy: "The kubelet stops logging it.",
	Steps: []rule.Step{
		{ID: "check-mounts", Text: "On the node, check that nothing is mounted in the pod's directory, and go on only then", Command: "findmnt | grep UID"},
		{
			ID: "move-files", AfterNext: true,
			Text: "Look at what is left in `pods/UID/volumes` under the kubelet's root. A lone `vol_data.json` can go. Move anything else away: a pod may have written it while its volume was not mounted.",
		},
		{
			ID: "remove-volume-directory", AfterNext: true, Versions: rule.Versions{Last: 20 + rule.KubeletSkew},
			Text: "Remove the empty `volumes/PLUGIN/NAME` with `rmdir`. A kubelet before 1.21 may not, and goes on logging while it is there.",
		},
		{ID: "remove-directory", Risk: rule.RiskDataLoss, Text: "`rm -r` on the pod's directory deletes the data of any volume that is still mounted in it."},
	},
	Needs: rule.LogNeeds,
	Rule:  findOrphanedPodVolume,
	Saved: rule.Saved{
		Kinds:   []facts.SignalKind{facts.OrphanedPod},
		Summary: "the kubelet cannot remove the directory of a pod that is gone; no pod waits for it",
		Read:    readOrphan,
		Confirm: confirmChosenLines,
	},
}

// orphanQuiet is several of the kubelet's rounds of housekeeping, which are 2 s apart.
const orphanQuiet = 12 * time.Second

// findOrphanedPodVolume gives one finding, as the kubelet names only the first such pod of each round.
func findOrphanedPodVolume(v *rule.View) []rule.Finding {
	var oldest facts.Series
	for _, s := range v.Log.Series {
		// If the pod still has a mount, VolumeUnmountStuck reports it, and its directory must be left alone.
		if s.Kind == facts.OrphanedPod && v.Now.Sub(s.Time) <= orphanQuiet && v.PodByDirUID[s.Pod.UID] == nil &&
			!slices.ContainsFunc(v.Mounts.Volumes, func(m facts.VolumeMount) bool { return m.PodDirUID == s.Pod.UID }) &&
			(oldest.First.IsZero() || s.First.Before(oldest.First)) {
			oldest = s
		}
	}
	if oldest.First.IsZero() {
		return nil
	}
	command := "findmnt | " + rule.Shell("grep", oldest.Pod.UID)
	return []rule.Finding{{
		Since:     oldest.First,
		Tentative: oldest.Time.Sub(oldest.First) < rule.EventDelay,
		Summary: fmt.Sprintf("the kubelet cannot remove %s, the directory of a pod that is gone. No pod waits for it.",
			path.Join(v.Mounts.Dir, "pods", oldest.Pod.UID)),
		Evidence: oldest.Error,
		Next:     "check that nothing is mounted below it (" + command + ").", Command: command,
		Then: "Then move each volume's directory, volumes/PLUGIN/NAME, out of it.",
	}}
}

func readOrphan(e *rule.LoggedError) {
	if e.Signal.Cause == facts.StillMounted { // A verbose kubelet says so of every pod, while it unmounts its volumes.
		e.Routine, e.Note = true, "Its volumes are still mounted."
	}
}

// confirmChosenLines counts the routine lines if there are no others: someone has picked them out, most likely because they go on.
func confirmChosenLines(log facts.SavedLog, own, _ []*rule.LoggedError) {
	if len(own) == 1 && own[0].Count == log.Kubelet.Count {
		own[0].Confirmed = true
	}
}
