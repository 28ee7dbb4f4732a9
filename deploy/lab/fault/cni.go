package fault

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"strings"

	"github.com/nodesleuth/nodesleuth/deploy/lab"
	"github.com/nodesleuth/nodesleuth/deploy/lab/cluster"
	"github.com/nodesleuth/nodesleuth/deploy/lab/host"
)

// CNICommand is what the container runtime asks of a CNI plugin.
type CNICommand string

// The runtime sends ADD before it starts a pod's sandbox, and DEL after it has stopped it.
const (
	CNIAdd CNICommand = "ADD"
	CNIDel CNICommand = "DEL"
)

// AllPods stands for every pod in a list of their names.
const AllPods = "ALL"

// cniFaultDir has a file for each fault, named COMMAND.POD.hang or COMMAND.POD.error.
const cniFaultDir = "/run/cni-faults"

// faultyBridge applies the calling pod's fault, if it has one, and otherwise runs the real plugin.
const faultyBridge = `#!/bin/sh
pod=${CNI_ARGS##*K8S_POD_NAME=}
for name in "${pod%%;*}" ` + AllPods + `; do
	fault=` + cniFaultDir + `/$CNI_COMMAND.$name
	while [ -e "$fault.hang" ]; do sleep 1; done
	if cat "$fault.error" 2>/dev/null; then exit 1; fi
done
exec /usr/lib/cni/bridge
`

// FailCNI makes the worker's CNI plugin answer a command with an error message, for the pods with these names.
// A kubelet before 1.22 removes a pod even if DEL fails.
func FailCNI(ctx context.Context, w *cluster.Worker, command CNICommand, message string, pods ...string) (lab.Undo, error) {
	// The CNI specification leaves the codes from 100 to the plugins.
	answer, err := json.Marshal(struct {
		Code    int    `json:"code"`
		Message string `json:"msg"`
	}{100, message})
	if err != nil {
		return nil, err
	}
	return addCNIFault(ctx, w, command, "error", string(answer), pods)
}

// HangCNI keeps the worker's CNI plugin from answering a command, for the pods with these names.
// The kubelet gives up on ADD after four minutes, and on DEL after two.
func HangCNI(ctx context.Context, w *cluster.Worker, command CNICommand, pods ...string) (lab.Undo, error) {
	return addCNIFault(ctx, w, command, "hang", "", pods)
}

func addCNIFault(ctx context.Context, w *cluster.Worker, command CNICommand, kind, content string, pods []string) (lab.Undo, error) {
	// The plugin is replaced by a rename, because the runtime may call it at any moment.
	if _, err := w.RunWithInput(ctx, []byte(faultyBridge), "sh", "-ec",
		`new=$(mktemp -p "$0"); cat >"$new"; chmod +x "$new"; mv "$new" "$0/bridge"`, cluster.CNIPluginDir); err != nil {
		return nil, err
	}
	forEachFile := func(do func(path string) error) (err error) {
		for _, pod := range pods {
			err = errors.Join(err, do(fmt.Sprintf("%s%s/%s.%s.%s", w.Root(), cniFaultDir, command, pod, kind)))
		}
		return err
	}
	undo := func(context.Context) error { return forEachFile(os.Remove) }
	return undo, forEachFile(func(path string) error { return host.WriteFile(path, content) })
}

// ExhaustPodIPs reserves every free address of the worker's host-local range for a sandbox that does not exist,
// as leaks do over time. Running pods keep their addresses.
func ExhaustPodIPs(ctx context.Context, w *cluster.Worker) (lab.Undo, error) {
	const reservations, owner = "/var/lib/cni/networks/lab", "leaked-sandbox"
	undo := func(ctx context.Context) error {
		return w.Script(ctx, "grep -lx %s %s/* | xargs rm", owner, reservations)
	}
	return undo, w.Script(ctx, `
		mkdir -p %s; cd %[1]s
		exec 3>>lock; flock 3
		for address in $(seq -f %s%%g 2 254); do [ -e $address ] || printf %s >$address; done`, reservations, cluster.PodSubnet, owner)
}

// LeaveOnePodIP shrinks the worker's range to its first address. Pods that run keep theirs.
func LeaveOnePodIP(w *cluster.Worker) (lab.Undo, error) {
	path := w.Root() + "/run/cni/lab.conflist"
	undo := func(context.Context) error { return host.WriteFile(path, cluster.CNIConfig) }
	return undo, host.WriteFile(path, strings.Replace(cluster.CNIConfig, `"subnet"`, `"rangeEnd": "`+cluster.PodSubnet+`2", "subnet"`, 1))
}

// RemoveCNIPlugin takes one plugin's binary off the worker.
func RemoveCNIPlugin(ctx context.Context, w *cluster.Worker, name string) (lab.Undo, error) {
	const move = "cd %s; mv %s %s"
	undo := func(ctx context.Context) error { return w.Script(ctx, move, cluster.CNIPluginDir, name+".gone", name) }
	return undo, w.Script(ctx, move, cluster.CNIPluginDir, name, name+".gone")
}

// StaleBridge gives the pods' bridge the address of another range, as a node has that rejoins with a new one. A pod must have run before.
func StaleBridge(ctx context.Context, w *cluster.Worker) (lab.Undo, error) {
	const readdress = "ip -4 address flush dev cni0; ip address add %s1/24 dev cni0"
	return func(ctx context.Context) error { return w.Script(ctx, readdress, cluster.PodSubnet) }, w.Script(ctx, readdress, "10.78.1.")
}

// RemoveCNIConfig deletes the worker's only network configuration.
func RemoveCNIConfig(ctx context.Context, w *cluster.Worker) (lab.Undo, error) {
	path := w.Root() + "/run/cni/lab.conflist"
	config, err := os.ReadFile(path)
	if err != nil {
		return nil, err
	}
	return func(context.Context) error { return host.WriteFile(path, string(config)) }, w.Script(ctx, "rm /run/cni/lab.conflist")
}
