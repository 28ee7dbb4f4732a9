package serve

import (
	"net"
	"net/http"
	"slices"
	"sync"
)

// maxConnections applies once to the node's own processes, and once to the rest of the network.
const maxConnections = 32

// connectionLimit closes the oldest connection to admit a new one, so that idle connections
// keep no one out. Those from the node itself have a limit of their own, so that nothing
// on the network can fail the kubelet's liveness probe.
type connectionLimit struct {
	mu            sync.Mutex
	local, remote []net.Conn
}

func (s *connectionLimit) track(conn net.Conn, state http.ConnState) {
	s.mu.Lock()
	defer s.mu.Unlock()
	open := &s.remote
	if isFromThisNode(conn.LocalAddr(), conn.RemoteAddr()) {
		open = &s.local
	}
	switch state {
	case http.StateNew:
		if len(*open) == maxConnections {
			_ = (*open)[0].Close()
			*open = slices.Delete(*open, 0, 1)
		}
		*open = append(*open, conn)
	case http.StateClosed:
		*open = slices.DeleteFunc(*open, func(other net.Conn) bool { return other == conn })
	}
}

// isFromThisNode rests on the kernel's choice of source: a connection to one of the host's own addresses comes from that address.
func isFromThisNode(own, peer net.Addr) bool {
	to, isTCP := own.(*net.TCPAddr)
	from, isAlsoTCP := peer.(*net.TCPAddr)
	return isTCP && isAlsoTCP && (from.IP.IsLoopback() || from.IP.Equal(to.IP))
}
