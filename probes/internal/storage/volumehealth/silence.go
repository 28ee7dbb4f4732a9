package volumehealth

import (
	"cmp"
	"net"
	"net/netip"
	"slices"
	"strings"
	"time"

	"github.com/prometheus/procfs"

	"github.com/nodesleuth/nodesleuth/probes/facts"
)

// unwitnessed is how long a hang outlasts the last sign of it. It spans the kubelet's pauses between its
// attempts to unmount and between its own statfs, and TCP's between its attempts to reach the server.
const unwitnessed = 150 * time.Second

// silence is a filesystem's failure to answer.
type silence struct {
	// unanswered is the start of the first call, the agent's or another's, since the last answer.
	unanswered time.Time
	// progressed is the last sign of an answer to anybody else.
	progressed time.Time
	// witnessed is the last pass that had a sign of the silence.
	witnessed time.Time
	// sure is false if only calls that may rightly take long have waited.
	sure bool
	// dormant says that nothing shows the hang just now. It may have ended unseen.
	dormant bool
}

func (s *silence) silentSince() time.Time {
	if s.unanswered.IsZero() {
		return s.unanswered
	}
	return later(s.unanswered, s.progressed)
}

func (s *silence) endSilence() { s.unanswered, s.sure, s.dormant = time.Time{}, false, false }

// hangs reports whether the silence was seen to last. It then outlives the calls that showed it.
func (s *silence) hangs() bool {
	return !s.unanswered.IsZero() && s.witnessed.Sub(s.silentSince()) >= facts.HungAfter
}

// watch is for a filesystem that the agent does not call. unreachable says that a connection to its server gets no answer.
func (s *silence) watch(w waits, unreachable bool, now time.Time) {
	if !s.hangs() {
		s.endSilence() // It is as old as those who wait now.
	}
	switch {
	case !w.since.IsZero():
		s.unanswered, s.witnessed, s.sure = cmp.Or(s.unanswered, w.since), now, s.sure || w.sure
	case unreachable:
		s.witnessed = now
	case now.Sub(s.witnessed) > unwitnessed:
		s.endSilence()
	}
	s.dormant = s.hangs() && !unreachable && (w.since.IsZero() || now.Sub(w.since) < facts.HungAfter)
}

// serverPorts is by the type of filesystem.
var serverPorts = map[string][]uint64{"nfs": {2049}, "nfs4": {2049}, "cifs": {445}, "smb3": {445}, "ceph": {3300, 6789}}

// unansweredPeers returns the far ends of the host's TCP connections that are being opened, or have data that is not acknowledged.
func unansweredPeers(procDir string) []net.TCPAddr {
	const established, synSent = 1, 2
	host, err := procfs.NewFS(procDir + "/1")
	if err != nil {
		return nil
	}
	v4, _ := host.NetTCP()
	v6, _ := host.NetTCP6() // The kernel may lack IPv6.
	var peers []net.TCPAddr
	for _, socket := range slices.Concat(v4, v6) {
		if socket.St == synSent || (socket.St == established && socket.TxQueue > 0) {
			peers = append(peers, net.TCPAddr{IP: socket.RemAddr, Port: int(socket.RemPort)})
		}
	}
	return peers
}

// isServedBy goes by the port alone, unless the mount names its server by one address.
func (v volume) isServedBy(peer net.TCPAddr) bool {
	_, server, _ := strings.Cut(v.server(), " ")
	address, err := netip.ParseAddr(strings.Trim(strings.TrimSuffix(server, ":"), "[]"))
	return slices.Contains(serverPorts[v.FSType], uint64(peer.Port)) && (err != nil || peer.IP.Equal(address.AsSlice()))
}
