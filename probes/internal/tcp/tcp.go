// Package tcp reads a network namespace's connections from /proc.
package tcp

import (
	"encoding/binary"
	"fmt"
	"net/netip"
	"slices"
	"strings"

	"github.com/nodesleuth/nodesleuth/probes/facts"
	"github.com/nodesleuth/nodesleuth/probes/internal/procdir"
)

// Peers are the far ends of connections.
type Peers []netip.AddrPort

// Unanswered returns the peers of the connections in a process's namespace that are being opened, or have data that is not acknowledged.
// It reads the tables itself: procfs has deprecated its reader, and netlink would show the agent's own namespace.
func Unanswered(process procdir.Dir) (peers Peers) {
	const established, synSent = 1, 2
	for _, table := range []string{"net/tcp", "net/tcp6"} {
		for line := range strings.Lines(process.Text(table)) {
			var ip []byte
			var port uint16
			var state, queued int
			_, err := fmt.Sscanf(line, "%s %s %x:%x %x %x:", new(string), new(string), &ip, &port, &state, &queued)
			if err != nil || len(ip)%4 != 0 || (state != synSent && (state != established || queued == 0)) {
				continue
			}
			for word := range slices.Chunk(ip, 4) { // The kernel prints each 32 bits as a number.
				binary.NativeEndian.PutUint32(word, binary.BigEndian.Uint32(word))
			}
			address, _ := netip.AddrFromSlice(ip)
			peers = append(peers, netip.AddrPortFrom(address.Unmap(), port))
		}
	}
	return peers
}

var serverPorts = map[facts.Protocol][]uint16{facts.NFS: {2049}, facts.SMB: {445}, facts.CephFS: {3300, 6789}}

// Serve reports whether one of the peers is the source's server or portal. It compares the port, and also the address if the source gives one.
func (peers Peers) Serve(source facts.VolumeSource) bool {
	server, err := netip.ParseAddr(source.Server)
	return slices.ContainsFunc(peers, func(peer netip.AddrPort) bool {
		return slices.Contains(source.Portals, peer.String()) ||
			(slices.Contains(serverPorts[source.Protocol], peer.Port()) && (err != nil || peer.Addr() == server.Unmap()))
	})
}
