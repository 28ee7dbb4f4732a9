package judge

import (
	"fmt"
	"net/netip"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/nodesleuth/nodesleuth/agent/cluster"
	"github.com/nodesleuth/nodesleuth/agent/diagnose"
)

const (
	// blocklistSeconds is a week. Ceph's default is an hour.
	blocklistSeconds = "604800"
	blocklistCost    = "Before Ceph 16 the word is blacklist. What is fenced loses its unwritten data. " +
		"The entry expires, here after 7 days and by default after 1 hour: reboot the node before then, or it can write again"
)

// blocklist gives the other way to fence a node. It is empty if that would leave the node a volume to write to.
func blocklist(view cluster.Volume, m machine) []string {
	q, own := view.Query(), "kubernetes.io/rbd/"
	if q.Driver != "" {
		own = "kubernetes.io/csi/" + q.Driver + "^"
	}
	// Other drivers name an image too, but reach it through a gateway, which a blocklisted node can still write to.
	isRBD := (q.Driver == "" && q.RBDImage != "") || strings.HasSuffix(q.Driver, "rbd.csi.ceph.com")
	if !isRBD || (m.node != nil && slices.ContainsFunc(m.node.Status.VolumesInUse, func(name corev1.UniqueVolumeName) bool { return !strings.HasPrefix(string(name), own) })) {
		return nil
	}

	const instead = "Or, if it cannot be powered off, fence it at Ceph."
	address, doubt := addressToFence(view, m)
	if doubt == "" {
		// Without a port and a nonce, ceph does not take an IPv6 address in brackets. Zero for both stands for every client there.
		return []string{step(fmt.Sprintf("%s Its agent saw that Ceph knows it as %s. This fences every client at that address, so behind NAT also other machines. %s", instead, address, blocklistCost),
			shell("ceph", "osd", "blocklist", "add", netip.AddrPortFrom(address, 0).String()+"/0", blocklistSeconds))}
	}
	find := fmt.Sprintf("%s %s The Node's own addresses may not be the ones that Ceph sees, so look for the watcher of each of its images", instead, doubt)
	if q.RBDImage != "" {
		find = step(find+", such as this one", shell("rbd", "status", q.RBDImage))
	} else {
		find += ", with rbd status."
	}
	return []string{find, "Give each watcher's address, whole, to ceph osd blocklist add, with the expiry " + blocklistSeconds + ". " +
		"No watcher is no proof that the node is off: then only a power-off will do. " + blocklistCost + "."}
}

// addressToFence gives either the address or a sentence on why there is none.
func addressToFence(view cluster.Volume, m machine) (address netip.Addr, doubt string) {
	if address = cephAddressOf(m.node); !address.IsValid() {
		return address, "Its agent has left no address."
	}
	if csi := view.Volume.Value.Spec.CSI; csi != nil && csi.VolumeAttributes["mounter"] == "rbd-nbd" {
		return address, "Its agent cannot see the address of rbd-nbd."
	}
	for i, other := range view.AllNodes.Items {
		has := slices.ContainsFunc(other.Status.Addresses, func(a corev1.NodeAddress) bool { return a.Address == address.String() })
		if other.Name != m.name && (has || cephAddressOf(&view.AllNodes.Items[i]) == address) {
			return address, fmt.Sprintf("Ceph knew it as %s, but that is also the address of node %s.", address, other.Name)
		}
	}
	if !view.AllNodes.Known {
		return address, fmt.Sprintf("Ceph knew it as %s, which other nodes may share.", address)
	}
	return address, ""
}

// cephAddressOf is zero unless the node's agent has left one.
func cephAddressOf(node *corev1.Node) netip.Addr {
	for _, condition := range orZero(node).Status.Conditions {
		// One that is not False can quote a tenant's text.
		if diagnose.Condition(condition.Type) == diagnose.RBDProblem && condition.Status == corev1.ConditionFalse {
			return diagnose.CephAddressIn(condition.Message)
		}
	}
	return netip.Addr{}
}
