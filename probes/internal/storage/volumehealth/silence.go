package volumehealth

import (
	"cmp"
	"encoding/binary"
	"fmt"
	"net"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/nodesleuth/nodesleuth/probes/facts"
)

// maxUnconfirmed is how long a hang is believed after the last evidence of it. It is longer than the kubelet's pauses
// between attempts to unmount and between its own statfs calls, and than TCP's pauses between attempts to reach the server.
const maxUnconfirmed = 150 * time.Second

// silence is a filesystem's failure to answer.
type silence struct {
	// unanswered is the start of the first call, the agent's or another's, since the last answer.
	unanswered time.Time
	// progressed is the last time that another process was seen to get an answer.
	progressed time.Time
	// lastEvidence is the last pass that had evidence of the silence.
	lastEvidence time.Time
	// sure is false if the only calls that have waited are of a kind that can be slow on a healthy filesystem.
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

// hangs reports whether the silence has lasted long enough to be a hang. A hang is remembered after the calls that showed it have gone.
func (s *silence) hangs() bool {
	return !s.unanswered.IsZero() && s.lastEvidence.Sub(s.silentSince()) >= facts.HungAfter
}

// watch updates the silence of a filesystem that the agent does not call. unreachable says that a connection to its server gets no answer.
func (s *silence) watch(w waits, unreachable bool, now time.Time) {
	if !s.hangs() {
		s.endSilence() // Short of a hang, a silence is only as old as its oldest waiter.
	}
	switch {
	case !w.since.IsZero():
		s.unanswered, s.lastEvidence, s.sure = cmp.Or(s.unanswered, w.since), now, s.sure || w.sure
	case unreachable:
		s.lastEvidence = now
	case now.Sub(s.lastEvidence) > maxUnconfirmed:
		s.endSilence()
	}
	s.dormant = s.hangs() && !unreachable && (w.since.IsZero() || now.Sub(w.since) < facts.HungAfter)
}

// serverPorts is by the type of filesystem.
var serverPorts = map[string][]uint64{"nfs": {2049}, "nfs4": {2049}, "cifs": {445}, "smb3": {445}, "ceph": {3300, 6789}}

// unansweredPeers returns the far ends of the host's TCP connections that are being opened, or have data that is not acknowledged.
// It reads the host's tables itself: procfs has deprecated its reader, and netlink would show the agent's own network namespace.
func unansweredPeers(procDir string) (peers []net.TCPAddr) {
	const established, synSent = 1, 2
	for _, name := range []string{"tcp", "tcp6"} {
		table, _ := os.ReadFile(filepath.Join(procDir, "1/net", name)) // The kernel may lack IPv6.
		for line := range strings.Lines(string(table)) {
			var ip []byte
			var port, state, queued int
			_, err := fmt.Sscanf(line, "%s %s %x:%x %x %x:", new(string), new(string), &ip, &port, &state, &queued)
			if err == nil && len(ip)%4 == 0 && (state == synSent || (state == established && queued > 0)) {
				for word := range slices.Chunk(ip, 4) { // The kernel prints each 32 bits as a number.
					binary.NativeEndian.PutUint32(word, binary.BigEndian.Uint32(word))
				}
				peers = append(peers, net.TCPAddr{IP: ip, Port: port})
			}
		}
	}
	return peers
}

// isServedBy compares the port, and also the address if the mount names its server by one.
func (v volume) isServedBy(peer net.TCPAddr) bool {
	_, server, _ := strings.Cut(v.server(), " ")
	address, err := netip.ParseAddr(strings.Trim(strings.TrimSuffix(server, ":"), "[]"))
	return slices.Contains(serverPorts[v.FSType], uint64(peer.Port)) && (err != nil || peer.IP.Equal(address.AsSlice()))
}
