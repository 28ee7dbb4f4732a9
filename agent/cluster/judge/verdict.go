package judge

import (
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/nodesleuth/nodesleuth/agent/api"
	"github.com/nodesleuth/nodesleuth/agent/cluster"
)

const (
	// clockSlack is how far a node's clock may be from the apiserver's.
	clockSlack = 30 * time.Second
	// shelfLife is how long an answer counts as given just now, while slower nodes are waited for.
	shelfLife = 2 * time.Minute
)

// verdictOn says released only if the agent and the API both do, and all of both was seen.
func verdictOn(view cluster.Volume, node cluster.VolumeNode) (api.Verdict, []string) {
	if doubt := doubtAnswer(view, node); doubt != "" {
		return api.Unknown, append([]string{doubt}, doubtsFromAPI(view, node)...)
	}
	because := append([]string{}, node.Hold.Because...)
	if node.Hold.Verdict == api.InUse {
		return api.InUse, because
	}
	doubts := doubtsFromAPI(view, node)
	switch {
	case node.Hold.Verdict != api.Released:
		return api.Unknown, append(because, doubts...)
	case len(node.Hold.Devices) == 0:
		return api.Unknown, slices.Concat(because, []string{"That is not enough: the agent does not say which device the volume is."}, doubts)
	case len(doubts) > 0:
		return api.Unknown, append([]string{"The agent finds no use of it, but that is not enough."}, doubts...)
	default:
		return api.Released, append(because, "In the API, neither a pod on the node nor its volumesInUse names the volume.")
	}
}

// doubtAnswer is empty if the answer is from that very node, for that volume, just now.
func doubtAnswer(view cluster.Volume, node cluster.VolumeNode) string {
	switch hold := node.Hold; {
	case hold == nil:
		return "Its agent could not be asked: " + node.Silence + "."
	case hold.Node != node.Name:
		return fmt.Sprintf("The answer came from node %q.", hold.Node)
	case hold.Volume != view.VolumeName:
		return fmt.Sprintf("The answer is about volume %q.", hold.Volume)
	case hold.Time.Before(node.Asked.Add(-clockSlack)) || hold.Time.After(node.Answered.Add(clockSlack)):
		return fmt.Sprintf("The answer is dated %s, and was asked for at %s. Check the node's clock.", stamp(hold.Time), stamp(node.Asked))
	case view.Now.Sub(node.Answered) > shelfLife:
		return "The answer grew old while the rest was read. Ask again."
	default:
		return ""
	}
}

func doubtsFromAPI(view cluster.Volume, node cluster.VolumeNode) (doubts []string) {
	if view.Volume.Value == nil {
		doubts = append(doubts, "The PersistentVolume could not be read, so it is not known which storage to look for.")
	}
	switch {
	case node.Node.Missing():
		doubts = append(doubts, "The Node is deleted, and the machine may still run.")
	case node.Node.Value == nil:
		doubts = append(doubts, "The Node could not be read, so its volumesInUse is not known.")
	case view.InUseOn(node.Node.Value):
		doubts = append(doubts, "The Node's volumesInUse names the volume.")
	}
	if !view.Pods.Known {
		doubts = append(doubts, "The pods could not be read, so one on the node may name the volume.")
	}
	for _, pod := range podsOn(view, node.Name) {
		doubts = append(doubts, fmt.Sprintf("Pod %s (%s) is on the node, and names the volume.", nameOf(&pod), podState(&pod)))
	}
	return doubts
}

func podsOn(view cluster.Volume, node string) []corev1.Pod {
	return slices.DeleteFunc(slices.Clone(view.Pods.Items), func(pod corev1.Pod) bool { return pod.Spec.NodeName != node })
}
