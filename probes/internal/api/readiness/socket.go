package readiness

import (
	"path"
	"path/filepath"
	"slices"
	"strings"

	"github.com/prometheus/procfs"

	"github.com/nodesleuth/nodesleuth/probes/facts"
)

// listening is the flag __SO_ACCEPTCON.
const listening = 1 << 16

// Socket looks a path up among the host's listening sockets. It does not connect.
// The socket does not count as closed if the table cannot be read.
func Socket(procDir, socket string) facts.RuntimeSocket {
	result := facts.RuntimeSocket{Path: socket}
	host, err := procfs.NewFS(filepath.Join(procDir, "1"))
	if err != nil {
		return result
	}
	table, err := host.NetUNIX()
	result.Closed = err == nil && !slices.ContainsFunc(table.Rows, func(row *procfs.NetUNIXLine) bool {
		return row.Flags == listening && canonical(row.Path) == canonical(socket)
	})
	return result
}

// canonical allows for /var/run being a link to /run: the table has each path as it was bound.
func canonical(socket string) string {
	socket = path.Clean(socket)
	if rest, ok := strings.CutPrefix(socket, "/var/run/"); ok {
		return "/run/" + rest
	}
	return socket
}
