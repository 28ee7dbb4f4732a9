package diagnose

import "github.com/nodesleuth/nodesleuth/probes/facts"

// PodRuntimeProblem is the condition of a node that cannot start pods, or keep them running.
const PodRuntimeProblem Condition = "PodRuntimeProblem"

// The reasons about the container runtime and the pods' sandboxes.
const (
	ContainerRuntimeUnavailable Reason = "ContainerRuntimeUnavailable"
	CgroupDriverMismatch        Reason = "CgroupDriverMismatch"
	PLEGUnhealthy               Reason = "PLEGUnhealthy"
	PodSandboxChurn             Reason = "PodSandboxChurn"
	NetworkPluginNotReady       Reason = "NetworkPluginNotReady"
)

var runtimeEntries = []Entry{
	{
		Reason:         ContainerRuntimeUnavailable,
		Condition:      PodRuntimeProblem,
		Owner:          OwnerNode,
		EventAfter:     eventDelay,
		ConditionAfter: conditionDelay,
		AfterBoot:      bootDelay,
		Meaning: "The kubelet cannot call the container runtime, so no pod starts, stops or restarts. Nothing listens on the runtime's socket, " +
			"or the runtime does not answer and the Node is NotReady for that. Containers that already run usually go on.",
		ClearedBy: "The kubelet reaches the runtime again.",
		SafeSteps: []string{
			"Run `systemctl status containerd` (or `crio`) and read that unit's log. Look for a full disk, a bad configuration file or an OOM kill.",
			"Start the runtime if it is stopped.",
		},
		FurtherSteps: []string{"Restarting containerd or CRI-O leaves running containers alone."},
		RiskySteps: []string{
			"Restarting Docker without `live-restore` stops every container.",
			"Deleting the runtime's state directory loses track of containers that still run and still write to their volumes.",
			"Force-deleting the node's pods can start a second copy of a pod that is still running.",
		},
		needs: []need{needLog, needPods},
		rule:  containerRuntimeUnavailable,
	},
	{
		Reason:         CgroupDriverMismatch,
		Condition:      PodRuntimeProblem,
		Owner:          OwnerNode,
		ConditionAfter: conditionDelay,
		AfterBoot:      bootDelay,
		Meaning: "The kubelet and the runtime use different cgroup drivers, and pods suffer. Either containers are outside their pods' cgroups, " +
			"and pods lose their sandboxes or the controllers that the kubelet requires, which raises the condition at once; or the runtime refuses new sandboxes; " +
			"or the kubelet refuses to start. A mismatch that harms no pod is not reported.",
		ClearedBy: "A pod starts inside its own cgroup. Pods that merely stay up do not clear it, since the harm has lulls.",
		SafeSteps: []string{
			"Cordon and drain the node.",
			"Give both the same driver, which is `systemd` on a host with systemd: `cgroupDriver` for the kubelet, `SystemdCgroup = true` in containerd's runc options, " +
				"`cgroup_manager` for CRI-O, `native.cgroupdriver` for Docker. Restart the runtime, and then the kubelet.",
			"Delete the pods that are left, such as those of DaemonSets. They stay in the wrong cgroups until they start again.",
		},
		FurtherSteps: []string{
			"Mend the image or the playbook that made the node: others may follow at their next reboot.",
		},
		RiskySteps: []string{
			"Changing a driver on a node that is not drained restarts its pods, and can leave cgroups behind until a reboot.",
			"A reboot alone changes nothing, and neither does a rollback of the applications.",
		},
		needs: sandboxNeeds,
		rule:  cgroupDriverMismatch,
	},
	{
		Reason:         PLEGUnhealthy,
		Condition:      PodRuntimeProblem,
		Owner:          OwnerNode,
		ConditionAfter: conditionDelay,
		AfterBoot:      bootDelay,
		Meaning: "The runtime passes its status check, but the kubelet has not been able to list and inspect the containers for 3 minutes. " +
			"It has stopped syncing pods, and the Node is NotReady for that.",
		ClearedBy: "The kubelet syncs pods again.",
		SafeSteps: []string{
			"Run `time crictl pods` and `time crictl ps -a`, then `crictl inspect` on each container, to find the call that hangs.",
			"Look for processes in state D.",
		},
		FurtherSteps: []string{"Also look for a hung mount, a saturated disk, and thousands of dead containers."},
		RiskySteps: []string{
			"Restarting the kubelet only resets its timer. Restarting Docker without `live-restore` stops every container.",
			"Force-deleting the node's pods can start a second copy of a pod that is still running.",
		},
		needs: []need{needLog, needPods},
		rule:  plegUnhealthy,
	},
	{
		Reason:    PodSandboxChurn,
		Condition: PodRuntimeProblem,
		Owner:     OwnerNode,
		HiddenBy:  []Reason{CgroupDriverMismatch},
		Meaning: "Pods of at least three workloads have been stopped repeatedly in this boot, and have lost their sandboxes. " +
			"A crash or a failed probe leaves the sandbox alone, so it is the node. The containers often exit 0, and go into CrashLoopBackOff.",
		ClearedBy: "The containers have run for a minute, in sandboxes that have lasted 100 s and twice the time between the last losses. That can take one more backoff, of up to 5 minutes.",
		SafeSteps: []string{
			"Cordon the node, so that no more pods land on it.",
			"Look in the journal, at the time of a stop, for a restart of the runtime, an OOM kill, or a job that cleans up processes or containers.",
			"If a pod's cgroup has lost a controller, find what rewrites `cgroup.subtree_control`, such as a second kubelet or a tuning daemon.",
		},
		RiskySteps: []string{
			"Rolling the applications back, or loosening their probes, does not help.",
			"A reboot wipes the evidence, and the cause may come back with it.",
		},
		needs: sandboxNeeds,
		rule:  podSandboxChurn,
	},
	{
		Reason:         NetworkPluginNotReady,
		Condition:      PodRuntimeProblem,
		Owner:          OwnerNetwork,
		EventAfter:     eventDelay,
		ConditionAfter: conditionDelay,
		AfterBoot:      bootDelay,
		Meaning: "The runtime has no working CNI configuration, and the Node is NotReady for that. Only pods on the host's network can start. " +
			"In a node's first 5 minutes, it is reported only if a pod waits.",
		ClearedBy: "The runtime reports its network ready.",
		SafeSteps: []string{
			"Check that the network plugin's pod runs on this node, and read its log.",
			"On the node, look for a valid file in `/etc/cni/net.d`. Most plugins write it when their pod starts.",
		},
		RiskySteps: []string{
			"Copying another node's CNI configuration can hand out that node's pod addresses twice.",
			"A reboot stops the pods that still have a network, and they cannot start again.",
		},
		needs: []need{needLog, needPods},
		rule:  networkPluginNotReady,
	},
}

func needSandboxes(s *facts.Snapshot) facts.Health { return s.Runtime.Health }

// sandboxNeeds leave out the log, which only adds to what the node shows.
var sandboxNeeds = []need{needPods, needSandboxes}
