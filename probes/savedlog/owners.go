package savedlog

import (
	"path"
	"slices"
	"strings"

	"github.com/nodesleuth/nodesleuth/probes/facts"
	"github.com/nodesleuth/nodesleuth/probes/quote"
)

func (t *runTable) logs() []facts.SavedLog {
	t.settleEvents()
	var kubelets []*node
	for _, n := range t.nodes {
		if n.Kubelet.Count > 0 && t.sameNode(n) == n {
			kubelets = append(kubelets, n)
		}
	}
	logs := make([]facts.SavedLog, 0, len(t.nodes))
	place := map[*node]int{}
	for _, n := range t.nodes {
		owner := t.sameNode(n)
		if owner.Node == "" && owner.Kubelet.Count == 0 {
			owner = nearestKubelet(owner, kubelets)
		}
		if _, ok := place[owner]; !ok {
			place[owner], logs = len(logs), append(logs, owner.SavedLog)
		}
		if place[n] = place[owner]; n != owner {
			log := &logs[place[n]]
			log.Kubelet.Add(n.Kubelet)
			log.Kernel.Add(n.Kernel)
			log.Runtime.Add(n.Runtime)
			log.LeastMinor = max(log.LeastMinor, n.LeastMinor)
		}
	}
	for _, r := range t.runs {
		r.noteRecovery()
		kept, log := r.Run, &logs[place[r.node]]
		kept.Signal.Error = quote.Clean(kept.Signal.Error)
		log.Runs = append(log.Runs, kept)
	}
	for _, log := range logs {
		// Files and Events come in any order.
		if !slices.ContainsFunc(log.Runs, func(r facts.Run) bool { return !facts.IsDated(r.First) }) {
			slices.SortStableFunc(log.Runs, func(a, b facts.Run) int { return a.First.Compare(b.First) })
		}
	}
	return logs
}

// sameNode returns the node that is n under a better name, or else n. The journal has a host's short name where the API
// has its full one, and one file of a rotated log can name the node while another does not.
func (t *runTable) sameNode(n *node) *node {
	var same []*node
	for _, other := range t.nodes {
		rest, isLonger := strings.CutPrefix(other.Node, n.Node)
		if (n.Node != "" && !has(n.Node, '.') && isLonger && strings.HasPrefix(rest, ".")) || (n.Input != "" && other.Node != "" && other.file == n.Input) {
			same = append(same, other)
		}
	}
	if len(same) != 1 {
		return n
	}
	return t.sameNode(same[0])
}

// nearestKubelet finds the node of dmesg or of a runtime's file, which name none. It is the only kubelet's or, in a bundle of
// several, that of the kubelet whose log has the most of its path in common. If there is no such node, it returns n.
func nearestKubelet(n *node, kubelets []*node) *node {
	nearest, most := n, -1
	for _, kubelet := range kubelets {
		shared := sharedStart(n.file, kubelet.file)
		if kubelet.file != "" {
			shared++ // A log is nearer than Events.
		}
		if shared > most {
			nearest, most = kubelet, shared
		} else if shared == most {
			nearest = n
		}
	}
	if areOfTwoNodes(n.file, nearest.file) {
		return n
	}
	return nearest
}

// sharedStart is the length of the whole words with which both paths start.
func sharedStart(a, b string) (length int) {
	for i := 0; i < min(len(a), len(b)) && a[i] == b[i]; i++ {
		if has("/-_.", a[i]) {
			length = i + 1
		}
	}
	return length
}

// areOfTwoNodes reports whether the paths part at directories that are named as nodes are, such as node-a and node-b,
// and not as the parts of one node's bundle, such as journald and systeminfo.
func areOfTwoNodes(a, b string) bool {
	dirsA, dirsB := strings.Split(path.Dir(a), "/"), strings.Split(path.Dir(b), "/")
	for i := range min(len(dirsA), len(dirsB)) {
		if a, b := dirsA[i], dirsB[i]; a != b {
			isNumbered := func(name string) bool {
				return strings.ContainsAny(name, "0123456789") && !slices.Contains([]string{"k8s", "k3s", "k0s", "rke2"}, name)
			}
			return (sharedStart(a, b) > 0 && !strings.HasPrefix(a, "sos_")) || (isNumbered(a) && isNumbered(b))
		}
	}
	return false
}
