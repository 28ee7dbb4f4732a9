package diagnose

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/nodesleuth/nodesleuth/probes/facts"
	"github.com/nodesleuth/nodesleuth/probes/lazyregexp"
)

// mapCause is one way in which a driver fails to map an image.
type mapCause struct {
	subject string
	// pattern matches the words of the rbd tool, ceph-csi or the in-tree plugin.
	pattern *lazyregexp.Regexp
	// because completes "the map fails because".
	because, next string
	owner         Owner
}

// A long error is cut in the middle, so a pattern rests on either of its ends. When the rbd tool
// fails before it asks the kernel, only its exit status, an errno, tells why.
const mapFailed = `(?:rbd: map failed|rbd: sysfs write failed).*`

var (
	mapInUse = &mapCause{pattern: lazyregexp.New(`rbd image (\S+) is still being used`)}
	// mapUnanswered says nothing of its cause, and counts only beside the kernel's word.
	mapUnanswered  = &mapCause{pattern: lazyregexp.New(`code = DeadlineExceeded|an operation with the given Volume ID \S+ already exists`)}
	mapBlocklisted = &mapCause{
		subject: "blocklisted", pattern: lazyregexp.New(mapFailed + `\(108\) `),
		because: "Ceph has blocklisted this node or its client",
		next:    "run ceph osd blocklist ls, and find out who fenced this node. New maps share the client of the devices in rbd device list until all are unmapped.",
	}
	mapTimedOut = &mapCause{
		subject: "timeout", pattern: lazyregexp.New(mapFailed + `(?:\(110\) |exit status 110\b)`),
		because: "Ceph does not answer in time",
		next:    "check that this node reaches the monitors on port 6789, or 3300 with ms_mode, and then run ceph health detail.",
	}

	// mapRefusals are the causes of RBDMapFailed. The first that matches counts.
	mapRefusals = []*mapCause{
		{
			subject: "module", pattern: lazyregexp.New(`failed to load rbd kernel module|Module rbd not found`), owner: OwnerNode,
			because: "this node's kernel has no rbd module",
			next:    "run modprobe rbd on the node, and install the running kernel's modules if that fails.",
		},
		{
			subject: "features", pattern: lazyregexp.New(`feature set mismatch|unsupported krbd Feature|` + mapFailed + `\(6\) `),
			because: "this node's kernel lacks a feature that is enabled",
			next:    "compare rbd info with journalctl -k | grep 'unsupported features'. Use a newer kernel, or disable the feature if nothing, such as mirroring, needs it.",
		},
		{
			subject: "credentials", pattern: lazyregexp.New(mapFailed + `(?:\((?:1|13)\) |exit status 13\b)`),
			because: "Ceph rejects the credentials",
			next:    "compare the user and key in the volume's Secret with ceph auth get, and check that the user's caps cover the pool.",
		},
		{
			subject: "missing", pattern: lazyregexp.New(mapFailed + `\(2\) `),
			because: "the image or its pool does not exist",
			next:    "look for the image with rbd ls and rbd trash ls. Keep the PersistentVolume until you know where the data is.",
		},
		mapBlocklisted,
		mapTimedOut,
		{
			subject: "other", pattern: lazyregexp.New(mapFailed + `|cannot map image \S+ it is not primary`),
			because: "Ceph or the kernel refuses it",
			next:    "read the error, and journalctl -k | grep -E 'rbd|libceph' on the node.",
		},
	}
	mapCauses = slices.Concat([]*mapCause{mapInUse}, mapRefusals, []*mapCause{mapUnanswered})
)

func causeOfMapFailure(series facts.Series) *mapCause {
	i := slices.IndexFunc(mapCauses, func(cause *mapCause) bool { return cause.pattern.MatchString(series.Error) })
	if i < 0 || (mapCauses[i] == mapUnanswered && !isRBDDriver(series.Driver)) {
		return nil
	}
	return mapCauses[i]
}

// mapFailure is the kubelet's latest word on a volume that a pod still lacks.
type mapFailure struct {
	facts.Series
	pod *waitingPod
	// image is the best name there is for it. It may be a CSI volume handle, or empty.
	image string
}

func (v *view) mapFailures(causes ...*mapCause) []mapFailure {
	var failures []mapFailure
	for _, pod := range v.waiting {
		for i, series := range pod.series {
			if series.Kind != facts.MountFailed || !v.isLive(series) || !pod.lacks(series.Volume) || !slices.Contains(causes, causeOfMapFailure(series)) {
				continue
			}
			// A call that got no answer does not show that the kubelet got past this.
			if slices.ContainsFunc(pod.series[i+1:], func(later facts.Series) bool {
				return later.Kind == facts.MountFailed && later.Volume == series.Volume && causeOfMapFailure(later) != mapUnanswered
			}) {
				continue
			}
			failure := mapFailure{Series: series, pod: pod, image: v.volumeID(series.Volume)}
			if m := mapInUse.pattern.FindStringSubmatch(series.Error); m != nil {
				failure.image = m[1]
			}
			failures = append(failures, failure)
		}
	}
	return failures
}

// volumeID is empty unless a pod waits for the PersistentVolume, and it has been read.
func (v *view) volumeID(name string) string {
	for _, volume := range v.Storage.Volumes {
		if volume.Name == name {
			return volume.ID
		}
	}
	return ""
}

func (f mapFailure) harm(because string) rbdHarm {
	harm := rbdHarm{image: "of volume " + f.Volume, since: f.First, evidence: f.Error, volumes: []string{f.Volume}}
	if f.image != "" {
		harm.image = fmt.Sprintf("%s (volume %s)", f.image, f.Volume)
	}
	harm.pods = []AffectedPod{{
		PodRef: f.pod.PodRef, Evidence: f.Error,
		Summary: fmt.Sprintf("this pod waits for the rbd image %s, which cannot be mapped because %s.", harm.image, because),
	}}
	if isInline(f.pod.Pod, f.Volume) {
		harm.inlineKey = f.pod.UID
	}
	return harm
}

func rbdMapFailed(v *view) []Finding {
	var findings []Finding
	for _, cause := range mapRefusals {
		var harms []rbdHarm
		for _, failure := range v.mapFailures(cause) {
			harms = append(harms, failure.harm(cause.because))
		}
		for _, finding := range gatherRBD(harms, cause.subject, cause.next, func(images string) string {
			return fmt.Sprintf("the rbd %s cannot be mapped because %s.", images, cause.because)
		}) {
			finding.Owner = cmp.Or(finding.Owner, cause.owner)
			findings = append(findings, finding)
		}
	}
	return findings
}

func rbdImageInUse(v *view) []Finding {
	const next = "run rbd status POOL/IMAGE to see the watcher's address, and stop the pod or unmap the image there. " +
		"Blocklisting a watcher that is alive loses its unwritten data."
	var elsewhere, here []rbdHarm
	for _, failure := range v.mapFailures(mapInUse) {
		if i := slices.IndexFunc(v.RBD.Devices, func(d facts.RBDDevice) bool { return d.Spec() == failure.image }); i >= 0 {
			failure.image += " on /dev/" + v.RBD.Devices[i].Name
			here = append(here, failure.harm("this node has it mapped already"))
		} else {
			elsewhere = append(elsewhere, failure.harm("another client still has it open"))
		}
	}
	return slices.Concat(
		gatherRBD(elsewhere, "elsewhere", next, func(images string) string {
			return fmt.Sprintf("another client, probably on the last node to use it, still watches the rbd %s. This node's kernel is not the watcher.", images)
		}),
		gatherRBD(here, "here", next, func(images string) string {
			return fmt.Sprintf("the driver finds a watcher on the rbd %s, which this node has mapped already.", images)
		}),
	)
}

// namesImage reports whether a PersistentVolume's id, POOL/IMAGE or a ceph-csi handle, can mean the device's image.
func namesImage(id string, device facts.RBDDevice) bool {
	const uuidLength = 36
	return id == device.Image || strings.HasSuffix(id, "/"+device.Image) ||
		(len(id) > uuidLength && strings.HasSuffix(device.Image, id[len(id)-uuidLength:]))
}
