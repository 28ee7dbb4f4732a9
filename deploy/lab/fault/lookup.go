package fault

import (
	"context"

	"github.com/nodesleuth/nodesleuth/deploy/lab"
	"github.com/nodesleuth/nodesleuth/deploy/lab/cluster"
)

const volumeResources = "configmaps|secrets|persistentvolumeclaims|persistentvolumes"

// LagAuthorizer keeps the cluster's second apiserver from learning of new pods, and restarts the kubelet behind a proxy
// that sends its volume lookups there. The kubelet still learns of its pods from the first apiserver.
// Only one worker of a cluster can have this fault at a time.
func LagAuthorizer(ctx context.Context, w *cluster.Worker) (lab.Undo, error) {
	return lagAuthorizer(ctx, w, volumeResources)
}

// LagAuthorizerAndTokens is like LagAuthorizer, and also sends token requests to the lagging apiserver.
// From Kubernetes 1.21, that blocks even a pod whose ConfigMaps the node may already read, such as a new agent.
func LagAuthorizerAndTokens(ctx context.Context, w *cluster.Worker) (lab.Undo, error) {
	return lagAuthorizer(ctx, w, volumeResources+"|serviceaccounts")
}

func lagAuthorizer(ctx context.Context, w *cluster.Worker, resources string) (lab.Undo, error) {
	address, err := w.Cluster.SecondAPIServer(ctx)
	if err != nil {
		return nil, err
	}
	if err := divert(ctx, w, resources, address); err != nil {
		return nil, err
	}
	w.Cluster.Announce("Freezing the second apiserver's view of pods")
	return w.Cluster.LagSecondAPIServer()
}

// RefuseConfigMaps restarts the kubelet behind a proxy that answers its requests for ConfigMaps with 503.
func RefuseConfigMaps(ctx context.Context, w *cluster.Worker) (lab.Undo, error) {
	relay := "127.0.0.1:" + ownPort(w, 9000)
	undo := func(context.Context) error {
		_, err := w.Cluster.StartRelay("relay-"+w.Name, relay, cluster.APIServerAddress)
		return err
	}
	return undo, divert(ctx, w, "configmaps", relay)
}
