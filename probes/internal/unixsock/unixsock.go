// Package unixsock asks the kernel about another process's Unix sockets, as ss does. It sends nothing on them.
//
// It sees only this network namespace. It needs the kernel's unix_diag, and SYS_PTRACE to find a process's sockets.
package unixsock

import (
	"strconv"
	"strings"

	"github.com/nodesleuth/nodesleuth/probes/internal/procdir"
)

// Socket is one end of a connection.
type Socket struct {
	// Path is the address that it was accepted on, as its server bound it. It is empty for a client.
	Path string
	// Peer is the inode of the other end. It is 0 until the server has accepted the connection.
	Peer uint32
	// Unread is the memory that it uses for what it has sent, and the other end has not read.
	Unread uint32
	// Closed says that it can send no more.
	Closed bool
}

// Inode returns that of a process's descriptor. It reports false unless that is a socket.
func Inode(process procdir.Dir, descriptor string) (uint32, bool) {
	number, isSocket := strings.CutPrefix(process.Link("fd/"+descriptor), "socket:[")
	inode, err := strconv.ParseUint(strings.TrimSuffix(number, "]"), 10, 32)
	return uint32(inode), isSocket && err == nil
}
