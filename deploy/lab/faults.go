package lab

import (
	"context"
	"fmt"
	"net/netip"
	"strconv"
	"syscall"

	corev1 "k8s.io/api/core/v1"
)

// A Mend ends the fault that returned it.
type Mend func(context.Context) error

// DropKubeletTraffic makes the load balancer ignore this worker. Its other routes to the apiserver still work.
func (w *Worker) DropKubeletTraffic(ctx context.Context) (Mend, error) {
	return w.filter(ctx, floatingIP, "drop")
}

// CutOff makes every address of the control plane ignore this worker.
func (w *Worker) CutOff(ctx context.Context) (Mend, error) {
	return w.filter(ctx, subnet+"0/24", "drop")
}

// HideSecondAPIServer makes it ignore this worker, which can still reach it through a proxy.
func (w *Worker) HideSecondAPIServer(ctx context.Context) (Mend, error) {
	return w.filter(ctx, laggingIP, "drop")
}

// filter applies an nftables rule, on the control plane, to this worker's packets to an IP address or a prefix.
func (w *Worker) filter(ctx context.Context, destination, rule string) (Mend, error) {
	control, table := w.cluster.Control, fmt.Sprintf("%s-%d", w.Name, w.filters.Add(1))
	mend := func(ctx context.Context) error { return control.script(ctx, "nft delete table ip %s", table) }
	return mend, control.script(ctx, "nft 'table ip %s { chain in { type filter hook input priority 0; ip saddr %s ip daddr %s %s; }; }'",
		table, w.IP, destination, rule)
}

// LagAuthorizer makes the cluster's second apiserver hear of no new pod,
// and restarts the kubelet behind a proxy that sends it the lookups of volumes.
// The kubelet still learns of its pods from the first. One worker of a cluster can use it at a time.
func (w *Worker) LagAuthorizer(ctx context.Context) (Mend, error) {
	c := w.cluster
	address, err := c.SecondAPIServer(ctx)
	if err != nil {
		return nil, err
	}
	if err := w.divert(ctx, "configmaps|secrets|persistentvolumeclaims|persistentvolumes", address); err != nil {
		return nil, err
	}
	c.say("Freezing the second apiserver's view of pods")
	relay := c.second.podsRelay.cmd.Process
	return func(context.Context) error { return relay.Signal(syscall.SIGCONT) }, relay.Signal(syscall.SIGSTOP)
}

// RefuseConfigMaps restarts the kubelet behind a proxy that answers its requests for ConfigMaps with 503.
func (w *Worker) RefuseConfigMaps(ctx context.Context) (Mend, error) {
	relay := "127.0.0.1:" + w.ownPort(9000)
	mend := func(context.Context) error {
		_, err := w.cluster.startHAProxy("relay-"+w.Name, fmt.Sprintf("listen relay\n\tbind %s\n\tserver main %s\n", relay, apiServerAddress))
		return err
	}
	return mend, w.divert(ctx, "configmaps", relay)
}

// ownPort is a port on the control plane that no other worker uses.
func (w *Worker) ownPort(base int) string {
	return strconv.Itoa(base + int(netip.MustParseAddr(w.IP).As4()[3]))
}

// divert restarts the kubelet behind a proxy that sends its requests for some resources to another address.
func (w *Worker) divert(ctx context.Context, resources, to string) error {
	_, err := w.proxyKubelet(ctx, &Proxy{resources: resources, divertTo: to})
	return err
}

// ForgetVolumes clears a dead worker's volumesInUse, so that the controller
// asks for their detach now, and not after its six minutes.
func (w *Worker) ForgetVolumes(ctx context.Context) error {
	path := "/api/v1/nodes/" + w.Name
	return Await(ctx, func(ctx context.Context) error {
		var node corev1.Node
		if err := w.cluster.Get(ctx, path, &node); err != nil {
			return err
		}
		node.Status.VolumesInUse = nil
		return w.cluster.Put(ctx, path+"/status", &node)
	})
}

// StartClients creates two pods that need the API to mount their volumes: db-0 has a claim, and web-0 a ConfigMap.
func (w *Worker) StartClients(ctx context.Context) error {
	claim, err := w.Claim(ctx, "db", corev1.PersistentVolumeSource{
		HostPath: &corev1.HostPathVolumeSource{Path: "/var/lib/db", Type: new(corev1.HostPathDirectoryOrCreate)},
	})
	if err != nil {
		return err
	}
	configMap, config := w.ConfigMap("web")
	return w.cluster.Create(ctx, configMap, w.Pod("db-0", claim), w.Pod("web-0", config))
}
