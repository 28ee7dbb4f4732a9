package fault

import (
	"context"
	"fmt"

	"github.com/nodesleuth/nodesleuth/deploy/lab"
	"github.com/nodesleuth/nodesleuth/deploy/lab/cluster"
)

// PathMTU is the largest packet that passes in the faults of this file. A heartbeat is smaller, so they do no harm until
// the kubelet sends or is sent something large, such as a new pod.
const PathMTU = 1000

// LoseLargeRequests drops the worker's large packets to the load balancer, and sends no ICMP error.
func LoseLargeRequests(ctx context.Context, w *cluster.Worker) (lab.Undo, error) {
	return filterTCP(ctx, w, cluster.LoadBalancer, fmt.Sprintf("meta length gt %d drop", PathMTU))
}

// LoseLargeAnswers drops the load balancer's large packets to the worker. It does so in the bridge, where the sender
// does not learn of it. The bridge is left without segmentation offload, so that the rule sees single packets.
func LoseLargeAnswers(ctx context.Context, w *cluster.Worker) (lab.Undo, error) {
	control, table := w.Cluster.Control, "mtu-"+w.Name
	undo := func(ctx context.Context) error { return control.Script(ctx, "nft delete table bridge %s", table) }
	return undo, control.Script(ctx, `
		ip link set lab0 gso_max_segs 1
		nft 'table bridge %s { chain out { type filter hook output priority 0; ip daddr %s tcp sport %d ip length gt %d drop; }; }'`,
		table, w.IP, balancerPort, PathMTU)
}
