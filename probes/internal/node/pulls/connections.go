package pulls

import (
	"encoding/binary"
	"net/netip"
	"slices"
	"time"

	"github.com/vishvananda/netlink/nl"
	"golang.org/x/sys/unix"

	"github.com/nodesleuth/nodesleuth/probes/facts"
)

// These are the kernel's inet_diag_req_v2, inet_diag_msg and the start of tcp_info. Ports are big-endian.
type (
	diagRequest struct {
		Family, Protocol, Extensions, _ uint8
		States                          uint32
		_                               [48]byte
	}
	diagReply struct {
		Family, State, _, _ uint8
		LocalPort, PeerPort [2]byte
		_, Peer             [16]byte
		_                   [4]uint32
		Unread, _, _, Inode uint32
	}
	tcpInfo struct {
		_                                 [11]uint32
		LastDataSent, _, LastDataReceived uint32
		_                                 [9]uint64
		BytesReceived                     uint64
	}
)

// diagInfo is INET_DIAG_INFO, the attribute that holds a tcp_info.
const diagInfo = 2

// socket is a TCP socket of the agent's network namespace, which is the host's.
type socket struct {
	facts.Connection
	inode     uint32
	localPort [2]byte
	listening bool
}

// outgoing returns the wanted sockets that were not accepted by a wanted listener, the least recently used first.
// It asks the kernel as ss does, because /proc has no byte counts. The library's own reader would hold every socket in memory.
func outgoing(now time.Time, wanted func(socket) bool) ([]socket, error) {
	var sockets []socket
	listening := map[[2]byte]bool{}
	for _, family := range []uint8{unix.AF_INET, unix.AF_INET6} {
		query, _ := binary.Append(nil, binary.NativeEndian, diagRequest{ // Its size is fixed.
			Family: family, Protocol: unix.IPPROTO_TCP, Extensions: 1 << (diagInfo - 1),
			States: 1<<unix.BPF_TCP_ESTABLISHED | 1<<unix.BPF_TCP_SYN_SENT | 1<<unix.BPF_TCP_LISTEN,
		})
		request := nl.NewNetlinkRequest(nl.SOCK_DIAG_BY_FAMILY, unix.NLM_F_DUMP)
		request.AddRawData(query)
		err := request.ExecuteIter(unix.NETLINK_SOCK_DIAG, nl.SOCK_DIAG_BY_FAMILY, func(message []byte) bool {
			if s, ok := parseSocket(message, now); ok && wanted(s) && s.listening {
				listening[s.localPort] = true
			} else if ok && wanted(s) {
				sockets = append(sockets, s)
			}
			return true
		})
		if err != nil {
			return nil, err
		}
	}
	slices.SortFunc(sockets, func(a, b socket) int { return a.LastSent.Compare(b.LastSent) })
	return slices.DeleteFunc(sockets, func(s socket) bool { return listening[s.localPort] }), nil
}

func parseSocket(message []byte, now time.Time) (socket, bool) {
	var reply diagReply
	size, err := binary.Decode(message, binary.NativeEndian, &reply)
	if err != nil {
		return socket{}, false
	}
	address := netip.AddrFrom16(reply.Peer).Unmap()
	if reply.Family == unix.AF_INET {
		address = netip.AddrFrom4([4]byte(reply.Peer[:4]))
	}
	var info tcpInfo
	attributes, err := nl.ParseRouteAttrAsMap(message[size:])
	_, _ = binary.Decode(attributes[diagInfo].Value, binary.NativeEndian, &info) // A socket that is not yet set up may have none.

	ago := func(milliseconds uint32) time.Time { return now.Add(-time.Duration(milliseconds) * time.Millisecond) }
	c := facts.Connection{
		Peer: netip.AddrPortFrom(address, binary.BigEndian.Uint16(reply.PeerPort[:])), Connecting: reply.State == unix.BPF_TCP_SYN_SENT,
		Received: info.BytesReceived, Unread: reply.Unread > 0, LastSent: ago(info.LastDataSent), LastReceived: ago(info.LastDataReceived),
	}
	if c.Connecting { // The kernel has not set those times yet.
		c.LastSent, c.LastReceived = now, now
	}
	return socket{Connection: c, inode: reply.Inode, localPort: reply.LocalPort, listening: reply.State == unix.BPF_TCP_LISTEN}, err == nil
}
