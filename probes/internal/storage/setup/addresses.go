package setup

import (
	"context"
	"maps"
	"net"
	"net/netip"
	"sync"
	"time"

	"github.com/nodesleuth/nodesleuth/probes/facts"
	"github.com/nodesleuth/nodesleuth/probes/internal/route"
)

const (
	resolveTimeout = 3 * time.Second
	resolvedFor    = 5 * time.Minute
	maxQueued      = 16
)

// addresses finds the address from which this node reaches a server.
type addresses struct {
	queue chan string

	mu    sync.Mutex
	names map[string]resolved
}

// resolved has no address while the name is being resolved, or if that failed.
type resolved struct {
	address netip.Addr
	asked   time.Time
}

func newAddresses() *addresses {
	return &addresses{queue: make(chan string, maxQueued), names: map[string]resolved{}}
}

// of leaves out a server whose name has yet to be resolved.
func (a *addresses) of(sources []facts.VolumeSource, now time.Time) map[string]netip.Addr {
	a.mu.Lock()
	defer a.mu.Unlock()
	maps.DeleteFunc(a.names, func(_ string, r resolved) bool { return now.Sub(r.asked) > resolvedFor })
	own := map[string]netip.Addr{}
	for _, source := range sources {
		if _, done := own[source.Server]; done || source.Server == "" || source.Protocol == facts.CephFS {
			continue
		}
		server, err := netip.ParseAddr(source.Server)
		if err != nil {
			server = a.resolve(source.Server, now)
		}
		if server.IsValid() {
			own[source.Server] = route.To(server).Source
		}
	}
	return own
}

func (a *addresses) resolve(name string, now time.Time) netip.Addr {
	if _, asked := a.names[name]; !asked {
		select {
		case a.queue <- name:
			a.names[name] = resolved{asked: now}
		default: // A later pass asks again.
		}
	}
	return a.names[name].address
}

func (a *addresses) run(ctx context.Context) {
	for {
		select {
		case <-ctx.Done():
			return
		case name := <-a.queue:
			lookup, cancel := context.WithTimeout(ctx, resolveTimeout)
			found, _ := net.DefaultResolver.LookupNetIP(lookup, "ip", name) // Only a pod can resolve a Service's name.
			cancel()
			a.mu.Lock()
			if r, wanted := a.names[name]; wanted && len(found) > 0 {
				a.names[name] = resolved{address: found[0].Unmap(), asked: r.asked}
			}
			a.mu.Unlock()
		}
	}
}
