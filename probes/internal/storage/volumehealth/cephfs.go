package volumehealth

import (
	"path/filepath"
	"slices"
	"strings"

	"github.com/nodesleuth/nodesleuth/probes/internal/procdir"
	"github.com/nodesleuth/nodesleuth/probes/internal/sysfs"
	"github.com/nodesleuth/nodesleuth/probes/quote"
)

// cephSessions returns facts.Remote.Sessions. The file takes a lock of the client's, so the read has a time limit.
func (r *remotes) cephSessions() []string {
	var sessions []string
	clients := filepath.Join(r.env.SysDir(), "kernel/debug/ceph")
	for _, client := range sysfs.Names(clients) {
		for line := range strings.Lines(r.guard.Text(procdir.Dir(filepath.Join(clients, client)), "mds_sessions")) {
			if strings.HasPrefix(line, "mds.") {
				sessions = append(sessions, quote.Clean(line))
			}
		}
	}
	slices.Sort(sessions)
	return slices.Compact(sessions)
}
