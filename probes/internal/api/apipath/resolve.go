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
	// The tracer takes 64 addresses: these, the Service IP and the endpoints.
	maxAddresses = 16
	maxEndpoints = 47
)

// server is the kubelet's, and the addresses that it resolves to.
type server struct {
	name      string
	addresses []netip.AddrPort
	// resolved is the last attempt, and failing the first of those in a row that failed.
	resolved, failing time.Time
}

// refresh keeps the last addresses of a name that stops resolving. It returns an error if there are none.
func (s *server) refresh(ctx context.Context, find func() (string, error), force bool) error {
	name, err := find()
	if err != nil {
		*s = server{}
		return fmt.Errorf("cannot tell the kubelet's apiserver address; give it with --kubelet-apiserver: %w", err)
	}
	if name != s.name {
		*s = server{name: name}
	}
	if !force && s.failing.IsZero() && time.Since(s.resolved) < resolvePeriod {
		return nil
	}
	s.resolved = time.Now()
	addresses, err := resolve(ctx, name)
	if err == nil {
		s.addresses, s.failing = addresses, time.Time{}
		return nil
	}
	if s.failing.IsZero() {
		s.failing = s.resolved
	}
	if len(s.addresses) == 0 {
		// The resolver's error has a new source port each time.
		return fmt.Errorf("cannot resolve the kubelet's apiserver address %s; check the node's DNS", name)
	}
	return nil
}

// nextLookup is zero for a server whose address cannot change.
func (s *server) nextLookup() time.Time {
	if _, err := netip.ParseAddrPort(s.name); err == nil || s.name == "" {
		return time.Time{}
	}
	return s.resolved.Add(resolvePeriod)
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
