package diagnose

import "time"

// The condition types.
const (
	APIServerProblem    Condition = "APIServerProblem"
	KubeletAuthProblem  Condition = "KubeletAuthProblem"
	RBDProblem          Condition = "RBDProblem"
	VolumeHealthProblem Condition = "VolumeHealthProblem"
	VolumeMountProblem  Condition = "VolumeMountProblem"
)

// The reasons.
const (
	APIServerConnectTimeout Reason = "APIServerConnectTimeout"
	NodeAuthorizerLag       Reason = "NodeAuthorizerLag"
	RBDIOStalled            Reason = "RBDIOStalled"
	FilesystemReadOnly      Reason = "FilesystemReadOnly"
	VolumeMountFailed       Reason = "VolumeMountFailed"
	VolumeMountTimeout      Reason = "VolumeMountTimeout"
)

// Tools reboot nodes on conditions. These delays outlast a rollout of OSDs or
// of a CSI driver, and a node's start.
const (
	conditionDelay = 2 * time.Minute
	bootDelay      = 5 * time.Minute
)

// catalogue is ordered from root causes to symptoms.
var catalogue = []Entry{
	{
		Reason:    APIServerConnectTimeout,
		Condition: APIServerProblem,
		Owner:     OwnerNetwork,
		Meaning: "Packets from this node to the kubelet's apiserver address get no answer. " +
			"Traffic to it was retransmitted, or the kubelet logged a timeout, and then three fresh connects to each of its addresses timed out.",
		ClearedBy: "A fresh connect is answered.",
		SafeSteps: []string{
			"See whether other nodes have the same condition. If all do, look at the load balancer or floating IP; if only this one, at its route.",
			"On the node, run `ip route get ADDRESS` and `nc -vz -w5 ADDRESS PORT`, and check each firewall on that route.",
		},
		RiskySteps: []string{
			"Rebooting or draining the node stops pods that are still serving, and they cannot start here again until the path is back.",
			"Force-deleting its pods once it is NotReady can start a second copy of a pod that is still running and writing.",
		},
		needs: []need{needAPIPath, needTracerOrLog},
		rule:  apiServerConnectTimeout,
	},
	{
		Reason:         NodeAuthorizerLag,
		Condition:      KubeletAuthProblem,
		Owner:          OwnerControlPlane,
		ConditionAfter: time.Minute,
		HiddenBy:       []Reason{APIServerConnectTimeout},
		Meaning: "An apiserver has not yet learned that a pod is on this node, so it refuses the kubelet that pod's Secrets, ConfigMaps, claims or token " +
			"with `no relationship found`. The refusals span at least 15 s, and the pod is waiting. Storage is not at fault.",
		ClearedBy: "The pod gets the object, starts or is deleted.",
		SafeSteps: []string{
			"Check each apiserver's CPU, memory and etcd latency, and look for one that has just restarted.",
			"Take a lagging apiserver out of the load balancer, and slow down any mass creation or deletion of pods.",
			"On Kubernetes 1.17, upgrade the control plane: 1.18 fixed a slow authorizer graph.",
		},
		RiskySteps: []string{
			"Restarting the kubelet only draws another apiserver, which may lag too. Longer timeouts and higher QPS do not help.",
			"Restarting an apiserver makes it rebuild its graph from nothing, and moves its load to the others.",
			"Granting system:nodes wider RBAC hides the symptom, and lets any node read every Secret.",
		},
		needs: []need{needLog, needPods, needMounts},
		rule:  nodeAuthorizerLag,
	},
	{
		Reason:         RBDIOStalled,
		Condition:      RBDProblem,
		Owner:          OwnerStorage,
		EventAfter:     15 * time.Second,
		ConditionAfter: conditionDelay,
		AfterBoot:      bootDelay,
		Meaning:        "A mapped Ceph rbd device has requests in flight, and completes none. A device that is slow but makes progress is healthy.",
		ClearedBy:      "A request completes, or the device is unmapped.",
		SafeSteps: []string{
			"Run `ceph health detail`, and look for OSDs that are down or have slow ops, inactive placement groups and full pools.",
			"If Ceph is healthy, check this node's network to the OSDs. As root, `cat /sys/kernel/debug/ceph/*/osdc` shows which OSD each request waits for.",
			"Leave the pods alone: I/O resumes by itself when Ceph answers.",
		},
		RiskySteps: []string{
			"`rbd unmap -o force` or a reboot loses the writes that are in flight or cached.",
			"Force-deleting the pod can give the image a second writer on another node, which corrupts it.",
		},
		needs: []need{needRBD},
		rule:  rbdIOStalled,
	},
	{
		Reason:    FilesystemReadOnly,
		Condition: VolumeHealthProblem,
		Owner:     OwnerStorage,
		Meaning: "The kernel has stopped all writes to a pod's volume after an error. The mount table may still say `rw`. " +
			"A volume that is meant to be read-only is healthy.",
		ClearedBy: "No pod has the filesystem mounted, or it has been mounted afresh.",
		SafeSteps: []string{
			"Run `journalctl -k | grep DEVICE` on the node, and mend the disk or the storage path that the first error points to.",
			"Snapshot the volume. Then stop every pod that uses it, so that it is unmounted, and start them again. Restarting a container does not remount it.",
		},
		RiskySteps: []string{
			"`mount -o remount,rw` writes to a filesystem that is known to be damaged.",
			"`fsck -y` can discard data, and destroys a filesystem that is still mounted.",
		},
		needs: []need{needPods, needMounts},
		rule:  filesystemReadOnly,
	},
	{
		Reason:         VolumeMountFailed,
		Condition:      VolumeMountProblem,
		Owner:          OwnerStorage,
		EventAfter:     20 * time.Second,
		ConditionAfter: conditionDelay,
		AfterBoot:      bootDelay,
		HiddenBy:       []Reason{APIServerConnectTimeout, NodeAuthorizerLag, RBDIOStalled},
		Meaning: "A pod waits because the kubelet fails to mount a volume, with an error that no other reason explains. " +
			"An inline volume, or a claim that is missing or unbound, is the workload's: that gives an Event on the pod, and no condition.",
		ClearedBy: "The volume is mounted, or the pod is deleted.",
		SafeSteps: []string{
			"Read the quoted error. For a CSI volume, read the log of the driver's pod on this node.",
			"After mending the cause, wait: the kubelet retries within 2 minutes.",
		},
		RiskySteps: []string{
			"Deleting the claim can destroy the data, if its reclaim policy is Delete.",
			"Removing directories under the kubelet's root deletes the data of whatever is mounted there.",
		},
		needs: []need{needLog, needPods, needMounts},
		rule:  volumeMountFailed,
	},
	{
		Reason:         VolumeMountTimeout,
		Condition:      VolumeMountProblem,
		Owner:          OwnerStorage,
		EventAfter:     conditionDelay,
		ConditionAfter: conditionDelay,
		AfterBoot:      bootDelay,
		HiddenBy:       []Reason{APIServerConnectTimeout, NodeAuthorizerLag, RBDIOStalled, VolumeMountFailed},
		Meaning: "The kubelet has timed out waiting for a pod's volumes, and has logged no error that says why. " +
			"Most often the volume is not attached, or a mount call hangs. If only inline volumes are missing, there is just an Event on the pod.",
		ClearedBy: "The volumes are mounted, or the pod is deleted.",
		SafeSteps: []string{
			"Run `kubectl get volumeattachments`, and see whether the volume is attached to this node, or still to another.",
			"Check that the driver's controller pods, and its pod on this node, are running. On the node, look for a `mount` process in state D.",
		},
		RiskySteps: []string{
			"Deleting a VolumeAttachment, or its finalizer, can give the volume two writers.",
		},
		needs: []need{needLog, needPods, needMounts},
		rule:  volumeMountTimeout,
	},
}
