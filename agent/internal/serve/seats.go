package serve

import (
	"net"
	"net/http"
	"slices"
	"sync"
)

// maxConnections is for the node's own processes, and again for the rest of the network.
const maxConnections = 32

// seats bound the open connections. A newcomer takes the place of the oldest, so
// that those who only hold connections keep no one out. The node's own are apart,
// so that nothing on the network can fail the kubelet's liveness probe.
type seats struct {
	mu            sync.Mutex
	local, remote []net.Conn
}

func (s *seats) track(conn net.Conn, state http.ConnState) {
	s.mu.Lock()
	defer s.mu.Unlock()
	taken := &s.remote
	if isFromThisNode(conn.LocalAddr(), conn.RemoteAddr()) {
		taken = &s.local
	}
	switch state {
	case http.StateNew:
		if len(*taken) == maxConnections {
			_ = (*taken)[0].Close()
			*taken = slices.Delete(*taken, 0, 1)
		}
		*taken = append(*taken, conn)
	case http.StateClosed:
		*taken = slices.DeleteFunc(*taken, func(other net.Conn) bool { return other == conn })
	}
}

// isFromThisNode rests on the kernel's choice of source: a connection to one of the host's own addresses comes from that address.
func isFromThisNode(own, peer net.Addr) bool {
	to, isTCP := own.(*net.TCPAddr)
	from, isAlsoTCP := peer.(*net.TCPAddr)
	return isTCP && isAlsoTCP && (from.IP.IsLoopback() || from.IP.Equal(to.IP))
}
