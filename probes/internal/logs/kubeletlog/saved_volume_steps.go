package kubeletlog

import (
	"strings"

	"github.com/nodesleuth/nodesleuth/probes/facts"
	"github.com/nodesleuth/nodesleuth/probes/substr"
)

// stepFailures are the words in which a plugin, a driver or a tool says that a step has failed. Each logs that without the volume's
// name, before the kubelet logs the operation. The first that is found counts, since "unmount" holds "mount".
var stepFailures = []struct {
	kind  facts.SignalKind
	words []string
}{
	{facts.UnmountFailed, []string{
		"nmount failed: ", "nmount error", "umount error", "Unmounting arguments: ", "ailed to unmount", "umount: /var/", "umount.nfs", "despite call to unmount", "is still mounted by other references", "rror tearing down volume", "error cleaning subPath mounts",
		"TearDownAt failed", "UnmountDevice failed", "TearDownDevice failed", "unpublishVolumeForBlock failed", "unstageVolumeForBlock failed", "failed to unmap", "unmap failed", "rbd: unmap for spec",
		"Could not tear down volume", "error unmapping volume", "iscsiadm: Could not logout", "iscsi: failed to detach disk",
	}},
	{facts.DetachError, []string{"failed to detach: rpc error", "ailed to detach volume", "detacher.Detach failed", "csi: detacher.WaitForDetach timeout", "csi: detachment for ", "has deletion timestamp, will not continue"}},
	// The attacher's wait has the detacher's name in some versions.
	{facts.AttachPending, []string{"attacher.WaitForAttach timeout", "attachdetacher.WaitForDetach timeout"}},
	{facts.AttachError, []string{"Multi-Attach error", "failed to attach: rpc error", "attacher.Attach failed", "attacher.Attach attempted to wait", "csi: attachment for ", "ailed to attach volume", "CNS: Failed to attach disk"}},
	{facts.VolumeLookupFailed, []string{"Error processing volume", " to desiredStateOfWorld"}},
	{facts.ExpandFailed, []string{"ould not resize the volume", "ailed to resize volume", "ailed to resize filesystem", "ailed to expand the volume"}},
	{facts.MountFailed, []string{
		"Mount failed: ", "Mount failed. Please check", "mount failed: ", "mount command failed, status: Failure", "Mount of volume ", "Mount of disk ", "Failed to mount the volume at", "ailed to stage volume", "format of disk ", "' found errors on device", "RUN fsck MANUALLY",
		"MountDevice failed", "SetUpAt failed", "SetupAt failed", "SetUpDevice failed", "publishVolumeForBlock failed", "stageVolumeForBlock failed",
		"hostPath type check failed", "Error writing payload to dir", "Ceph-fuse failed", "failed to get any path for iscsi disk", "iscsi: failed to attach disk",
		"Mounting arguments: ", "Output: Running scope as unit", "Output: mount", "mount.nfs: ", "mount.nfs4: ", "mount error", "mount: wrong fs type", "mount: /var/",
		"rbd: map failed", "rbd: map error", "rbd: sysfs write failed", "Could not map image", "fail to check rbd image status", " is still being used", "locked by other nodes",
	}},
}

// looseStep reads a failed step that names no volume, or whose volume was cut or edited out.
func looseStep(text string) (Reading, bool) {
	s := facts.Signal{Error: decodeByteLists(text)}
	if s.Step, s.Kind = namedStep(text); s.Kind == 0 {
		s.Kind = kindByWords(text)
	}
	if s.Kind == 0 || isVolumeRemark(text) {
		return Reading{}, false
	}
	classifySavedOperation(&s)
	return Reading{Signal: s}, true
}

// namedStep finds a step such as "MountVolume.SetUp" before the word "failed".
func namedStep(text string) (string, facts.SignalKind) {
	for before := range strings.SplitAfterSeq(text, " failed") {
		before, failed := strings.CutSuffix(before, " failed")
		step := before[strings.LastIndexAny(before, ` ":]`)+1:]
		if !failed || !strings.Contains(step, "Volume.") {
			continue
		}
		for _, start := range stepStarts {
			if strings.HasPrefix(step, start.words) {
				return step, start.kind
			}
		}
	}
	return "", 0
}

func kindByWords(text string) facts.SignalKind {
	if strings.Contains(text, "rbd") && substr.ContainsAny(text, "failed to acquire lock", "failed to acquire exclusive lock") {
		return facts.MountFailed
	}
	// A runtime mounts and unmounts too.
	if substr.ContainsAny(text, "andbox", "rootfs", "OCI runtime", "overlay", "netns", "/shm", "containerd-mount") {
		return 0
	}
	for _, failure := range stepFailures {
		if substr.ContainsAny(text, failure.words...) {
			return failure.kind
		}
	}
	return 0
}

// isVolumeRemark reports whether a message about a volume is worded as an error, although the kubelet carries on.
func isVolumeRemark(text string) bool {
	// A pod's directory goes, or a file in its volume, while the kubelet reads it.
	if substr.ContainsAny(text, "reading volume dir from disk", "checking mounted volumes from disk", "hown failed", "hmod failed", "Could not read directory") {
		return strings.Contains(text, "no such file or directory")
	}
	return isNotARegistrar(text) || substr.ContainsAny(text, "(will continue to try)", "Could not construct volume information", "to not support node expansion", "Skipping MountDevice", "Failed to clear quota",
		"mount.nfs: timeout set for", "mount.nfs: trying ", "mount.nfs4: timeout set for", "mount.nfs4: trying ") && !strings.Contains(text, "ount failed")
}
