package fault

import (
	"context"
	"fmt"
	"net/http"

	"github.com/nodesleuth/nodesleuth/deploy/lab"
	"github.com/nodesleuth/nodesleuth/deploy/lab/cluster"
)

// HangingImage starts a registry that accepts requests and never answers, and returns the name of an image in it.
// The kubelet pulls one image at a time, so all later pulls wait too. After undo, pulls from it fail.
func HangingImage(ctx context.Context, w *cluster.Worker) (image string, undo lab.Undo, err error) {
	return startRegistry(ctx, w, 5000, func(_ http.ResponseWriter, r *http.Request) { <-r.Context().Done() })
}

// MissingImage starts an empty registry, and returns the name of an image that it does not have.
func MissingImage(ctx context.Context, w *cluster.Worker) (image string, err error) {
	image, _, err = startRegistry(ctx, w, 5001, http.NotFound)
	return image, err
}

// startRegistry listens on the worker's loopback, where containerd does not insist on TLS.
func startRegistry(ctx context.Context, w *cluster.Worker, port int, handler http.HandlerFunc) (image string, stop lab.Undo, err error) {
	server, err := w.ServeLoopback(ctx, port, handler)
	if err != nil {
		return "", nil, err
	}
	w.OnClose(func() { _ = server.Close() })
	return fmt.Sprintf("127.0.0.1:%d/app:1", port), func(context.Context) error { return server.Close() }, nil
}
