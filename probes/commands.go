package probes

import (
	"context"
	"net/netip"
	"path/filepath"

	"github.com/nodesleuth/nodesleuth/probes/facts"
	"github.com/nodesleuth/nodesleuth/probes/internal/api/apipath"
	"github.com/nodesleuth/nodesleuth/probes/internal/node/kubelet"
	"github.com/nodesleuth/nodesleuth/probes/internal/route"
)

// ParseServer turns an apiserver's URL or address into HOST:PORT.
func ParseServer(address string) (string, error) { return kubelet.ParseServer(address) }

// GuessNodeName returns the name under which the host's kubelet is likely to have registered.
func GuessNodeName(host Host) string {
	return kubelet.GuessNodeName(filepath.Join(host.HostRoot, "proc"), host.Kubelet)
}

// ConnectWatch traces the connects to one server, on any Linux host.
type ConnectWatch = apipath.Watch

// WatchHandler takes what a ConnectWatch sees.
type WatchHandler = apipath.WatchHandler

// WatchConnects starts to trace HOST:PORT. The caller must call Run, which ends the tracing.
func WatchConnects(ctx context.Context, address string) (*ConnectWatch, error) {
	return apipath.NewWatch(ctx, address)
}

// RouteTo asks the kernel how the host reaches an address.
func RouteTo(address netip.Addr) facts.Route { return route.To(address) }
