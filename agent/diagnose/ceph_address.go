package diagnose

import (
	"net/netip"
	"strings"

	"github.com/nodesleuth/nodesleuth/agent/diagnose/internal/rule"
	"github.com/nodesleuth/nodesleuth/probes/facts"
)

// cephAddress returns the address of the node's Ceph clients, if they all have the same. It skips inline volumes, because
// a client learns its address from its monitor, and the tenant chose that monitor.
func cephAddress(rbd facts.RBD) (address netip.Addr) {
	for _, device := range rbd.Devices {
		if device.Use.Origin != facts.FromClaim {
			continue
		}
		withPort, _, _ := strings.Cut(device.ClientAddress, "/")
		client, err := netip.ParseAddrPort(withPort)
		if err != nil || client.Addr().IsUnspecified() || (address.IsValid() && address != client.Addr()) {
			return netip.Addr{}
		}
		address = client.Addr()
	}
	return address
}

// A node that must be fenced cannot be asked for its address. So the agent records it beforehand, in the message of the RBDProblem condition.
const cephRemark = ". Ceph knows this node as "

// Remark returns the text to append to the message of a condition that is False. It is usually empty.
func (d Diagnosis) Remark(condition rule.Condition) string {
	if condition != rule.RBDProblem || !d.CephAddress.IsValid() {
		return ""
	}
	return cephRemark + d.CephAddress.String()
}

// CephAddressIn parses the address that Remark put in a message of RBDProblem. It returns zero if there is none.
func CephAddressIn(message string) netip.Addr {
	_, remark, _ := strings.Cut(message, cephRemark)
	address, _ := netip.ParseAddr(remark)
	return address.WithZone("")
}
