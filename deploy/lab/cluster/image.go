package cluster

import (
	"archive/tar"
	"bytes"
	"crypto/sha256"
	"errors"
	"fmt"
	"maps"
	"os"
	"runtime"
	"slices"
	"strings"

	"github.com/nodesleuth/nodesleuth/deploy/lab/install"
)

const (
	// WorkloadImage ignores SIGTERM. It is also the image of each pod's sandbox, except under systemd.
	WorkloadImage = "registry.invalid/busybox:lab"
	// PauseImage ends on SIGTERM. At a reboot, systemd would wait 90 s for a sandbox that did not.
	PauseImage = "registry.invalid/pause:lab"
)

func (c *Cluster) addBusyboxImages() error {
	files := map[string]string{"/bin/busybox": install.BusyboxPath}
	return errors.Join(
		c.addImage(WorkloadImage, `"Cmd": ["/bin/busybox", "sleep", "1000000"]`, files),
		c.addImage(PauseImage, `"Cmd": ["/bin/busybox", "sh", "-c", "trap exit TERM; /bin/busybox sleep 1000000 & wait"]`, files),
	)
}

// addImage builds a one-layer image, from paths in it to files of the machine, for the workers added from now on.
func (c *Cluster) addImage(name, config string, files map[string]string) error {
	contents := map[string][]byte{}
	for path, source := range files {
		content, err := os.ReadFile(source)
		if err != nil {
			return err
		}
		contents[strings.TrimPrefix(path, "/")] = content
	}
	layer, err := archive(contents)
	if err != nil {
		return err
	}
	image, err := archive(map[string][]byte{
		"layer.tar":     layer,
		"manifest.json": fmt.Appendf(nil, `[{"Config": "config.json", "RepoTags": [%q], "Layers": ["layer.tar"]}]`, name),
		"config.json": fmt.Appendf(nil, `{"architecture": %q, "os": "linux", "config": {%s}, "rootfs": {"type": "layers", "diff_ids": ["sha256:%x"]}}`,
			runtime.GOARCH, config, sha256.Sum256(layer)),
	})
	if err != nil {
		return err
	}

	c.mu.Lock()
	defer c.mu.Unlock()
	path := c.box.Path(fmt.Sprintf("image-%d.tar", len(c.images)))
	c.images = append(c.images, path)
	return os.WriteFile(path, image, 0o600)
}

// AddImageArchive gives the workers added from now on the images in a file, as docker save writes it.
func (c *Cluster) AddImageArchive(path string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.images = append(c.images, path)
}

// Images returns the paths of the archives that a new worker imports.
func (c *Cluster) Images() []string {
	c.mu.Lock()
	defer c.mu.Unlock()
	return slices.Clone(c.images)
}

func archive(files map[string][]byte) ([]byte, error) {
	var buffer bytes.Buffer
	writer := tar.NewWriter(&buffer)
	for _, name := range slices.Sorted(maps.Keys(files)) {
		if err := writer.WriteHeader(&tar.Header{Name: name, Mode: 0o755, Size: int64(len(files[name]))}); err != nil {
			return nil, err
		}
		if _, err := writer.Write(files[name]); err != nil {
			return nil, err
		}
	}
	err := writer.Close()
	return buffer.Bytes(), err
}
