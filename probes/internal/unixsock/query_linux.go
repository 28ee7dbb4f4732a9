package unixsock

import (
	"bytes"
	"encoding/binary"
	"sync"

	"github.com/vishvananda/netlink"
	"github.com/vishvananda/netlink/nl"
	"golang.org/x/sys/unix"
)

// These are from linux/unix_diag.h and net/sock.h.
const (
	showName, showPeer, showQueues = 0x1, 0x4, 0x10
	sendShutdown                   = 2
	replySize                      = 16
)

// request is struct unix_diag_req, after its netlink header.
type request struct {
	unix.NlMsghdr
	Family, Protocol    uint8
	_                   uint16
	States, Inode, Show uint32
	Cookie              [2]uint32
}

// diag stays open until the process ends, since to open one costs more than a query.
var diag struct {
	sync.Mutex
	fd     int
	isOpen bool
}

// Query reports false if no Unix socket has that inode, or the kernel cannot be asked.
func Query(inode uint32) (found Socket, ok bool) {
	attributes, err := nl.ParseRouteAttr(ask(inode))
	for _, attribute := range attributes {
		switch kind, value := attribute.Attr.Type, attribute.Value; {
		case kind == netlink.UNIX_DIAG_NAME:
			found.Path = string(bytes.TrimRight(value, "\x00"))
		case kind == netlink.UNIX_DIAG_PEER && len(value) >= 4:
			found.Peer = binary.NativeEndian.Uint32(value)
		case kind == netlink.UNIX_DIAG_RQLEN && len(value) >= 8:
			found.Unread = binary.NativeEndian.Uint32(value[4:])
		case kind == netlink.UNIX_DIAG_SHUTDOWN && len(value) >= 1:
			found.Closed = value[0]&sendShutdown != 0
		}
	}
	return found, err == nil && len(attributes) > 0
}

// ask returns the reply's attributes, or nil. The netlink package cannot ask about a single socket, and takes 64 kB for each reply.
func ask(inode uint32) []byte {
	diag.Lock()
	defer diag.Unlock()
	if !diag.isOpen {
		fd, err := unix.Socket(unix.AF_NETLINK, unix.SOCK_DGRAM|unix.SOCK_CLOEXEC|unix.SOCK_NONBLOCK, unix.NETLINK_SOCK_DIAG)
		if diag.fd, diag.isOpen = fd, err == nil; err != nil {
			return nil
		}
	}
	query := request{Family: unix.AF_UNIX, Inode: inode, Show: showName | showPeer | showQueues, Cookie: [2]uint32{nl.TCPDIAG_NOCOOKIE, nl.TCPDIAG_NOCOOKIE}}
	query.NlMsghdr = unix.NlMsghdr{Len: uint32(binary.Size(query)), Type: nl.SOCK_DIAG_BY_FAMILY, Flags: unix.NLM_F_REQUEST}
	encoded, _ := binary.Append(nil, binary.NativeEndian, query) // Its size is fixed.
	if _, err := unix.Write(diag.fd, encoded); err != nil {
		return nil
	}
	reply := make([]byte, 512) // The kernel has answered by the time that the write returns.
	n, err := unix.Read(diag.fd, reply)
	if err != nil || n < unix.SizeofNlMsghdr+replySize || binary.NativeEndian.Uint16(reply[4:]) != nl.SOCK_DIAG_BY_FAMILY {
		return nil
	}
	return reply[unix.SizeofNlMsghdr+replySize : n]
}
