package readiness

import (
	"os"
	"path"
	"path/filepath"
	"strings"

	"github.com/nodesleuth/nodesleuth/probes/facts"
)

// listening is __SO_ACCEPTCON, as the column Flags has it.
const listening = "00010000"

// Socket looks a path up among the host's listening sockets. It does not connect.
func Socket(procDir, socket string) facts.RuntimeSocket {
	result := facts.RuntimeSocket{Path: socket}
	table, err := os.ReadFile(filepath.Join(procDir, "1/net/unix"))
	if err != nil {
		return result
	}
	for line := range strings.Lines(string(table)) {
		if fields := strings.Fields(line); len(fields) == 8 && fields[3] == listening && canonical(fields[7]) == canonical(socket) {
			return result
		}
	}
	result.Closed = true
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
