package facts

import "net/netip"

// APIServers is the Service "kubernetes", as last seen.
type APIServers struct {
	// Health fails while the addresses may be stale, or may not be read. The last ones seen stand.
	Health Health
	// Service is its cluster IP. It is zero while unknown.
	Service netip.AddrPort
	// Endpoints is sorted.
	Endpoints []netip.AddrPort
}

// Reviews is what each apiserver says of an object that the kubelet is refused.
type Reviews struct{}
