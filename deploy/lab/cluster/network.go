package cluster

import (
	"context"
	"errors"
	"net"
	"strconv"

	"github.com/nodesleuth/nodesleuth/deploy/lab/host"
)

// NextIP reserves an address on the control plane's bridge.
func (c *Cluster) NextIP() string { return Subnet + strconv.Itoa(firstWorker+int(c.workers.Add(1))-1) }

// AddHost starts a host whose bridge br0 is plugged into the control plane's, and returns its address.
func (c *Cluster) AddHost(ctx context.Context, name string) (*host.Host, string, error) {
	h, err := c.newHost(name)
	if err != nil {
		return nil, "", err
	}
	ip, port := c.NextIP(), "host"+strconv.Itoa(h.PID())
	if err := h.Connect(ctx, c.Control, port); err != nil {
		return nil, "", err
	}
	return h, ip, errors.Join(
		c.Control.Script(ctx, "ip link set %s master lab0 up", port),
		h.Script(ctx, `
			ip link add br0 address %s type bridge
			ip link set eth0 master br0 up
			ip address add %s/24 dev br0
			ip link set br0 up`, MACOf(ip), ip),
	)
}

// MACOf returns a MAC address that no other IP address in the lab has.
func MACOf(ip string) net.HardwareAddr { return append([]byte{2, 0}, net.ParseIP(ip).To4()...) }
