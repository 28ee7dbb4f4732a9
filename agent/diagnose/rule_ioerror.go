package diagnose

import (
	"fmt"
	"slices"

	"github.com/nodesleuth/nodesleuth/probes/facts"
)

// volumeIOError ends once the device has served a request, and the log has been quiet: the kernel logs no recovery.
func volumeIOError(v *view) []Finding {
	var ailments []ailment
	for _, disk := range v.VolumeHealth.Disks {
		run := disk.Kernel.IOErrors
		quiet := v.now.Sub(run.Last) > facts.IOErrorQuiet
		if run.Last.IsZero() || (quiet && !disk.HasUnendedIOErrors() && v.Kernel.Health.Working) {
			continue
		}
		ailments = append(ailments, ailment{
			subject: disk.Name, since: run.First.Time, where: "/dev/" + disk.Name, evidence: run.First.Text, dormant: quiet,
			// What ended before a pod came is not its trouble, and may be another volume's.
			uses: slices.DeleteFunc(v.mountsOf(disk.Device, ""), func(use volumeUse) bool { return run.Last.Before(use.pod.Admitted) }),
			next: fmt.Sprintf("read the errors (journalctl -k | grep %s), check the disk or this node's path to it, and snapshot the volume while it can be read.", disk.Name),
		})
	}
	return v.tell(ailments, 0, "has I/O errors: the device fails requests", "have I/O errors: the device fails requests")
}
