package apipath

import (
	"context"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"time"
)

const (
	resolvePeriod = time.Minute
	maxAddresses  = 16
)

// route is the kubelet's server, and the addresses that it resolves to.
type route struct {
	server    string
	addresses []netip.AddrPort
	resolved  time.Time
}

// refresh keeps the last addresses of a name that stops resolving.
func (r *route) refresh(ctx context.Context, find func() (string, error)) error {
	server, err := find()
	if err != nil {
		*r = route{}
		return fmt.Errorf("cannot tell the kubelet's apiserver address; give it with --kubelet-apiserver: %w", err)
	}
	if server != r.server {
		*r = route{server: server}
	}
	if len(r.addresses) > 0 && time.Since(r.resolved) < resolvePeriod {
		return nil
	}
	r.resolved = time.Now()
	addresses, err := resolve(ctx, server)
	if err == nil {
		r.addresses = addresses
	} else if len(r.addresses) == 0 {
		return fmt.Errorf("cannot resolve the kubelet's apiserver address; check the node's DNS: %w", err)
	}
	return nil
}

func resolve(ctx context.Context, server string) ([]netip.AddrPort, error) {
	ctx, cancel := context.WithTimeout(ctx, checkPeriod)
	defer cancel()
	host, portName, err := net.SplitHostPort(server)
	if err != nil {
		return nil, err
	}
	port, err := net.DefaultResolver.LookupPort(ctx, "tcp", portName)
	if err != nil {
		return nil, err
	}
	ips, err := net.DefaultResolver.LookupNetIP(ctx, "ip", host)
	if err != nil {
		return nil, err
	}
	addresses := make([]netip.AddrPort, len(ips))
	for i, ip := range ips {
		addresses[i] = netip.AddrPortFrom(ip.Unmap(), uint16(port))
	}
	slices.SortFunc(addresses, netip.AddrPort.Compare)
	addresses = slices.Compact(addresses)
	return addresses[:min(len(addresses), maxAddresses)], nil
}
