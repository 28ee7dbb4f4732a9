package diagnose

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/nodesleuth/nodesleuth/probes/facts"
)

// A clue is a run of errors, with the reason that it points to.
type clue struct {
	facts.Run
	reason Reason
	// shared is what the clues of one finding have in common.
	shared string
	owner  Owner
	// says is the finding's first sentence, and aside and next are optional.
	says, aside, next string
	// thing is the volume, device or address that it is about, and noun which of those.
	noun, thing string
	pod         string

	proven bool
	// root is the clue that explains this one, and has it among its symptoms.
	root     *clue
	symptoms []*clue
}

// savedWords tell of a reason where only its lines are known.
var savedWords = map[Reason]string{
	APIServerDNSFailure:         "the kubelet cannot resolve its apiserver's name",
	APIServerNoRoute:            "the kubelet finds no route to its apiserver",
	APIServerConnectTimeout:     "the kubelet's connects to its apiserver get no answer",
	APIServerConnectionRefused:  "the kubelet's connects to its apiserver are refused",
	APIServerCertificateInvalid: "the kubelet rejects its apiserver's certificate",
	APIServerConnectionLost:     "the kubelet loses its connections to its apiserver",
	APIServerThrottling:         "the kubelet's requests are answered with 429 Too Many Requests",
	APIServerSlow:               "the kubelet's requests to its apiserver time out, or meet server errors",
	KubeletUnauthorized:         "the kubelet has no credentials that the apiserver accepts",
	KubeletForbidden:            "the apiserver forbids the kubelet's requests",
	NodeAuthorizerLag:           "an apiserver does not know that pods are on this node, and refuses the kubelet what they need: its Node authorizer is behind",
	ContainerRuntimeUnavailable: "the kubelet cannot call the container runtime, so no pod can start, stop or restart",
	CgroupDriverMismatch:        "the kubelet and the container runtime use different cgroup drivers",
	PLEGUnhealthy:               "the kubelet cannot list the node's containers (PLEG), so no pod can start, stop or restart",
	PodSandboxChurn:             "pods lose their sandboxes again and again, which neither a crash nor a failed probe does",
	NetworkPluginNotReady:       "the container runtime has no working network plugin (CNI), so only pods on the host's network can start",
	RBDClientBlocklisted:        "Ceph has blocklisted the kernel's client, and fails all of its I/O",
	CephUnreachable:             "the kernel cannot reach Ceph",
	RBDIOStalled:                "I/O to Ceph does not finish: a task has waited for minutes",
	RBDImageInUse:               "another client, probably on the last node to use it, still has the rbd image open",
	FilesystemCorrupt:           "a filesystem is damaged, and needs repair",
	FilesystemReadOnly:          "the kernel has made a filesystem read-only after an error",
	MountStale:                  "a mount is stale: it is still there, but calls on it fail",
	MountHung:                   "calls on a mount get no answer",
	VolumeIOError:               "reads or writes fail",
	VolumeClaimNotReady:         "a pod's claim is missing, unbound or being deleted",
	VolumeNodeAffinityConflict:  "a volume's node affinity, most often its zone, rules out the nodes that its pod can have",
	VolumeDetachStuck:           "a volume's detach does not finish",
	VolumeAttachedElsewhere:     "a pod's volume is still attached to another node",
	VolumeNotAttached:           "a pod's volume does not get attached to its node",
	CSIOperationStuck:           "a call to a CSI driver does not return",
	VolumeMetadataCorrupt:       "the kubelet cannot unmount a CSI volume, because its vol_data.json is missing or not valid",
	VolumeSourceMissing:         "a pod's volume names a Secret, a ConfigMap or a key that does not exist",
	VolumeSourceSyncTimeout:     "the kubelet cannot get a pod's Secret or ConfigMap from the apiserver in time",
	VolumeOwnershipSlow:         "the kubelet is giving each file of a volume to the pod's fsGroup, which takes long if there are many",
	VolumeUnmountStuck:          "the kubelet fails to unmount or unmap a volume, so its pod stays Terminating or the volume cannot move",
	OrphanedPodVolume:           "the kubelet cannot remove the directory of a pod that is gone; no pod waits for it",
	VolumeMountFailed:           "the kubelet fails to set up a pod's volume",
	VolumeMountTimeout:          "the kubelet has timed out waiting for a pod's volumes, and these lines give no cause",
}

// reasonsOfKinds are for the errors whose cause points to none.
var reasonsOfKinds = map[facts.SignalKind]Reason{
	facts.RuntimeRefused: ContainerRuntimeUnavailable, facts.RuntimeDown: ContainerRuntimeUnavailable,
	facts.PLEGStalled: PLEGUnhealthy, facts.RelistFailed: PLEGUnhealthy, facts.NetworkNotReady: NetworkPluginNotReady,
	facts.SandboxLost: PodSandboxChurn, facts.CgroupDriverRefused: CgroupDriverMismatch,
	facts.AttachPending: VolumeNotAttached, facts.AttachError: VolumeNotAttached, facts.DetachError: VolumeDetachStuck,
	facts.MountFailed: VolumeMountFailed, facts.VolumeLookupFailed: VolumeMountFailed, facts.VolumeWaitTimedOut: VolumeMountTimeout,
	facts.UnmountFailed: VolumeUnmountStuck, facts.OrphanedPod: OrphanedPodVolume, facts.OwnershipSlow: VolumeOwnershipSlow,
}

var reasonsOfKernel = map[facts.KernelKind]Reason{
	facts.ForcedReadOnly: FilesystemReadOnly, facts.FilesystemShutDown: FilesystemCorrupt, facts.FilesystemDamaged: FilesystemCorrupt,
	facts.IOFailed: VolumeIOError, facts.ServerSilent: MountHung, facts.TaskHung: MountHung, facts.TaskBlocked: MountHung, facts.HandleStale: MountStale,
	facts.CephBlocklisted: RBDClientBlocklisted, facts.ImageLocked: RBDImageInUse,
	facts.MonitorLost: CephUnreachable, facts.MonitorUnreachable: CephUnreachable, facts.OSDUnreachable: CephUnreachable,
}

// kernelsRefusals gives the subject of each one's mapCause.
var kernelsRefusals = map[facts.KernelKind]string{
	facts.CephLacksFeature: "features", facts.CephRejectsKey: "credentials", facts.ImageMissing: "missing", facts.CephMapUnreadable: "other",
}

func cluesIn(log facts.SavedLog) []*clue {
	podNames := podNamesIn(log)
	var clues []*clue
	for _, run := range log.Runs {
		c := &clue{Run: run, pod: podNames(run.Signal.Pod)}
		if run.Kernel.Kind != 0 {
			c.readKernel()
		} else {
			c.readKubelet()
		}
		if c.says = cmp.Or(c.says, savedWords[c.reason]); c.reason != "" {
			clues = append(clues, c)
		}
	}
	return clues
}

// podNamesIn completes a reference from the other lines: an operation gives no namespace, and an unmount only the UID.
func podNamesIn(log facts.SavedLog) func(facts.PodRef) string {
	nameOfUID, namespaces := map[string]facts.PodRef{}, map[string]string{}
	for _, run := range log.Runs {
		pod := run.Signal.Pod
		if pod.UID != "" && pod.Name != "" && nameOfUID[pod.UID].Namespace == "" {
			nameOfUID[pod.UID] = pod
		}
		if other, seen := namespaces[pod.Name]; pod.Namespace != "" && !seen {
			namespaces[pod.Name] = pod.Namespace
		} else if pod.Namespace != "" && other != pod.Namespace {
			namespaces[pod.Name] = "" // It could be either.
		}
	}
	return func(pod facts.PodRef) string {
		if pod.Namespace == "" {
			pod = cmp.Or(nameOfUID[pod.UID], pod)
		}
		if pod.Namespace = cmp.Or(pod.Namespace, namespaces[pod.Name]); pod.Name == "" || pod.Namespace == "" {
			return cmp.Or(pod.Name, pod.UID)
		}
		return pod.String()
	}
}

func (c *clue) readKubelet() {
	s := c.Signal
	c.reason, c.noun, c.thing = cmp.Or(reasonOf(s.Cause), reasonsOfKinds[s.Kind]), "volume", s.Volume
	if len(s.Unmounted) == 1 { // The evidence has a longer list.
		c.thing = s.Unmounted[0]
	}
	if s.Kind == facts.MountFailed && (c.reason == VolumeMountFailed || c.reason == CSIOperationStuck) {
		if cause := causeOfMapFailure(facts.Series{Signal: s}); cause == mapInUse || strings.HasSuffix(s.Error, " is locked by other nodes") {
			c.reason = RBDImageInUse
		} else if slices.Contains(mapRefusals, cause) {
			c.refuseMap(cause)
		} else if needsRepair.MatchString(s.Error) {
			c.reason = FilesystemCorrupt
		}
	}
	switch {
	case s.Cause == facts.NoRelationship:
		c.thing, c.aside = "", "Storage is not at fault."
		// A pod that is gone is refused like one that the apiserver has not heard of.
		if s.Object.Resource == "pods" || s.Object.Resource == "nodes" {
			c.reason = ""
		}
	case s.Cause.FailsAnyRequest():
		_, address, _ := strings.Cut(s.Error, "://")
		c.noun, c.thing = "server", address[:max(0, strings.IndexByte(address, '/'))]
		if s.User != "" {
			c.noun, c.thing = "user", s.User
		}
	case c.reason == CSIDriverUnavailable:
		c.shared, c.says = s.Driver, strings.TrimSpace("CSI driver "+s.Driver)+" "+driverState(s.Cause)
	case c.reason == CSIOperationStuck:
		c.shared, c.aside = s.Driver, `Any "already exists" errors are only its retries.`
		if s.Driver != "" {
			c.says = fmt.Sprintf("a call to CSI driver %s does not return", s.Driver)
		}
	case c.reason == VolumeSourceMissing:
		c.shared, c.says = string(s.Object.Resource)+"/"+s.Object.Name+"/"+s.Key, "a pod's volume names "+missingSource(s, nil)
	case c.reason == VolumeMountFailed:
		if c.shared = s.Driver; s.Cause == facts.BadSpec {
			c.shared, c.owner = "spec", OwnerWorkload
		}
	case c.reason == VolumeUnmountStuck:
		c.next = "run nodesleuth check on the node, which names what holds the volume."
	case c.reason == PodSandboxChurn:
		c.next = "run nodesleuth check on the node: a log does not show the commonest cause, a cgroup driver mismatch."
	case s.Cause == facts.NotMarkedInUse:
		c.shared, c.aside = "not in use", "The kubelet has not written it to the Node's volumesInUse, so look for failed updates of the Node's status."
	case s.Socket != "":
		c.noun, c.thing = "socket", s.Socket
	}
}

func (c *clue) refuseMap(cause *mapCause) {
	c.reason, c.shared, c.owner, c.next = RBDMapFailed, cause.subject, cause.owner, cause.next
	c.says = "an rbd image cannot be mapped because " + cause.because
}

func (c *clue) readKernel() {
	k := c.Kernel
	c.reason, c.noun, c.thing = reasonsOfKernel[k.Kind], "device", k.Subject
	switch k.Kind {
	case facts.FilesystemShutDown:
		c.says = "the kernel has shut a filesystem down: all reads and writes fail"
	case facts.ServerSilent, facts.HandleStale, facts.MonitorLost, facts.MonitorUnreachable, facts.OSDUnreachable:
		c.noun = "server"
	case facts.TaskHung:
		if isRBDDriver(k.Subject) || k.Subject == "libceph" {
			c.reason = RBDIOStalled
		}
		if !strings.Contains(c.Signal.Error, "/"+k.Subject) { // Only a device's own threads have its name.
			c.noun = "driver"
		}
	case facts.TaskBlocked:
		c.shared, c.says = "blocked", "a task has been blocked for minutes, as on storage that does not answer; these lines do not show on what"
	}
	if i := slices.IndexFunc(mapRefusals, func(cause *mapCause) bool { return cause.subject == kernelsRefusals[k.Kind] }); i >= 0 {
		c.refuseMap(mapRefusals[i])
		if c.noun = "image"; k.Subject == "" { // The line is libceph's, which serves both.
			c.says = "the kernel cannot map an rbd image, or mount CephFS, because " + mapRefusals[i].because
		}
	}
}
