package attach

import (
	"fmt"
	"time"

	"github.com/nodesleuth/nodesleuth/agent/diagnose/internal/rule"
	"github.com/nodesleuth/nodesleuth/agent/internal/words"
	"github.com/nodesleuth/nodesleuth/probes/facts"
)

const (
	// outlivedKubelet is less than the time for which a kubelet is silent before its node becomes NotReady. So an agent's
	// heartbeat within this time before that moment came after the kubelet's last report.
	outlivedKubelet = 25 * time.Second
	// heartbeatDue is longer than the time between two heartbeats of a running agent.
	heartbeatDue = 6 * time.Minute

	outOfServiceTaint = "node.kubernetes.io/out-of-service"
)

// machine is what is known of the machine behind a node.
type machine struct {
	facts.ClusterNode
	// runningBecause is a clause that shows the machine to be running. It is empty if nothing does.
	runningBecause string
}

func machineOf(c *facts.Cluster, name string) machine {
	switch m := (machine{ClusterNode: c.Node(name)}); {
	case m.Answered:
		return machine{m.ClusterNode, "its agent answers"}
	case m.KubeletReports:
		return machine{m.ClusterNode, "its kubelet reports"}
	case m.Heartbeat.After(m.Since.Add(-outlivedKubelet)) && c.Time.Sub(m.Heartbeat) < heartbeatDue:
		return machine{m.ClusterNode, fmt.Sprintf("its agent reported %s ago, after its kubelet had gone silent", words.Age(m.Heartbeat, c.Time))}
	default:
		return m
	}
}

// isSilent reports whether the node is down and its machine is not known to run. Only fencing can then release a volume.
func (m machine) isSilent() bool { return m.State.IsDown() && m.runningBecause == "" }

// isTaintedByMistake reports whether Kubernetes may take volumes from the machine while it writes to them.
func (m machine) isTaintedByMistake() bool { return m.OutOfService != "" && !m.isSilent() }

// safeSteps returns the steps that force nothing. A Ready node with no taint needs none.
func (m machine) safeSteps(c *facts.Cluster) (steps []rule.Step) {
	switch {
	case m.isSilent():
		steps = append(steps, rule.Step{ID: "log-in", Text: fmt.Sprintf("Try to log in to %s. If you can, force nothing: once its kubelet is mended, it lets go by itself.", m.Name)})
	case m.State.IsDown():
		steps = append(steps, rule.Step{ID: "mend-kubelet", Text: fmt.Sprintf("Node %s still runs (%s), so force nothing. Log in, and start or mend its kubelet: "+
			"it then lets go of what its pods no longer need. If that fails, shut it down and ask again, up to %.0f minutes later.", m.Name, m.runningBecause, heartbeatDue.Minutes())})
	}
	if m.isTaintedByMistake() {
		steps = append(steps, m.untaint(c, "Take the out-of-service taint off "+m.Name+", which is not known to be off"))
	}
	return steps
}

func (m machine) untaint(c *facts.Cluster, text string) rule.Step {
	return rule.Step{ID: "untaint", Text: text, Command: rule.Kubectl(c, "taint", "node", m.Name, outOfServiceTaint+"-")}
}

// nameNode gives "node a", or "node a, which is NotReady".
func nameNode(node facts.ClusterNode) string {
	switch node.State {
	case facts.NodeNotReady:
		return "node " + node.Name + ", which is NotReady"
	case facts.NodeDeleted:
		return "node " + node.Name + ", whose Node has been deleted"
	default:
		return "node " + node.Name
	}
}
