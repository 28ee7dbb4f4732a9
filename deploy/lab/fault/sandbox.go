package fault

import (
	"context"
	"strings"

	"github.com/nodesleuth/nodesleuth/deploy/lab"
	"github.com/nodesleuth/nodesleuth/deploy/lab/cluster"
	"github.com/nodesleuth/nodesleuth/deploy/lab/host"
)

// ReplacePauseImage restarts containerd with another image for its sandboxes.
func ReplacePauseImage(w *cluster.Worker, image string) (lab.Undo, error) {
	return reconfigureContainerd(w, func(config string) string { return strings.Replace(config, cluster.WorkloadImage, image, 1) })
}

// RemoveResolvConf restarts the kubelet with a resolv.conf that does not exist, as on a node without systemd-resolved.
func RemoveResolvConf(ctx context.Context, w *cluster.Worker) (lab.Undo, error) {
	const path = "/run/systemd/resolve/resolv.conf"
	w.KubeletFlags = append(w.KubeletFlags, "--resolv-conf="+path)
	return func(context.Context) error { return host.WriteFile(w.Root()+path, "") }, w.RestartKubelet(ctx)
}
