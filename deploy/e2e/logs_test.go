//go:build root

package e2e

import (
	"context"
	"path/filepath"
)

func (n *node) shell(script string, args ...string) string {
	n.t.Helper()
	out, err := n.Run(n.t.Context(), append([]string{"sh", "-ec", script, "sh"}, args...)...)
	must(n.t, err)
	return out
}

// awaitLogIsRead causes a fault that shows only in the kubelet's log, and waits for its Event.
func (n *node) awaitLogIsRead(pod string) {
	n.t.Helper()
	_, absent := n.ConfigMap("absent-" + pod)
	must(n.t, n.cluster.Create(n.t.Context(), n.Pod(pod, absent)))
	must(n.t, mentions(said(n.awaitEvent("Pod/"+pod, "VolumeSourceMissing")), `configmap "absent-`+pod+`" not found`))
}

// standIn starts the worker's real kubelet from a script, so that its process is named like a distribution's program.
func (n *node) standIn(program, script string) string {
	n.t.Helper()
	path := filepath.Join("/var/lib/stand-in", program)
	// Another process writes it: a file that this one has open could be inherited by a fork, and fail to run.
	n.shell(`mkdir -p $(dirname "$1"); printf '#!/bin/bash\n%s\n' "$2" >"$1"; chmod +x "$1"`, path, script)
	return path
}

func (n *node) awaitAgentLog(parts ...string) {
	n.t.Helper()
	await(n.t, func(context.Context) error {
		return mentions(n.shell(`grep -h kubelet /var/log/pods/nodesleuth_*/*/*.log`), parts...)
	})
}
