package diagnose

import (
	"time"

	"github.com/nodesleuth/nodesleuth/probes/facts"
)

// missingAfter outlasts a driver's own remount, and a read of the mount table that skipped a line as it changed.
const missingAfter = 15 * time.Second

// mountMissing gives one finding for all filesystems and one for all raw devices, since one script or one driver most often took them all.
func mountMissing(v *view) []Finding {
	var mounted, raw []ailment
	for _, missing := range v.VolumeHealth.Missing {
		if pod := v.podByDirUID[missing.PodDirUID]; pod != nil && pod.Stage == facts.PodStarted {
			a := ailment{
				since: missing.Since,
				uses:  []volumeUse{{pod: pod, mount: facts.VolumeMount{Name: missing.Name}}},
				next:  "find what unmounted it. Then delete the pod, so that the volume is mounted afresh; first save anything that was written to the bare directory.",
			}
			if missing.Raw {
				a.subject, a.next = "raw", "find what unmounted it. Then delete the pod, so that the volume is mapped afresh."
				raw = append(raw, a)
			} else {
				mounted = append(mounted, a)
			}
		}
	}
	const harm = " no longer mounted on the node: a container that starts now gets a bare directory on the node's own disk"
	const rawHarm = " no longer mapped on the node: a container that starts now cannot get the device"
	return append(v.tell(mounted, missingAfter, "is"+harm, "are"+harm), v.tell(raw, missingAfter, "is"+rawHarm, "are"+rawHarm)...)
}
