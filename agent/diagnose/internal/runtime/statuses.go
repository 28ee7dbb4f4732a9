package runtime

import (
	"slices"
	"time"

	"github.com/nodesleuth/nodesleuth/agent/diagnose/internal/rule"
	"github.com/nodesleuth/nodesleuth/probes/facts"
)

// bootStartWindow is how long after a node turns Ready its containers may start for the first time in that boot.
const bootStartWindow = time.Minute

// findChurnInCluster is for the nodes whose agent does not run, as churn can stop it too.
func findChurnInCluster(v *rule.View) (findings []rule.Finding) {
	for name, node := range v.Cluster.Nodes {
		if node.Statuses == nil {
			continue
		}
		if f, ok := churnIn(*node.Statuses, v.Now); ok {
			f.Subject, f.Node, f.Notes = name, name, []string{"This is from the pods' statuses. No agent on the node has reported it."}
			findings = append(findings, f)
		}
	}
	return findings
}

// churnIn applies the rule of PodSandboxChurn to the pods' statuses. It cannot see the cgroups, which may hold the cause.
func churnIn(s facts.Statuses, now time.Time) (rule.Finding, bool) {
	snapshot := &facts.Snapshot{
		Node: facts.Node{Booted: s.Ready}, Pods: facts.Pods{Items: s.Pods}, Log: facts.Log{Series: s.Losses},
		Runtime:  facts.Runtime{Sandboxes: map[string]facts.Sandboxes{}, AgentPod: s.AgentPod},
		Reported: facts.Reported{Cleared: map[string]time.Time{string(rule.PodRuntimeProblem): s.Cleared}},
	}
	for _, pod := range s.Pods {
		if pod.State != facts.PodLeaving && pod.State != facts.PodFinished {
			snapshot.Runtime.Sandboxes[pod.DirUID] = sandboxesOf(s, pod)
		}
	}
	// A status shows only one sandbox. So a run that the kubelet can have ended counts as proof of an earlier loss.
	victims := slices.DeleteFunc(victims(rule.NewView(snapshot, now)), func(l loss) bool { return l.history < lostAfterStops || !wasSignalled(l.stop, false) })
	for i := range victims {
		victims[i].history = lostAgain
	}
	finding, ok := churn(victims)
	finding.Next = "cordon the node, and look there for a mismatch of cgroup drivers, which shows as names with .slice: in /sys/fs/cgroup/system.slice."
	return finding, ok && !finding.Tentative
}

func sandboxesOf(s facts.Statuses, pod facts.Pod) facts.Sandboxes {
	node, started := facts.Sandboxes{Runs: map[string][]time.Time{}}, pod.SandboxReady
	for _, stop := range pod.Stops {
		switch {
		case stop.Started.After(s.Ready.Add(bootStartWindow)):
			node.Runs[stop.Container] = []time.Time{s.Ready, stop.Started}
		case stop.Earlier > 0 && pod.Admitted.After(s.Ready):
			node.Runs[stop.Container] = []time.Time{pod.Admitted, stop.Started}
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
