// Package route asks the kernel how it would reach an address. It sends no packet.
package route

import (
	"net/netip"

	"github.com/vishvananda/netlink"

	"github.com/nodesleuth/nodesleuth/probes/facts"
)

// To gives the route that this process's network namespace has now.
func To(address netip.Addr) facts.Route {
	routes, err := netlink.RouteGet(address.AsSlice())
	if err != nil || len(routes) == 0 {
		return facts.Route{}
	}
	source, _ := netip.AddrFromSlice(routes[0].Src)
	gateway, _ := netip.AddrFromSlice(routes[0].Gw)
	route := facts.Route{Source: source.Unmap(), Gateway: gateway.Unmap()}
	if link, err := netlink.LinkByIndex(routes[0].LinkIndex); err == nil {
		route.Interface = link.Attrs().Name
	}
	return route
}
