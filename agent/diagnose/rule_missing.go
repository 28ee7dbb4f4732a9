package diagnose

import (
	"time"

	"github.com/nodesleuth/nodesleuth/probes/facts"
)

// missingAfter outlasts a driver's own remount, and a read of the mount table that skipped a line as it changed.
const missingAfter = 15 * time.Second

// mountMissing gives one finding for all volumes, since one script or one driver most often took them all.
func mountMissing(v *view) []Finding {
	var ailments []ailment
	for _, missing := range v.VolumeHealth.Missing {
		if pod := v.podByDirUID[missing.PodDirUID]; pod != nil && pod.Stage == facts.PodStarted {
			ailments = append(ailments, ailment{
				since: missing.Since,
				uses:  []volumeUse{{pod: pod, mount: facts.VolumeMount{Name: missing.Name}}},
				next:  "find what unmounted it. Then delete the pod, so that the volume is mounted afresh; first save anything that was written to the bare directory.",
			})
		}
	}
	const harm = " no longer mounted on the node: a container that starts now gets a bare directory on the node's own disk"
	return v.tell(ailments, missingAfter, "is"+harm, "are"+harm)
}
