package diagnose

import (
	"fmt"
	"path"
	"slices"
	"time"

	"github.com/nodesleuth/nodesleuth/probes/facts"
)

// orphanQuiet is several of the kubelet's rounds of housekeeping, which are 2 s apart.
const orphanQuiet = 12 * time.Second

// orphanedPodVolume gives one finding, as the kubelet names only the first such pod of each round.
func orphanedPodVolume(v *view) []Finding {
	var oldest facts.Series
	for _, s := range v.Log.Series {
		// A pod that still has a mount is VolumeUnmountStuck's, and its directory must be left alone.
		if s.Kind == facts.OrphanedPod && v.now.Sub(s.Time) <= orphanQuiet && v.podByDirUID[s.Pod.UID] == nil &&
			!slices.ContainsFunc(v.Mounts.Volumes, func(m facts.VolumeMount) bool { return m.PodDirUID == s.Pod.UID }) &&
			(oldest.First.IsZero() || s.First.Before(oldest.First)) {
			oldest = s
		}
	}
	if oldest.First.IsZero() {
		return nil
	}
	return []Finding{{
		Since:     oldest.First,
		Tentative: oldest.Time.Sub(oldest.First) < eventDelay,
		Summary: fmt.Sprintf("the kubelet cannot remove %s, the directory of a pod that is gone. No pod waits for it.",
			path.Join(v.Mounts.Dir, "pods", oldest.Pod.UID)),
		Evidence: oldest.Error,
		Next:     "check with findmnt that nothing is mounted below it, and then move each volume's directory, volumes/PLUGIN/NAME, out of it.",
	}}
}
