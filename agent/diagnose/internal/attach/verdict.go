package attach

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/nodesleuth/nodesleuth/agent/diagnose/internal/rule"
	"github.com/nodesleuth/nodesleuth/probes/facts"
)

const (
	// clockSlack is how far a node's clock may be from the apiserver's.
	clockSlack = 30 * time.Second
	// answerLife is how long an answer stays valid while the plugin waits for slower nodes.
	answerLife = 2 * time.Minute
)

// DetachVerdict says whether a volume can safely be taken from one node.
type DetachVerdict struct {
	Verdict facts.HoldVerdict
	// Because has the sentences that support the verdict. Devices are the volume's devices on the node.
	Because, Devices []string
	// Alive says why the machine is known to run, though its node is down.
	Alive string
	// Warning says that Kubernetes will by itself take the volume from a node that has not released it.
	Warning string
	// Fencing has the steps in order, for a node that is down and whose machine is silent.
	Fencing []rule.Step
}

// JudgeDetach gives the verdict on a node whose agent was asked about the volume.
func JudgeDetach(c *facts.Cluster, volume *facts.ClusterVolume, node string) (out DetachVerdict) {
	m := machineOf(c, node)
	if out.Verdict, out.Because = verdictOn(c, volume, node); out.Verdict != facts.Released {
		out.Warning = forcedDetach(c, volume, m, out.Verdict)
	}
	if answerFault(c, volume, node) == "" {
		out.Devices = volume.Holds[node].Devices
	}
	if m.isSilent() {
		out.Fencing = fencing(c, volume, m)
	} else if m.State.IsDown() {
		out.Alive = m.runningBecause
	}
	return out
}

// verdictOn returns the verdict and its grounds. It is Released only if the agent and the API both say so, and both were read in full.
func verdictOn(c *facts.Cluster, volume *facts.ClusterVolume, node string) (facts.HoldVerdict, []string) {
	switch answer, fault, objections := volume.Holds[node], answerFault(c, volume, node), objectionsFromAPI(c, volume, node); {
	case fault != "":
		return facts.VerdictUnknown, append([]string{fault}, objections...)
	case answer.Verdict == facts.InUse:
		return facts.InUse, answer.Because
	case answer.Verdict != facts.Released:
		return facts.VerdictUnknown, slices.Concat(answer.Because, objections)
	case len(answer.Devices) == 0:
		return facts.VerdictUnknown, slices.Concat(answer.Because, []string{"That is not enough: the agent does not say which device the volume is."}, objections)
	case len(objections) > 0:
		return facts.VerdictUnknown, append([]string{"The agent finds no use of it, but that is not enough."}, objections...)
	default:
		return facts.Released, slices.Concat(answer.Because, []string{"In the API, neither a pod on the node nor its volumesInUse names the volume."})
	}
}

// answerFault says why the agent's answer cannot be used. It is empty for a fresh answer from that node about that volume.
func answerFault(c *facts.Cluster, volume *facts.ClusterVolume, node string) string {
	switch answer := volume.Holds[node]; {
	case !answer.Given:
		return "Its agent could not be asked: " + answer.Silence + "."
	case answer.Node != node:
		return fmt.Sprintf("The answer came from node %q.", answer.Node)
	case answer.Volume != volume.Name:
		return fmt.Sprintf("The answer is about volume %q.", answer.Volume)
	case answer.Time.Before(answer.Asked.Add(-clockSlack)) || answer.Time.After(answer.Answered.Add(clockSlack)):
		return fmt.Sprintf("The answer is dated %s, and was asked for at %s. Check the node's clock.", rule.Stamp(answer.Time), rule.Stamp(answer.Asked))
	case c.Time.Sub(answer.Answered) > answerLife:
		return "The answer grew old while the rest was read. Ask again."
	default:
		return ""
	}
}

// objectionsFromAPI has a sentence for each thing in the API that keeps the volume from being called released.
func objectionsFromAPI(c *facts.Cluster, volume *facts.ClusterVolume, node string) (objections []string) {
	if volume.Presence != facts.Present {
		objections = append(objections, "The PersistentVolume could not be read, so it is not known which storage to look for.")
	}
	switch state := c.Node(node).State; {
	case state == facts.NodeDeleted:
		objections = append(objections, "The Node is deleted, and the machine may still run.")
	case state == facts.NodeNotSeen:
		objections = append(objections, "The Node could not be read, so its volumesInUse is not known.")
	case slices.Contains(volume.InUseOn, node):
		objections = append(objections, "The Node's volumesInUse names the volume.")
	}
	if !c.AllPods {
		objections = append(objections, "The pods could not be read, so one on the node may name the volume.")
	}
	for _, pod := range c.PodsOn(node, volume) {
		objections = append(objections, fmt.Sprintf("Pod %s (%s) is on the node, and names the volume.", pod, pod.Status))
	}
	return objections
}

// forcedDetach warns if Kubernetes is going to take the volume from the node without waiting for its unmount.
func forcedDetach(c *facts.Cluster, volume *facts.ClusterVolume, m machine, verdict facts.HoldVerdict) (warning string) {
	attachment := volume.AttachmentTo(m.Name)
	kubeletLetGo := volume.Presence == facts.Present && (m.State == facts.NodeReady || m.State == facts.NodeNotReady) && !slices.Contains(volume.InUseOn, m.Name)
	wanted := slices.ContainsFunc(c.PodsOn(m.Name, volume), func(pod facts.ClusterPod) bool { return pod.KeepsAttached })
	// From 1.24.9, the forced detach leaves a Ready node alone.
	spared := m.State == facts.NodeReady && c.Version.AtLeast(24, 9)

	verb, object := "Stop", "what uses it on "+m.Name
	if m.isSilent() {
		verb, object = "Fence", m.Name
	}
	remedy := fmt.Sprintf("%s %s first.", verb, object)
	stopFirst := remedy
	if attacher, ok := attacherOf(c, volume); ok && JudgeAttacher(attacher).Health == AttacherWorking {
		remedy = fmt.Sprintf("The attacher is working and will carry that out, so %s %s now.", strings.ToLower(verb), object)
	} else if volume.Attacher != "" {
		remedy = fmt.Sprintf("Reviving the attacher lets that through, so %s %s first.", strings.ToLower(verb), object)
	}

	switch {
	case !slices.Contains(volume.Nodes(), m.Name):
		return ""
	case attachment != nil && attachment.State == facts.Detaching:
		if kubeletLetGo && m.State == facts.NodeReady && verdict != facts.InUse {
			return "" // An ordinary detach.
		}
		return fmt.Sprintf("Kubernetes has already asked to detach the volume from %s, which may still be writing. %s", m.Name, remedy)
	case m.OutOfService != "":
		if m.isTaintedByMistake() {
			remedy = "It is not known to be off, so take that taint off now."
		}
		return fmt.Sprintf("Node %s has the taint %s. Kubernetes asks for the detach as soon as the volume's pods there have gone, and waits for no unmount, though %[1]s may still be writing. %[3]s",
			m.Name, outOfServiceTaint, remedy)
	case spared || kubeletLetGo:
		return ""
	case wanted && m.State == facts.NodeNotReady:
		return fmt.Sprintf("Deleting the volume's pod on %[1]s by force starts Kubernetes' six-minute forced detach, though %[1]s may still be writing. %s", m.Name, stopFirst)
	// The pods of a deleted Node are removed in about a minute.
	case (wanted && m.State != facts.NodeDeleted) || (m.State == facts.NodeNotSeen && !c.AllPods):
		return ""
	}
	pending := "is pending"
	if !c.AllPods || volume.Presence != facts.Present || m.State == facts.NodeNotSeen {
		pending = "may be pending"
	}
	return fmt.Sprintf("A forced detach %s. Six minutes after the volume's last pod has left %[2]s, the controller%[3]s detaches it, though %[2]s may still be writing. %[4]s",
		pending, m.Name, unlessDisabled(c), remedy)
}

// unlessDisabled names the flag that Kubernetes 1.30 added.
func unlessDisabled(c *facts.Cluster) string {
	if c.Version.MayBeAtLeast(30) {
		return " (unless it has --disable-force-detach-on-timeout)"
	}
	return ""
}
