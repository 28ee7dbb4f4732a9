//go:build root

package e2e

import (
	"context"
	"path/filepath"
	"strings"
	"testing"

	"github.com/nodesleuth/nodesleuth/agent/diagnose"
)

func (n *node) shell(script string, args ...string) string {
	n.t.Helper()
	out, err := n.Run(n.t.Context(), append([]string{"sh", "-ec", script, "sh"}, args...)...)
	must(n.t, err)
	return out
}

// awaitHeard causes a fault that only the kubelet's log tells of, and waits for its Event.
func (n *node) awaitHeard(pod string) {
	n.t.Helper()
	_, absent := n.ConfigMap("absent-" + pod)
	must(n.t, n.cluster.Create(n.t.Context(), n.Pod(pod, absent)))
	must(n.t, mentions(n.awaitEvent("Pod/"+pod, string(diagnose.VolumeSourceMissing)).Message, `configmap "absent-`+pod+`" not found`))
}

// standIn has the worker's real kubelet started by a script, whose process has the name of a distribution's program.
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

// The agent's pod is left running, with no flags, while the kubelet moves its log.
func TestOtherDistributionsLogs(t *testing.T) {
	n := newNode(t, current, "elsewhere")

	// As in RKE2: through a pipe, to a file that the pod has no mount for.
	const file = "/var/lib/rancher/rke2/agent/logs/kubelet.log"
	rke2 := n.standIn("rke2", `
		mkdir -p $(dirname `+file+`); exec 3>>`+file+`
		TZ=Asia/Kathmandu kubelet "$@" 2> >(while IFS= read -r line; do printf '%s\n' "$line" >>`+file+`; done) &
		kubelet=$!; trap 'kill $kubelet; wait $kubelet' TERM; wait $kubelet`)
	must(t, n.RelaunchKubelet("rke2-agent", rke2))
	n.awaitAgentLog(`"file":"` + file + `"`)
	n.awaitHeard("file")
	n.shell(`mv $1 $1.1; gzip $1.1`, file)
	n.awaitHeard("renamed")
	n.shell(`cp $1 $1.1; truncate --size=0 $1`, file)
	n.awaitHeard("truncated")

	// As in k0s: in logrus lines, in the journal, under another unit.
	k0s := n.standIn("k0s", `
		kubelet "$@" 2> >(while IFS= read -r line; do
			line=${line//\\/\\\\}; line=${line//\"/\\\"}
			printf 'time="%(%F %T)T" level=info msg="%s" component=kubelet stream=stderr\n' -1 "${line//$'\t'/\\t}"
		done) &
		kubelet=$!; trap 'kill $kubelet; wait $kubelet' TERM; wait $kubelet`)
	must(t, n.RelaunchKubelet("k0sworker", "systemd-cat", "--identifier=k0s", k0s))
	n.awaitAgentLog(`"unit":"k0sworker.service"`)
	n.awaitHeard("wrapped")

	events, err := n.events(t.Context())
	must(t, err)
	for key, found := range events {
		if !strings.HasPrefix(key, "Pod/") {
			t.Errorf("%s: %s", key, found[0].Message)
		}
	}
	n.wantHistory()
}
