package fault

import (
	"context"

	corev1 "k8s.io/api/core/v1"

	"github.com/nodesleuth/nodesleuth/deploy/lab"
	"github.com/nodesleuth/nodesleuth/deploy/lab/cluster"
)

// ForgetVolumes clears a dead worker's volumesInUse, so that the controller
// asks for their detach now, and not after its six minutes.
func ForgetVolumes(ctx context.Context, w *cluster.Worker) error {
	path := "/api/v1/nodes/" + w.Name
	return lab.Await(ctx, func(ctx context.Context) error {
		var node corev1.Node
		if err := w.Cluster.Get(ctx, path, &node); err != nil {
			return err
		}
		node.Status.VolumesInUse = nil
		return w.Cluster.Put(ctx, path+"/status", &node)
	})
}

// DeleteNode deletes the Node and leaves the worker running. Its pods are deleted after about a minute, unless this is undone first.
// Undoing it restarts the kubelet, which registers only when it starts.
func DeleteNode(ctx context.Context, w *cluster.Worker) (lab.Undo, error) {
	_, err := w.Cluster.Kubectl(ctx, "delete", "node", w.Name)
	return func(ctx context.Context) error {
		if err := w.RestartKubelet(ctx); err != nil {
			return err
		}
		return w.AwaitReady(ctx)
	}, err
}
