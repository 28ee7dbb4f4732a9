package kubeletlog

import (
	"cmp"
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
	{"GetDeviceMountRefs", facts.UnmountFailed, facts.OtherCause},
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
		return Reading{}, false
	}
	var r Reading
	for _, start := range stepStarts {
		if i := strings.LastIndex(head, start.words); i >= 0 {
			r.Kind, r.Cause, r.Step = start.kind, start.cause, head[i:]
			break
		}
	}
	if r.Kind == 0 || substr.ContainsAny(r.Step, " started", " succeeded", " entering", "Starting") {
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

// deniedMountPoint is root's stat of a mount point. That is how a CephFS mount fails once its client has been evicted.
var deniedMountPoint = regexp.MustCompile(`stat \S+/(?:globalmount|mount): permission denied`)

func isStale(text string) bool {
	return substr.ContainsAny(text, "tale NFS file handle", "tale file handle", "ransport endpoint is not connected") ||
		strings.Contains(text, "mount: host is down") || (strings.Contains(text, "mount: permission denied") && deniedMountPoint.MatchString(text))
}

func isBadMetadata(text string) bool {
	return substr.ContainsAny(text, "vol_data.json", "volume data file") && substr.ContainsAny(text, "failed to open", "failed to parse", "failed to load")
}

func classifySavedOperation(s *facts.Signal) {
	text := s.Error
	if s.Kind == facts.AttachError || s.Kind == facts.DetachError {
		switch {
		case s.Kind == facts.DetachError:
		case substr.ContainsAny(text, "attachment is being deleted"):
			s.Kind = facts.DetachError
		case substr.ContainsAny(text, "VolumeInUse", "already being used by", "already attached to", "currently attached to", "RESOURCE_IN_USE_BY_ANOTHER_RESOURCE",
			"attached to a different", "attached to another", "attached on another", "attached to the wrong", "is still attached to", "The resource 'volume' is in use", "status must be available",
			"types.ResourceInUse", "Failed to lock the file", "AcquireDiskLeaseFailed", "dangling volume", "already exclusively attached", "already in use", "published to another", "published to a different"):
			s.Cause = facts.AttachedElsewhere
		case substr.ContainsAny(text, "ZoneMismatch", "same availability zone"):
			s.Cause = facts.WrongNode
		case strings.Contains(text, "CSINode ") && strings.Contains(text, " does not contain driver "):
			s.Cause, s.Driver = facts.DriverNotRegistered, between(text, " does not contain driver ", " ")
		}
		return
	}
	classifyOperation(s)
	switch {
	case isOfGonePod(text):
		s.Cause = facts.PodGone
	case strings.Contains(s.Step, "NodeAffinity") && substr.ContainsAny(text, "NodeSelectorTerm"):
		s.Cause = facts.WrongNode
	case s.Cause != facts.OtherCause && s.Cause != facts.Forbidden:
	case isStale(text):
		s.Cause = facts.StaleMount
	case isBadMetadata(text):
		s.Cause = facts.MetadataUnreadable
	case strings.Contains(text, "not found in the list of registered CSI drivers"):
		s.Cause = facts.DriverNotRegistered
	case strings.Contains(text, "dial unix ") && substr.ContainsAny(text, "csi", "code = Unavailable"), isCallCutOff(text):
		s.Cause = facts.DriverSocketDead
	case strings.Contains(text, "peration with the given ") && strings.Contains(text, "already exists"):
		s.Cause = facts.CallStillRunning
	case strings.Contains(text, "attachment is being deleted"):
		s.Kind = facts.DetachError
	case s.Kind == facts.MountFailed && substr.ContainsAny(text, "attached on another node", "attached to another node", "attached to a different node"):
		s.Cause = facts.AttachedElsewhere
	// The apiserver refuses a VolumeAttachment that does not exist yet in the same words as one that it has yet to learn of.
	case substr.ContainsAny(text, "attachdetachment timeout", "attachment timeout", "for external-attacher", "is not attached for volume attachment", "has GET error for volume attachment"),
		strings.Contains(text, "volumeattachments.storage.k8s.io \"") && substr.ContainsAny(text, "no relationship", "not found"):
		s.Kind = facts.AttachError
	default:
		classifySource(s, text)
	}
	if s.Cause == facts.DriverNotRegistered {
		s.Driver = cmp.Or(between(text, "driver name ", " "), s.Driver)
	}
}

var missingObject = regexp.MustCompile(`\b(?:secrets?|configmaps?) "[^"]*" not found|references non-existent `)

// isOfGonePod reports whether the apiserver refuses a token because the pod is gone. An apiserver that is only behind says pod, and not pods.
func isOfGonePod(text string) bool {
	_, refusal, _ := strings.Cut(text, "failed to fetch token: ")
	return substr.ContainsAny(refusal, "does not match the UID in record", "The object might have been deleted and then recreated") ||
		(strings.HasPrefix(refusal, `pods "`) && strings.Contains(refusal, `" not found`))
}

// classifySource is for an error that may be about a Secret, a ConfigMap or a token.
func classifySource(s *facts.Signal, text string) {
	switch {
	case isOfGonePod(text):
		s.Cause = facts.PodGone
	case podUnknown.MatchString(between(text, "failed to fetch token: ", "\n")): // Unlike a failed operation, an Event names no plugin.
		s.Cause, s.Object = facts.NoRelationship, facts.Object{Resource: facts.ServiceAccounts}
	case strings.Contains(text, "no relationship found between"): // It also keeps the caches of the volume's other sources from syncing.
		classifyLoosely(s, text, false)
	case substr.ContainsAny(text, "failed to sync secret cache", "failed to sync configmap cache", "couldn't propagate object cache"):
		s.Cause = facts.CacheNotSynced
	case strings.Contains(text, `" not registered`):
		s.Cause = facts.SourceNotWatched
	case substr.ContainsAny(text, " not found", "non-existent") && missingObject.MatchString(text):
		classifyMissing(s, text)
	default:
		classifyLoosely(s, text, false)
	}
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

var (
	unmountedList = regexp.MustCompile(`(?:unmounted|unattached/unmounted) volumes=\[([^\]]*)`)
	driverSocket  = regexp.MustCompile(`/(?:csi-plugins|plugins)/([^/\s"]+)/[\w./-]*\.sock|/plugins_registry/([^/\s"]*csi[^/\s"]*?)(?:-reg)?\.sock`)
	looseOrphan   = regexp.MustCompile(`[Oo]rphaned pod "?([\w-]+)"? found, but .*`)
)

// notARegistrar is the answer of a driver's own socket, which the kubelet tries if it lies beside the registrar's. The driver registers all the same.
const notARegistrar = "unknown service pluginregistration.Registration"

// looseVolume reads what is said of volumes outside an operation.
func looseVolume(_ record, text string) (Reading, bool) {
	s := facts.Signal{Kind: facts.MountFailed, Error: text}
	switch {
	case strings.Contains(text, "unmounted volumes=[") && (substr.ContainsAny(text, "timeout expired", "timed out waiting", "deadline exceeded") || !strings.Contains(between(text, "unmounted volumes=[", "\n"), "]: ")):
		s.Kind = facts.VolumeWaitTimedOut
		if s.Unmounted = strings.Fields(unmountedList.FindStringSubmatch(text)[1]); len(s.Unmounted) == 0 {
			return Reading{}, true
		}
	case strings.Contains(text, "timeout expired waiting for volumes"):
		s.Kind = facts.VolumeWaitTimedOut
	case isStale(text) && substr.ContainsAny(text, "/pods/", "/plugins/", "olume", "OCI runtime", "failed to generate spec"):
		s.Cause = facts.StaleMount
	case isBadMetadata(text):
		s.Kind, s.Cause = facts.UnmountFailed, facts.MetadataUnreadable
	case strings.Contains(text, "mounted volumes=[") && !strings.Contains(text, "unmounted volumes=[") && substr.ContainsAny(text, "timed out waiting", "deadline exceeded"):
		s.Kind = facts.UnmountFailed
	case strings.Contains(text, "rphaned pod ") && looseOrphan.MatchString(text):
		m := looseOrphan.FindStringSubmatch(text)
		s.Kind, s.Pod.UID, s.Error = facts.OrphanedPod, m[1], m[0]
	case strings.Contains(text, "ailed to remove orphaned pod"):
		s.Kind, s.Pod.UID = facts.OrphanedPod, between(text, `orphaned pod "`, `"`)
	case strings.Contains(text, "Failed cleaning ") && strings.Contains(text, "/volumes/"):
		s.Kind = facts.OrphanedPod
	case strings.Contains(text, notARegistrar):
		return Reading{}, true
	case strings.Contains(text, "Setting volume ownership for "):
		s.Kind = facts.OwnershipSlow
	case strings.Contains(text, "not found in the list of registered CSI drivers"):
		s.Cause, s.Driver = facts.DriverNotRegistered, between(text, "driver name ", " ")
	case substr.ContainsAny(text, "failed to connect", "failed to dial", "hile dialing") && driverSocket.MatchString(text):
		s.Cause, s.Driver = facts.DriverSocketDead, cmp.Or(driverSocket.FindStringSubmatch(text)[1:]...)
	case substr.ContainsAny(text, "plugin registration failed", "RegisterPlugin error") && substr.ContainsAny(text, "csi", "CSI"):
		s.Cause = facts.DriverNotRegistered
	case substr.ContainsAny(text, "volume node affinity conflict", "PersistentVolume's node affinity", "no available volume zone", "NoVolumeZoneConflict"):
		s.Cause = facts.WrongNode
	case substr.ContainsAny(text, "unbound immediate PersistentVolumeClaims", "unbound PersistentVolumeClaims", "PersistentVolumeClaim is not bound"),
		strings.Contains(text, `persistentvolumeclaim "`) && substr.ContainsAny(text, `" not found`, `" is being deleted`):
		s.Cause = facts.ClaimNotReady
	case substr.ContainsAny(text, "Couldn't get secret ", "Couldn't get configMap ", "Error preparing data for projected volume"),
		strings.Contains(text, "CreateContainerConfigError") && strings.Contains(text, "failed to sync "):
		classifySource(&s, text)
		return Reading{Signal: s}, s.Cause != facts.OtherCause
	case substr.ContainsAny(text, "ailed to prepare subPath for volumeMount", "ailed to create subPath directory"):
		s.Cause = facts.BadSpec
	case strings.Contains(text, "peration with the given Volume ID"):
		s.Cause = facts.CallStillRunning
	case substr.ContainsAny(text, "rbd: map failed", " is still being used", "' found errors on device", "Mount failed: ", "mount failed: exit status", "mount command failed, status: Failure",
		"attacher.MountDevice failed", "mounter.SetUpAt failed", "mounter.SetupAt failed") && !strings.Contains(text, "nmount failed"):
		if s.Error = decodeByteLists(text); strings.Contains(text, "rpc error: ") {
			s.Cause = classifyCSI(text)
		}
	case strings.Contains(text, "rbd") && substr.ContainsAny(text, "failed to acquire lock", "failed to acquire exclusive lock"):
	case substr.ContainsAny(text, "rbd: failed to unmap", "rbd: unmap failed", "nmount failed: exit status", "is still mounted by other references",
		"Unmounter.TearDownAt failed", "attacher.UnmountDevice failed"):
		s.Kind, s.Error = facts.UnmountFailed, decodeByteLists(text)
	default:
		return looseStep(text)
	}
	return Reading{Signal: s}, true
}

// failedStep is a step whose volume was cut or edited out, or one of the external-attacher's.
var failedStep = regexp.MustCompile(`\b((?:Mount|Map|Unmount|Unmap|Attach|Detach)Volume\.\w+) failed\b|\bfailed to (attach|detach): rpc error`)

func looseStep(text string) (Reading, bool) {
	if !substr.ContainsAny(text, "Volume.", "tach: rpc error") {
		return Reading{}, false
	}
	m := failedStep.FindStringSubmatch(text)
	if m == nil {
		return Reading{}, false
	}
	s := facts.Signal{Step: cmp.Or(m[1], map[string]string{"attach": "AttachVolume", "detach": "DetachVolume"}[m[2]]), Error: text}
	for _, start := range stepStarts {
		if s.Kind == 0 && strings.HasPrefix(s.Step, start.words) {
			s.Kind = start.kind
		}
	}
	classifySavedOperation(&s)
	return Reading{Signal: s}, true
}
