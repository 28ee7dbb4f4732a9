package fault

import (
	"archive/tar"
	"bytes"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"net/http"
	"os"
	"path"
	"runtime"
	"slices"
	"strconv"
	"time"

	"github.com/nodesleuth/nodesleuth/deploy/lab"
	"github.com/nodesleuth/nodesleuth/deploy/lab/cluster"
	"github.com/nodesleuth/nodesleuth/deploy/lab/install"
)

// SlowImage starts a registry that sends the layer of a working image evenly over some time, and returns that image's name.
func SlowImage(ctx context.Context, w *cluster.Worker, takes time.Duration) (image string, err error) {
	return serveImage(ctx, w, 5002, func(out http.ResponseWriter, r *http.Request, layer []byte) {
		const parts = 200
		ticker := time.NewTicker(takes / parts)
		defer ticker.Stop()
		for part := range slices.Chunk(layer, len(layer)/parts) {
			if _, err := out.Write(part); err != nil || r.Context().Err() != nil {
				return
			}
			<-ticker.C
		}
	})
}

// StallingImage starts a registry that sends half of a working image's layer, and the rest only after undo.
func StallingImage(ctx context.Context, w *cluster.Worker) (image string, undo lab.Undo, err error) {
	stalled, resume := context.WithCancel(ctx)
	image, err = serveImage(ctx, w, 5003, func(out http.ResponseWriter, _ *http.Request, layer []byte) {
		_, _ = out.Write(layer[:len(layer)/2]) // The runtime reports a short layer.
		<-stalled.Done()
		_, _ = out.Write(layer[len(layer)/2:])
	})
	return image, func(context.Context) error { resume(); return nil }, err
}

// serveImage serves busybox in a layer that has the port in it, so that no worker has that layer already.
func serveImage(ctx context.Context, w *cluster.Worker, port int, send func(http.ResponseWriter, *http.Request, []byte)) (string, error) {
	busybox, err := os.ReadFile(install.BusyboxPath)
	if err != nil {
		return "", err
	}
	var layer bytes.Buffer
	archive := tar.NewWriter(&layer)
	headerErr := archive.WriteHeader(&tar.Header{Name: "bin/busybox", Mode: 0o755, Size: int64(len(busybox)), ModTime: time.Unix(int64(port), 0)})
	_, err = archive.Write(busybox)
	if err := errors.Join(headerErr, err, archive.Close()); err != nil {
		return "", err
	}
	const media = "application/vnd.oci.image."
	digest := func(content []byte) string { return fmt.Sprintf("sha256:%x", sha256.Sum256(content)) }
	describe := func(kind string, content []byte) string {
		return fmt.Sprintf(`{"mediaType": %q, "digest": %q, "size": %d}`, media+kind, digest(content), len(content))
	}
	config := fmt.Appendf(nil, `{"architecture": %q, "os": "linux", "config": {"Cmd": ["/bin/busybox", "sleep", "1000000"]}, "rootfs": {"type": "layers", "diff_ids": [%q]}}`,
		runtime.GOARCH, digest(layer.Bytes()))
	manifest := fmt.Appendf(nil, `{"schemaVersion": 2, "config": %s, "layers": [%s]}`, describe("config.v1+json", config), describe("layer.v1.tar", layer.Bytes()))

	image, _, err := startRegistry(ctx, w, port, func(out http.ResponseWriter, r *http.Request) {
		content := manifest
		switch path.Base(r.URL.Path) {
		case digest(layer.Bytes()):
			out.Header().Set("Content-Length", strconv.Itoa(layer.Len()))
			send(out, r, layer.Bytes())
			return
		case digest(config):
			content = config
		}
		out.Header().Set("Content-Type", media+"manifest.v1+json")
		out.Header().Set("Content-Length", strconv.Itoa(len(content)))
		out.Header().Set("Docker-Content-Digest", digest(content))
		_, _ = out.Write(content) // The runtime retries.
	})
	return image, err
}
