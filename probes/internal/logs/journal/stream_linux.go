package journal

import (
	"encoding/binary"
	"fmt"
	"os"
	"path/filepath"
	"strconv"

	"github.com/vishvananda/netlink"
	"github.com/vishvananda/netlink/nl"
	"golang.org/x/sys/unix"
)

// These are from linux/unix_diag.h and net/sock.h. The netlink package cannot ask about a single socket.
const (
	showQueues    = 0x10
	sendShutdown  = 2
	diagReplySize = 16
)

type unixDiagRequest struct {
	Family, Protocol    uint8
	_                   uint16
	States, Inode, Show uint32
	Cookie              [2]uint32
}

// streamOf asks the kernel about a process's standard error, as ss does. It returns the zero
// value if that is not a Unix socket in this network namespace, or cannot be read.
func streamOf(procDir string, pid int) (found stream) {
	query := unixDiagRequest{Family: unix.AF_UNIX, Show: showQueues, Cookie: [2]uint32{nl.TCPDIAG_NOCOOKIE, nl.TCPDIAG_NOCOOKIE}}
	link, _ := os.Readlink(filepath.Join(procDir, strconv.Itoa(pid), "fd/2"))
	if _, err := fmt.Sscanf(link, "socket:[%d]", &query.Inode); err != nil {
		return stream{}
	}
	encoded, _ := binary.Append(nil, binary.NativeEndian, query) // Its size is fixed.
	request := nl.NewNetlinkRequest(nl.SOCK_DIAG_BY_FAMILY, 0)
	request.AddRawData(encoded)
	replies, err := request.Execute(unix.NETLINK_SOCK_DIAG, nl.SOCK_DIAG_BY_FAMILY)
	if err != nil || len(replies) != 1 || len(replies[0]) < diagReplySize {
		return stream{}
	}
	attributes, _ := nl.ParseRouteAttr(replies[0][diagReplySize:])
	for _, attribute := range attributes {
		switch kind, value := attribute.Attr.Type, attribute.Value; {
		case kind == netlink.UNIX_DIAG_RQLEN && len(value) >= 8:
			found.unread = binary.NativeEndian.Uint32(value[4:])
		case kind == netlink.UNIX_DIAG_SHUTDOWN && len(value) >= 1:
			found.closed = value[0]&sendShutdown != 0
		}
	}
	return found
}
