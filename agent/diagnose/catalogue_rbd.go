package diagnose

import (
	"time"

	"github.com/nodesleuth/nodesleuth/probes/facts"
)

// The reasons about Ceph rbd.
const (
	RBDClientBlocklisted Reason = "RBDClientBlocklisted"
	CephUnreachable      Reason = "CephUnreachable"
	RBDIOStalled         Reason = "RBDIOStalled"
	RBDMappedTwice       Reason = "RBDMappedTwice"
	RBDImageInUse        Reason = "RBDImageInUse"
	RBDMapFailed         Reason = "RBDMapFailed"
	RBDDeviceLeaked      Reason = "RBDDeviceLeaked"
)

var rbdEntries = []Entry{
	{
		Reason:    RBDClientBlocklisted,
		Condition: RBDProblem,
		Owner:     OwnerStorage,
		Meaning: "Ceph has fenced the kernel client behind a pod's volume, and fails all of its I/O. " +
			"Devices with the same options share a client, so they fail together, and so do new maps.",
		ClearedBy: "The device is unmapped, or I/O to it succeeds again.",
		SafeSteps: []string{
			"Run `ceph osd blocklist ls` (`blacklist` before Ceph 16), and find out why: another node took the image's lock, or someone fenced this one.",
			"Stop every pod that uses the client's devices. Once the last is unmapped, the next map gets a new client.",
		},
		FurtherSteps: []string{"If the entry is for the node's whole address, remove it only after that."},
		RiskySteps: []string{
			"`ceph osd blocklist rm` while the images are mapped lets stale writes through, which corrupts an image that another node has used since.",
		},
		needs: []need{needRBD, needKernelForRBD, needPods, needMounts},
		rule:  rbdClientBlocklisted,
	},
	{
		Reason:         CephUnreachable,
		Condition:      RBDProblem,
		Owner:          OwnerNetwork,
		EventAfter:     monitorHunt,
		ConditionAfter: conditionDelay,
		AfterBoot:      bootDelay,
		Meaning:        "The kernel cannot reach Ceph's monitors, and I/O hangs or a map times out. A lost monitor that harms nothing is not reported.",
		ClearedBy:      "The kernel establishes a session with a monitor, or nothing waits for Ceph any more.",
		SafeSteps: []string{
			"Run `ceph -s` from another machine. If that hangs too, the monitors are down or have no quorum.",
			"Otherwise check this node's route and firewall to the monitors. The kernel uses port 6789, or 3300 with `ms_mode`.",
		},
		FurtherSteps: []string{
			"If the monitors have moved, update ceph-csi's ConfigMap, or give them their old addresses back. A PersistentVolume's own list of monitors cannot be edited.",
		},
		RiskySteps: []string{
			"`rbd unmap -o force` or a reboot loses the writes that are in flight or cached.",
			"To give a PersistentVolume new monitors, it must be deleted and made again. That destroys the image, unless its reclaim policy is first set to Retain.",
		},
		needs: []need{needRBD, needKernelForRBD},
		rule:  cephUnreachable,
	},
	{
		Reason:         RBDIOStalled,
		Condition:      RBDProblem,
		Owner:          OwnerStorage,
		EventAfter:     15 * time.Second,
		ConditionAfter: conditionDelay,
		AfterBoot:      bootDelay,
		HiddenBy:       []Reason{CephUnreachable},
		Meaning:        "A mapped Ceph rbd device has requests in flight, and completes none. A device that is slow but makes progress is healthy.",
		ClearedBy:      "A request completes, or the device is unmapped.",
		SafeSteps: []string{
			"Run `ceph health detail`, and look for OSDs that are down or have slow ops, inactive placement groups and full pools.",
			"If Ceph is healthy, check this node's network to the OSDs.",
			"Leave the pods alone: I/O resumes by itself when Ceph answers.",
		},
		FurtherSteps: []string{"As root, `cat /sys/kernel/debug/ceph/*/osdc` shows which OSD each request waits for."},
		RiskySteps: []string{
			"`rbd unmap -o force` or a reboot loses the writes that are in flight or cached.",
			"Force-deleting the pod can give the image a second writer on another node, which corrupts it.",
		},
		needs: []need{needRBD},
		rule:  rbdIOStalled,
	},
	{
		Reason:         RBDMappedTwice,
		Condition:      RBDProblem,
		Owner:          OwnerNode,
		EventAfter:     15 * time.Second,
		ConditionAfter: conditionDelay,
		AfterBoot:      bootDelay,
		Meaning: "An image that a pod writes to has two writable devices on this node. Each has its own cache, so writes through both corrupt it. " +
			"Snapshots and read-only maps do not count.",
		ClearedBy: "One writable device is left, or no pod writes to the image.",
		SafeSteps: []string{
			"Run `lsblk` and `findmnt` on the node, and `rbd unmap` the device that nothing uses.",
			"If both are in use, stop the pods, snapshot the image, and check its filesystem.",
		},
		RiskySteps: []string{"`rbd unmap -o force` on a device that is in use loses its cached writes."},
		needs:      []need{needRBD, needPods, needMounts},
		rule:       rbdMappedTwice,
	},
	{
		Reason:         RBDImageInUse,
		Condition:      RBDProblem,
		Owner:          OwnerStorage,
		ConditionAfter: conditionDelay,
		AfterBoot:      bootDelay,
		Meaning:        "The driver will not map a pod's image, because another client watches it. That is usually the node where the pod last ran.",
		ClearedBy:      "The volume is mounted, or the pod is gone.",
		SafeSteps: []string{
			"Run `rbd status POOL/IMAGE`, and find the node with the watcher's address.",
			"There, stop the pod that uses the image, or `rbd unmap` it if none does. The watch of a node that is off ends by itself in 30 s.",
		},
		RiskySteps: []string{"`ceph osd blocklist add` on a watcher that is alive loses its unwritten data, and fails every image that shares its client."},
		needs:      []need{needRBD, needPods, needLog, needMounts},
		rule:       rbdImageInUse,
	},
	{
		Reason:         RBDMapFailed,
		Condition:      RBDProblem,
		Owner:          OwnerStorage,
		EventAfter:     15 * time.Second,
		ConditionAfter: conditionDelay,
		AfterBoot:      bootDelay,
		HiddenBy:       []Reason{RBDClientBlocklisted, CephUnreachable},
		Meaning: "A pod waits because its image cannot be mapped. The message names the cause: no rbd module, a feature that the kernel lacks, " +
			"credentials, a missing image, a blocklisted node or a timeout.",
		ClearedBy: "The volume is mounted, or the pod is gone.",
		SafeSteps: []string{
			"Take the step that the message gives for its cause. The kubelet retries within 2 minutes.",
			"Run `journalctl -k | grep -E 'rbd|libceph'` on the node for the kernel's side.",
		},
		RiskySteps: []string{
			"`rbd feature disable` stops what depends on the feature, such as mirroring, and some cannot be enabled again.",
			"Deleting the claim may destroy the image.",
		},
		needs: []need{needRBD, needPods, needLog, needMounts},
		rule:  rbdMapFailed,
	},
	{
		Reason:         RBDDeviceLeaked,
		Condition:      RBDProblem,
		Owner:          OwnerNode,
		EventAfter:     20 * time.Second,
		ConditionAfter: conditionDelay,
		AfterBoot:      bootDelay,
		Meaning: "A volume's image is still mapped, though it is mounted nowhere on the host and no pod waits for it. " +
			"Its watch can keep the pod from starting on another node. The message names who holds it. An image that was mapped for something other than Kubernetes is left alone.",
		ClearedBy: "The device is unmapped, or used again.",
		SafeSteps: []string{
			"Run `rbd unmap /dev/rbdN` on the node. It refuses while the device is open.",
			"If it is busy, end the hold that the message names. If it names none, look for a device-mapper device with `lsblk`, and for a mount in another namespace with `grep -l rbdN /proc/*/mountinfo`.",
		},
		RiskySteps: []string{"`rbd unmap -o force` loses the cached writes of whatever still has the device open."},
		needs:      []need{needRBD, needPods, needMounts},
		rule:       rbdDeviceLeaked,
	},
}

// needKernelForRBD leaves a node without rbd healthy, whether or not its kernel's log can be read.
func needKernelForRBD(s *facts.Snapshot) facts.Health {
	if len(s.RBD.Devices) == 0 {
		return facts.Healthy()
	}
	return s.Kernel.Health
}
