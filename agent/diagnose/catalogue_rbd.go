package diagnose

import "time"

// The reasons about Ceph rbd.
const (
	RBDIOStalled Reason = "RBDIOStalled"
)

var rbdEntries = []Entry{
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
}
