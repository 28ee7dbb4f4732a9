// Package route asks the kernel how it would reach an address. It sends no packet.
package route

import (
	"cmp"
	"errors"
	"net/netip"
	"slices"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/nodesleuth/nodesleuth/probes/facts"
)

// To gives the route that this process's network namespace has now.
func To(address netip.Addr) facts.Route { return Between(netip.Addr{}, address) }

// Between is like To, and heeds the rules for one of the host's own addresses as the source.
func Between(from, to netip.Addr) facts.Route {
	routes, err := netlink.RouteGetWithOptions(to.AsSlice(), &netlink.RouteGetOptions{SrcAddr: from.AsSlice()})
	if err != nil || len(routes) == 0 {
		return facts.Route{}
	}
	source, _ := netip.AddrFromSlice(routes[0].Src)
	gateway, _ := netip.AddrFromSlice(routes[0].Gw)
	route := facts.Route{Source: cmp.Or(from, source.Unmap()), Gateway: gateway.Unmap()}
	if link, err := netlink.LinkByIndex(routes[0].LinkIndex); err == nil {
		route.Interface, route.MTU = link.Attrs().Name, link.Attrs().MTU
	}
	return route
}

// RejectsSource reports whether to is the host's own address, and the kernel would still refuse a packet for it from that
// source on that interface. That is what rp_filter does.
func RejectsSource(device string, from, to netip.Addr) bool {
	if routes, err := netlink.RouteGet(to.AsSlice()); err != nil || len(routes) == 0 || routes[0].Type != unix.RTN_LOCAL {
		return false
	}
	_, err := netlink.RouteGetWithOptions(to.AsSlice(), &netlink.RouteGetOptions{Iif: device, SrcAddr: from.AsSlice()})
	return errors.Is(err, unix.EXDEV) || errors.Is(err, unix.EINVAL) // Which of them depends on the kernel's version.
}

// tunnelTypes are as the netlink package names them.
var tunnelTypes = []string{"wireguard", "tuntap", "vxlan", "geneve", "ipip", "gre", "gretap", "ip6gre", "ip6gretap", "ip6tnl", "sit", "xfrm", "vti", "vti6"}

// IsTunnel reports whether an interface wraps its packets in others, or hands them to a process.
func IsTunnel(name string) bool {
	link, err := netlink.LinkByName(name)
	return err == nil && slices.Contains(tunnelTypes, link.Type())
}
