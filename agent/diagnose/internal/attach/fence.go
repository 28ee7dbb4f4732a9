package attach

import (
	"fmt"
	"maps"
	"net/netip"
	"path"
	"slices"
	"strings"

	"github.com/nodesleuth/nodesleuth/agent/diagnose/internal/rule"
	"github.com/nodesleuth/nodesleuth/probes/facts"
)

// fencing returns the steps that make sure that a silent machine cannot write, and then those that take the volume from it.
func fencing(c *facts.Cluster, volume *facts.ClusterVolume, m machine) []rule.Step {
	const cost = " (every volume there is then detached, so a node that still writes corrupts them)"
	steps := append([]rule.Step{stopMachine(m)}, blocklist(c, volume, m)...)
	taint := rule.Step{ID: "taint", Risk: rule.RiskDataLoss, Text: "Only then taint the node" + cost, Command: rule.Kubectl(c, "taint", "node", m.Name, outOfServiceTaint+"=nodeshutdown:NoExecute")}
	untaint := m.untaint(c, "Take the taint off once its pods have moved, and before the node serves again")
	deleteNode := func(text string) rule.Step {
		return rule.Step{ID: "delete-node", Risk: rule.RiskDataLoss, Text: text, Command: rule.Kubectl(c, "delete", "node", m.Name)}
	}
	switch attachment := volume.AttachmentTo(m.Name); {
	case m.State == facts.NodeDeleted && attachment != nil && attachment.State == facts.Detaching:
		return steps
	case m.State == facts.NodeDeleted:
		return append(steps, rule.Step{ID: "wait", Text: fmt.Sprintf(
			"Then wait. Deleting its Node has not hurried the detach: the controller%s asks for it six minutes after the volume's last pod there has gone.", unlessDisabled(c))})
	// With another effect, the taint leaves the pods where they are.
	case m.OutOfService == "NoExecute":
		return append(steps, untaint)
	case c.Version.AtLeast(facts.OutOfServiceFrom, 0):
		return append(steps, taint, untaint)
	case c.Version.MayBeAtLeast(facts.OutOfServiceFrom):
		return append(steps, taint, untaint, deleteNode("Before Kubernetes 1.26 that taint does nothing. There, delete the Node in its place, and allow six minutes more"))
	default:
		return append(steps, deleteNode(fmt.Sprintf(
			"Only then delete the Node, as Kubernetes 1.%d has no working out-of-service taint%s. The detach takes six minutes more", c.Version.Minor, cost)))
	}
}

func stopMachine(m machine) rule.Step {
	step := rule.Step{ID: "power-off", Risk: rule.RiskDataLoss, Text: "Stop the instance, which ends every pod on it and loses its local disks, and wait until the cloud says that it has stopped"}
	cloud, id, _ := strings.Cut(m.ProviderID, "://")
	switch parts, instance := strings.Split(id, "/"), path.Base(id); {
	case cloud == "aws" && strings.HasPrefix(instance, "i-"):
		step.Command = rule.Shell("aws", "ec2", "stop-instances", "--force", "--instance-ids", instance) + " && " + rule.Shell("aws", "ec2", "wait", "instance-stopped", "--instance-ids", instance)
	case cloud == "gce" && len(parts) == 3:
		step.Command = rule.Shell("gcloud", "compute", "instances", "stop", parts[2], "--zone", parts[1], "--project", parts[0])
	case m.ProviderID != "":
		step.Text += ". It is " + m.ProviderID + "."
	default:
		step.Text = fmt.Sprintf("Power %s off, which ends every pod on it, and confirm that at its BMC or hypervisor, or see that the cloud calls the instance stopped. A failed ping is no proof.", m.Name)
	}
	return step
}

const (
	// blocklistSeconds is a week. Ceph's default is an hour.
	blocklistSeconds = "604800"
	blocklistCost    = "Before Ceph 16 the word is blacklist. What is fenced loses its unwritten data. " +
		"The entry expires, here after 7 days and by default after 1 hour: reboot the node before then, or it can write again"
)

// blocklist returns the steps that fence a node at Ceph. It returns none if the node could then still write to some volume.
func blocklist(c *facts.Cluster, volume *facts.ClusterVolume, m machine) []rule.Step {
	own := "kubernetes.io/rbd/"
	if volume.ServedBy != "" {
		own = "kubernetes.io/csi/" + volume.ServedBy + "^"
	}
	// Other drivers name an image too, but reach it through a gateway, which a blocklisted node can still write to.
	isRBD := (volume.ServedBy == "" && volume.RBDImage != "") || strings.HasSuffix(volume.ServedBy, "rbd.csi.ceph.com")
	if !isRBD || slices.ContainsFunc(m.VolumesInUse, func(name string) bool { return !strings.HasPrefix(name, own) }) {
		return nil
	}

	const instead = "Or, if it cannot be powered off, fence it at Ceph."
	whyNot := whyNotByAddress(c, volume, m)
	if whyNot == "" {
		return []rule.Step{{
			ID: "blocklist", Risk: rule.RiskDataLoss,
			Text: fmt.Sprintf("%s Its agent saw that Ceph knows it as %s. This fences every client at that address, so behind NAT also other machines. %s", instead, m.CephAddress, blocklistCost),
			// Without a port and a nonce, ceph does not take an IPv6 address in brackets. Zero for both stands for every client there.
			Command: rule.Shell("ceph", "osd", "blocklist", "add", netip.AddrPortFrom(m.CephAddress, 0).String()+"/0", blocklistSeconds),
		}}
	}
	text := fmt.Sprintf("%s %s The Node's own addresses may not be the ones that Ceph sees, so look for the watcher of each of its images", instead, whyNot)
	find := rule.Step{ID: "find-watcher", Text: text + ", with rbd status."}
	if volume.RBDImage != "" {
		find.Text, find.Command = text+", such as this one", rule.Shell("rbd", "status", volume.RBDImage)
	}
	return []rule.Step{find, {ID: "blocklist", Risk: rule.RiskDataLoss, Text: "Give each watcher's address, whole, to ceph osd blocklist add, with the expiry " + blocklistSeconds + ". " +
		"No watcher is no proof that the node is off: then only a power-off will do. " + blocklistCost + "."}}
}

// whyNotByAddress says why blocklisting the machine's CephAddress might miss it, or hit another node. It is empty if that is safe.
func whyNotByAddress(c *facts.Cluster, volume *facts.ClusterVolume, m machine) string {
	switch {
	case !m.CephAddress.IsValid():
		return "Its agent has left no address."
	case volume.RBDNBD:
		return "Its agent cannot see the address of rbd-nbd."
	}
	for _, name := range slices.Sorted(maps.Keys(c.Nodes)) {
		if name != m.Name && slices.Contains(c.Nodes[name].Addresses, m.CephAddress.String()) {
			return fmt.Sprintf("Ceph knew it as %s, but that is also the address of node %s.", m.CephAddress, name)
		}
	}
	if !c.AllNodes {
		return fmt.Sprintf("Ceph knew it as %s, which other nodes may share.", m.CephAddress)
	}
	return ""
}
