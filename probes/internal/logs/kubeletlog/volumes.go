package kubeletlog

import (
	"regexp"
	"strings"

	"github.com/nodesleuth/nodesleuth/probes/facts"
	"github.com/nodesleuth/nodesleuth/probes/internal/logs/logfmt"
)

// printfPod is NAME_NAMESPACE(UID), which is how a pod is written up to 1.20.
const printfPod = `([^"_]+)_([^"(]+)\(([^")]*)\)`

var (
	printfLookup = regexp.MustCompile(`^Error processing volume "([^"]*)" for pod "` + printfPod + `": `)
	printfAdd    = regexp.MustCompile(`(?s)^Failed to add volume (\S+) \(specName: [^)]*\) for pod "` + printfPod + `" to desiredStateOfWorld: (.*)`)
	claimPrefix  = regexp.MustCompile(`^error processing PVC \S+: `)
	fetchPrefix  = regexp.MustCompile(`^failed to fetch (?:PVC|PV \S+) from API server(?:: |\. err=)`)
	notFound     = regexp.MustCompile(`^\w+ "[^"]*" not found$`)
)

func volumeLookup(rec record) (facts.Signal, bool) {
	if rec.msg != "Error processing volume" && rec.msg != "Failed to add volume to desiredStateOfWorld" {
		m := matchStart(printfLookup, rec.msg)
		if m == nil {
			m = printfAdd.FindStringSubmatch(rec.msg)
		}
		if m == nil {
			return facts.Signal{}, false
		}
		rec.volume, rec.pod, rec.err = m[1], facts.PodRef{Name: m[2], Namespace: m[3], UID: m[4]}, m[5]
	}
	signal := facts.Signal{Kind: facts.VolumeLookupFailed, Pod: rec.pod, Volume: rec.volume, Error: rec.err}

	// Unless a request failed, the populator's error is about the pod's spec or the claim's state.
	inner := rec.err[len(claimPrefix.FindString(rec.err)):]
	apiError := inner[len(fetchPrefix.FindString(inner)):]
	if apiError == inner || notFound.MatchString(apiError) {
		if signal.Cause, signal.Claim = facts.ClaimNotReady, claimFault(apiError); inner == rec.err {
			signal.Cause, signal.Claim = facts.BadSpec, 0
		}
		return signal, true
	}
	signal.Error = apiError
	classifyAPIError(&signal, apiError)
	return signal, true
}

func claimFault(text string) facts.ClaimFault {
	switch {
	case strings.HasPrefix(text, "persistentvolumeclaims "):
		return facts.ClaimMissing
	case strings.HasPrefix(text, "PVC is being deleted"):
		return facts.ClaimDeleting
	case strings.HasPrefix(text, "PVC "):
		return facts.ClaimUnbound
	default:
		return 0
	}
}

var (
	printfSync = regexp.MustCompile(`(?s)^Error syncing pod \S+ \("` + printfPod + `"\), skipping: (.*)`)
	waitError  = regexp.MustCompile(
		`^unmounted volumes=\[([^\]]*)\], unattached volumes=\[[^\]]*\](?:, failed to process volumes=\[[^\]]*\])?: (?:timed out waiting for the condition|context deadline exceeded)$`)
)

// volumeWait reads "Error syncing pod", the one line that every version logs for a timeout.
func volumeWait(rec record) (facts.Signal, bool) {
	if rec.msg != "Error syncing pod, skipping" {
		m := printfSync.FindStringSubmatch(rec.msg)
		if m == nil {
			return facts.Signal{}, false
		}
		rec.pod, rec.err = facts.PodRef{Name: m[1], Namespace: m[2], UID: m[3]}, m[4]
	}
	m := waitError.FindStringSubmatch(rec.err)
	if m == nil {
		return facts.Signal{}, false
	}
	return facts.Signal{Kind: facts.VolumeWaitTimedOut, Pod: rec.pod, Unmounted: strings.Fields(m[1]), Error: rec.err}, true
}

var (
	operationPrefix = regexp.MustCompile(`^Operation for ".*?" failed\. No retries permitted until [^(]*\(durationBeforeRetry [^)]*\)\. Error: `)
	operationDetail = regexp.MustCompile(
		`^([^"]+) for volume "([^"]*)" \(UniqueName: "([^"]*)"\) (?:pod "[^"]*" \(UID: "([^"]*)"\)|on node "[^"]*") ?(: )?`)
)

func volumeOperation(rec record) (facts.Signal, bool) {
	prefix := operationPrefix.FindString(rec.msg)
	if prefix == "" {
		return facts.Signal{}, false
	}
	detail := rec.msg[len(prefix):]
	if unquoted, _, ok := logfmt.CutQuoted(detail); ok { // Up to 1.21.
		detail = unquoted
	}
	m := matchStart(operationDetail, detail)
	if m == nil {
		return facts.Signal{}, false
	}
	signal := facts.Signal{
		Step:   strings.TrimSuffix(m[1], " failed"),
		Volume: m[2],
		Driver: driverOf(m[3]),
		Pod:    facts.PodRef{UID: m[4]},
		Error:  m[6],
	}
	if signal.Kind = kindOfStep(signal.Step); signal.Kind == 0 {
		return facts.Signal{}, false
	}
	if m[5] == "" || signal.Error == "" {
		signal.Error = m[1]
	}
	classifyOperation(&signal)
	return signal, true
}

// kindOfStep is zero for a step that is not known.
func kindOfStep(step string) facts.SignalKind {
	switch {
	case strings.HasPrefix(step, "NodeExpandVolume."), strings.HasPrefix(step, "VolumeFSResize."):
		return facts.ExpandFailed
	case strings.HasPrefix(step, "MountVolume."), strings.HasPrefix(step, "MapVolume."):
		return facts.MountFailed
	case strings.HasPrefix(step, "Volume "), strings.HasPrefix(step, "VerifyControllerAttachedVolume"):
		return facts.AttachPending
	case strings.HasPrefix(step, "Unmount"), strings.HasPrefix(step, "Unmap"), strings.HasPrefix(step, "GetDeviceMountRefs"), strings.HasPrefix(step, "error cleaning subPath"):
		return facts.UnmountFailed
	default:
		return 0
	}
}

// driverOf reads "kubernetes.io/csi/DRIVER^HANDLE" or "VENDOR/PLUGIN/NAME".
func driverOf(uniqueName string) string {
	if rest, ok := strings.CutPrefix(uniqueName, "kubernetes.io/csi/"); ok {
		if driver, _, ok := strings.Cut(rest, "^"); ok {
			return driver
		}
	}
	parts := strings.SplitN(uniqueName, "/", 3)
	return strings.Join(parts[:min(2, len(parts))], "/")
}

var orphanError = regexp.MustCompile(`^[Oo]rphaned pod "([^"]+)" found, but `)

func orphanedPod(rec record) (facts.Signal, bool) {
	text := rec.msg
	if strings.HasPrefix(text, "There were many similar errors") {
		text = rec.err
	}
	m := orphanError.FindStringSubmatch(text)
	if m == nil {
		return facts.Signal{}, false
	}
	text, _, _ = strings.Cut(text, " : There were a total of ")
	signal := facts.Signal{Kind: facts.OrphanedPod, Pod: facts.PodRef{UID: m[1]}, Error: text}
	if isAwaitingUnmount(text) {
		signal.Cause = facts.StillMounted
	}
	return signal, true
}

var ownershipWarning = regexp.MustCompile(`^Setting volume ownership for \S*/pods/([^/]+)/volumes/[^/]+/([^/ ]+)\S* and fsGroup set\.`)

func ownership(rec record) (facts.Signal, bool) {
	m := ownershipWarning.FindStringSubmatch(rec.msg)
	if m == nil {
		return facts.Signal{}, false
	}
	return facts.Signal{Kind: facts.OwnershipSlow, Pod: facts.PodRef{UID: m[1]}, Volume: m[2], Error: m[0]}, true
}
