package runtime

import (
	"slices"
	"time"

	"github.com/nodesleuth/nodesleuth/agent/diagnose/internal/rule"
	"github.com/nodesleuth/nodesleuth/probes/facts"
)

// bootWave is how long after a node turns Ready its containers may start for the first time in that boot.
const bootWave = time.Minute

// Statuses is what the API shows of a node's pods, to one who cannot ask its agent.
type Statuses struct {
	Pods []facts.Pod
	// AgentPod and Cleared are as in facts.Runtime.
	AgentPod string
	Cleared  time.Time
	// Ready is when the Node last became Ready. It stands in for the time of boot.
	Ready time.Time
}

// Churn applies the rule of PodSandboxChurn. It cannot see the cgroups, which may hold the cause.
func (s Statuses) Churn(now time.Time) (rule.Finding, bool) {
	snapshot := &facts.Snapshot{
		Node: facts.Node{Booted: s.Ready}, Pods: facts.Pods{Items: s.Pods},
		Runtime: facts.Runtime{Sandboxes: map[string]facts.Sandboxes{}, AgentPod: s.AgentPod, Reported: facts.Reported{Cleared: s.Cleared}},
	}
	for _, pod := range s.Pods {
		if pod.Stage != facts.PodLeaving && pod.Stage != facts.PodFinished {
			snapshot.Runtime.Sandboxes[pod.DirUID] = s.sandboxesOf(pod)
		}
	}
	// A status never shows two sandboxes. That the kubelet can have ended the run stands in for the second.
	victims := slices.DeleteFunc(victims(rule.NewView(snapshot, now)), func(l loss) bool { return l.proof < lostAfterStops || !wasSignalled(l.stop, false) })
	for i := range victims {
		victims[i].proof = lostAgain
	}
	finding, ok := churn(victims)
	finding.Reason, finding.Owner = "PodSandboxChurn", rule.OwnerNode
	finding.Next = "cordon the node, and look there for a mismatch of cgroup drivers, which shows as names with .slice: in /sys/fs/cgroup/system.slice."
	return finding, ok && !finding.Tentative
}

func (s Statuses) sandboxesOf(pod facts.Pod) facts.Sandboxes {
	node, started := facts.Sandboxes{Runs: map[string][]time.Time{}}, pod.SandboxReady
	for _, stop := range pod.Stops {
		if stop.Started.After(s.Ready.Add(bootWave)) {
			node.Runs[stop.Container] = []time.Time{s.Ready, stop.Started}
		}
		// The kubelet posts the condition only after it has started the containers.
		if started.After(stop.Resumed) && started.Sub(stop.Resumed) <= statusLag {
			started = stop.Resumed
		}
	}
	if node.Alive = !started.IsZero(); node.Alive {
		node.Started = []time.Time{started}
	}
	return node
}
