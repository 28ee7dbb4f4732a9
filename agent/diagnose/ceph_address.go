package diagnose

import (
	"net/netip"
	"strings"

	"github.com/nodesleuth/nodesleuth/agent/diagnose/internal/rule"
	"github.com/nodesleuth/nodesleuth/probes/facts"
)

// cephAddress leaves out inline volumes: a client learns its address from its monitor, which their tenant chose.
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

// A node that must be fenced cannot be asked, so it leaves its address on the Node beforehand. A condition has no field for that but its message.
const cephRemark = ". Ceph knows this node as "

// Remark ends the message of a condition that is False. It is most often empty.
func (d Diagnosis) Remark(condition rule.Condition) string {
	if condition != rule.RBDProblem || !d.CephAddress.IsValid() {
		return ""
	}
	return cephRemark + d.CephAddress.String()
}

// CephAddressIn reads back the Remark in a message of RBDProblem. It is zero if there is none.
func CephAddressIn(message string) netip.Addr {
	_, remark, _ := strings.Cut(message, cephRemark)
	address, _ := netip.ParseAddr(remark)
	return address.WithZone("")
}
