package fault

import (
	"context"
	"fmt"
	"net"

	corev1 "k8s.io/api/core/v1"

	"github.com/nodesleuth/nodesleuth/deploy/lab/cluster"
	"github.com/nodesleuth/nodesleuth/deploy/lab/host"
	"github.com/nodesleuth/nodesleuth/deploy/lab/install"
)

// connectLoop gives up each connect after 3 s.
func connectLoop(busybox, address string) []string {
	host, port, _ := net.SplitHostPort(address)
	return []string{busybox, "sh", "-c", fmt.Sprintf("while :; do %s nc -w 3 %s %s </dev/null; %[1]s sleep 0.5; done", busybox, host, port)}
}

// KeepConnecting starts a process of the host, named busybox, that connects to an address again and again.
func KeepConnecting(w *cluster.Worker, address string) (*host.Daemon, error) {
	return w.Spawn("client", connectLoop(install.BusyboxPath, address)...)
}

// StartWalledPod runs a pod that keeps connecting to the Service IP, and drops its packets as a NetworkPolicy would.
// It must be the worker's only pod with a network of its own.
func StartWalledPod(ctx context.Context, w *cluster.Worker, name string) error {
	pod := w.Pod(name, corev1.VolumeSource{EmptyDir: &corev1.EmptyDirVolumeSource{}})
	pod.Spec.Containers[0].Command = connectLoop("/bin/busybox", cluster.ServiceAddress)
	if err := w.Cluster.Create(ctx, pod); err != nil {
		return err
	}
	if err := w.Cluster.AwaitRunning(ctx, w.Name, name); err != nil {
		return err
	}
	return w.Script(ctx, `
		nft 'table ip wall { chain in { type filter hook prerouting priority 0; iifname cni0 ip daddr %s drop; }; }'
		nsenter --net=$(echo /run/netns/cni-*) ip route add default via %s1`, cluster.ServiceIP, cluster.PodSubnet)
}
