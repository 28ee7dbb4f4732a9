package savedlog

import "github.com/nodesleuth/nodesleuth/probes/internal/logs/kubeletlog"

// isSuccessBefore reports whether the message tells of a success, and the next line of a failure. Such a line is no part of it.
func (m *message) isSuccessBefore(next string) bool {
	_, isSuccess := kubeletlog.Reached(m.lines[0])
	return (isSuccess || m.event.reason == "Scheduled") && kubeletlog.MayHaveSignal(next)
}
