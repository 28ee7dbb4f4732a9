package rule

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/nodesleuth/nodesleuth/probes/facts"
)

// HolderSearch combines the scans for whatever keeps one volume busy.
type HolderSearch struct {
	facts.HolderScan
	Scanned bool
}

// HoldersOf merges the scans of the targets, with the strongest evidence first.
func (v *View) HoldersOf(targets ...facts.HoldTarget) HolderSearch {
	var h HolderSearch
	for _, target := range targets {
		scan, ok := v.Holders.Scans[target]
		h.Scanned, h.Partial = h.Scanned || ok, h.Partial || scan.Partial
		for _, holder := range scan.Holders {
			if !slices.Contains(h.Holders, holder) {
				h.Holders = append(h.Holders, holder)
			}
		}
	}
	slices.SortStableFunc(h.Holders, func(a, b facts.Holder) int { return cmp.Compare(a.Hold, b.Hold) })
	return h
}

// Describe returns a sentence about the holders. Pass false for withPods in an Event on a pod, which must not name other pods.
func (h HolderSearch) Describe(v *View, withPods bool) string {
	switch {
	case !h.Scanned:
		return "The search for its holders has not finished."
	case len(h.Holders) == 0 && h.Partial:
		return "No holder was found, but some processes could not be searched."
	case len(h.Holders) == 0:
		return "No process holds it."
	}
	names := make([]string, len(h.Holders))
	for i, holder := range h.Holders {
		names[i] = DescribeHolder(v, holder, withPods)
	}
	return "It is held by " + List(names) + "."
}

// DescribeProcess names a holder's process and where it runs. It names the pod only if withPods is true.
func DescribeProcess(v *View, h facts.Holder, withPods bool) string {
	var place string
	switch pod := v.PodByDirUID[h.PodDirUID]; {
	case h.PodDirUID != "" && !withPods:
		place = ", in a pod"
	case pod != nil:
		place = ", pod " + pod.String()
	case h.PodDirUID != "":
		place = ", pod with UID " + h.PodDirUID
	case h.Unit != "":
		place = ", " + h.Unit
	}
	return fmt.Sprintf("%q (pid %d%s)", h.Process.Name, h.Process.PID, place)
}

// DescribeHolder returns a noun phrase, such as `an open file of "tar" (pid 42)`.
func DescribeHolder(v *View, h facts.Holder, withPods bool) string {
	who := DescribeProcess(v, h, withPods)
	switch h.Hold {
	case facts.OpenFile:
		return "an open file of " + who
	case facts.WorkingDirectory:
		return "the working directory of " + who
	case facts.MappedFile:
		return "a mapped file of " + who
	case facts.MountNamespace:
		return "the mount namespace of " + who
	case facts.Unmounting:
		return who + ", which has not returned"
	case facts.OtherMount:
		return "a mount at " + h.Name
	default:
		return "device " + h.Name
	}
}

// Advise gives a finding about a volume that stays mounted its next step.
func (h HolderSearch) Advise(f *Finding) {
	switch {
	case len(h.Holders) == 0:
		f.Next, f.Then = "check that the volume's storage answers, and read the log of its driver on this node.", KubeletRetries
	case h.Holders[0].Hold == facts.Unmounting:
		f.Next, f.Then = h.Release()+".", "Do not attach the volume elsewhere meanwhile."
	default:
		f.Next, f.Then = h.Release()+".", "Do not unmount the volume lazily. "+KubeletRetries
	}
}

// Release says how to make the first holder let go. There must be at least one holder.
func (h HolderSearch) Release() string {
	switch h.Holders[0].Hold {
	case facts.Unmounting:
		return "bring the volume's storage back, as the unmount waits for it"
	case facts.MountNamespace:
		return "restart that process or pod, and give its mount of the host HostToContainer propagation"
	case facts.OtherMount:
		return "find out what made that mount, and unmount it"
	case facts.LoopDevice, facts.StackedDevice:
		return "see what uses that device (lsblk), and remove it once nothing does"
	default:
		return "stop that process, or make it let go"
	}
}

// Processes gives the holders that are processes.
func (h HolderSearch) Processes() (processes []facts.Process) {
	for _, holder := range h.Holders {
		processes = append(processes, holder.Process)
	}
	return processes
}
