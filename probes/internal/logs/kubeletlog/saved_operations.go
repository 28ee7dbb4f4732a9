package kubeletlog

import (
	"regexp"
	"strconv"
	"strings"
	"time"

	"github.com/nodesleuth/nodesleuth/probes/facts"
	"github.com/nodesleuth/nodesleuth/probes/substr"
)

const forVolume = ` for volume "`

// stepStarts are how the steps of an operation begin. The first that is found counts.
var stepStarts = []struct {
	words string
	kind  facts.SignalKind
	cause facts.Cause
}{
	{"Multi-Attach error", facts.AttachError, facts.AttachedElsewhere},
	{"Waiting for detach", facts.AttachError, facts.AttachedElsewhere},
	{"Volume has not been added", facts.AttachPending, facts.NotMarkedInUse},
	{"Volume not attached", facts.AttachPending, facts.OtherCause},
	{"VerifyControllerAttachedVolume", facts.AttachPending, facts.OtherCause},
	{"Storage node affinity check", facts.MountFailed, facts.WrongNode},
	{"AttachVolume", facts.AttachError, facts.OtherCause},
	{"DetachVolume", facts.DetachError, facts.OtherCause},
	{"MountVolume", facts.MountFailed, facts.OtherCause},
	{"MapVolume", facts.MountFailed, facts.OtherCause},
	{"NodeExpandVolume.", facts.ExpandFailed, facts.OtherCause},
	{"VolumeFSResize.", facts.ExpandFailed, facts.OtherCause},
	{"Unmount", facts.UnmountFailed, facts.OtherCause},
	{"Unmap", facts.UnmountFailed, facts.OtherCause},
	{"GetDeviceMount", facts.UnmountFailed, facts.OtherCause},
	{"error cleaning subPath mounts", facts.UnmountFailed, facts.OtherCause},
	// A selection that was made with a double click starts after the step's dot.
	{"WaitForAttach failed", facts.MountFailed, facts.OtherCause},
	{"SetUp failed", facts.MountFailed, facts.OtherCause},
	{"SetUpDevice failed", facts.MountFailed, facts.OtherCause},
	{"MountDevice failed", facts.MountFailed, facts.OtherCause},
	{"TearDown failed", facts.UnmountFailed, facts.OtherCause},
	{"Attach failed", facts.AttachError, facts.OtherCause},
	{"Detach failed", facts.DetachError, facts.OtherCause},
}

// afterVolume is what may stand between a volume's name and the cause, in any version.
var afterVolume = regexp.MustCompile(`^(?:\s*\((?:UniqueName|spec\.Name|volume\.spec\.Name|OuterVolumeSpecName): "[^"]*"\)|\s*pod "[^"]*"(?: \(UID: "[^"]*"\))?|\s*(?:on|from) node "[^"]*")*\s*(?:with)?:?\s*`)

// looseOperation reads a failed step as the kubelet, its reconciler, the attach controller or an Event gives it.
func looseOperation(rec record, text string) (Reading, bool) {
	head, rest, ok := strings.Cut(text, forVolume)
	if !ok {
		// A call to a driver fails in the words of one to the runtime.
		if substr.ContainsAny(text, "kubernetes.io/csi: ", "MountVolume.") && strings.Contains(text, "code = Unavailable") {
			return looseStep(text)
		}
		return Reading{}, false
	}
	var r Reading
	for _, start := range stepStarts {
		if i := strings.LastIndex(head, start.words); i >= 0 {
			r.Kind, r.Cause, r.Step = start.kind, start.cause, head[i:]
			break
		}
	}
	if r.Kind == 0 && strings.Contains(head, "(durationBeforeRetry ") && isOfTeardown(rest) {
		r.Kind, r.Step = facts.UnmountFailed, strings.Trim(between(head, "). Error: ", "\n"), `"`)
	}
	// The attach controller reports a node that has kept a volume for 6 minutes only as it starts to detach it by force.
	if r.Kind == 0 || (substr.ContainsAny(r.Step, " started", " succeeded", " entering", "Starting") && !strings.Contains(rest, "force detaching")) {
		return Reading{}, r.Kind != 0
	}
	r.Step, _, _ = strings.Cut(r.Step, " failed")
	r.Volume, rest, _ = strings.Cut(rest, `"`)
	names := afterVolume.FindString(rest)
	r.Error = strings.TrimSpace(rest[len(names):])
	if strings.Contains(head, `Error: "`) {
		r.Error = strings.TrimSpace(strings.TrimSuffix(r.Error, `"`))
	}
	// The reconciler wraps the step's own error.
	if strings.Contains(head, "operationExecutor.") && strings.Count(text, forVolume) <= 3 {
		if inner, ok := looseOperation(rec, r.Error); ok && inner.Kind != 0 {
			return inner, true
		}
	}
	unique := between(names, `UniqueName: "`, `"`)
	if name := between(names, `pec.Name: "`, `"`); name != "" { // Before 1.7.
		unique, r.Volume = r.Volume, name
	}
	r.Driver = driverOf(unique)
	r.Pod = facts.PodRef{Name: between(names, `pod "`, `"`), UID: between(names, `UID: "`, `"`)}
	if r.Pod.Name == r.Pod.UID {
		r.Pod.Name = ""
	}
	r.Backoff, _ = time.ParseDuration(between(head, "(durationBeforeRetry ", ")")) // Not every line has one.
	if r.Error = decodeByteLists(r.Error); r.Error == "" || r.Cause == facts.AttachedElsewhere {
		r.Error = strings.TrimSpace(r.Step + " " + r.Error)
	}
	if r.Kind == facts.UnmountFailed {
		r.Awaits = []Milestone{{unmounted, unique}}
	}
	if r.Cause == facts.OtherCause {
		classifySavedOperation(&r.Signal)
	}
	return r, true
}

// isOfTeardown is for an operation whose step is not known. The kubelet has a pod's name while it sets a volume up or grows it.
// To tear one down, it has only the pod's UID, or the node.
func isOfTeardown(names string) bool {
	uid := between(names, `UID: "`, `"`)
	return strings.Contains(names, `") on node "`) || (uid != "" && uid == between(names, `pod "`, `"`))
}

var byteList = regexp.MustCompile(`\[\d{2,3}(?: \d{1,3}){7,}\]`)

// decodeByteLists restores the output of the rbd tool, which the in-tree plugin logs as a list of bytes.
func decodeByteLists(text string) string {
	if !strings.Contains(text, "output: [") {
		return text
	}
	return byteList.ReplaceAllStringFunc(text, func(list string) string {
		var spelled []byte
		for number := range strings.FieldsSeq(strings.Trim(list, "[]")) {
			b, _ := strconv.ParseUint(number, 10, 8) // One that is too large is not printable either.
			spelled = append(spelled, byte(b))
		}
		return string(spelled)
	})
}

// looseLookup reads the populator's errors, and the messages that repeat them.
func looseLookup(_ record, text string) (Reading, bool) {
	_, inner, ok := strings.Cut(text, "error processing PVC ")
	if !ok {
		return Reading{}, false
	}
	s := facts.Signal{Kind: facts.VolumeLookupFailed, Cause: facts.ClaimNotReady, Error: "error processing PVC " + inner}
	if _, request, ok := strings.Cut(inner, " from API server"); ok && !strings.Contains(request, `" not found`) {
		s.Cause = facts.OtherCause
		classifyLoosely(&s, strings.TrimPrefix(request, ". err="), true)
	}
	return Reading{Signal: s}, true
}
