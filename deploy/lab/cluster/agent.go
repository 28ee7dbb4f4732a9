package cluster

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"regexp"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/nodesleuth/nodesleuth/deploy/lab"
	"github.com/nodesleuth/nodesleuth/deploy/lab/install"
)

var (
	manifestImage = regexp.MustCompile(`(?m)^\s+image: (\S+)$`)
	libsystemd    = regexp.MustCompile(`libsystemd\.so\.0 .*=> (\S+)`)
	library       = regexp.MustCompile(`(/\S+) \(0x`)
)

// InstallAgent applies the manifest for the cluster's version, unchanged: the one at manifestPath,
// or the newest NAME-k8s-1.MINOR.yaml beside it that suits. Workers added afterwards get its image.
func (c *Cluster) InstallAgent(ctx context.Context, binary, manifestPath string) error {
	manifestPath = ManifestFor(manifestPath, c.Release.Minor)
	c.Announce("Building the agent's image, and applying %s", manifestPath)
	manifest, err := os.ReadFile(manifestPath)
	if err != nil {
		return err
	}
	image := manifestImage.FindSubmatch(manifest)
	if image == nil {
		return fmt.Errorf("%s names no image", manifestPath)
	}
	if err := c.AddAgentImage(ctx, binary, string(image[1])); err != nil {
		return err
	}
	_, err = c.Control.RunWithInput(ctx, manifest, "kubectl", "apply", "--filename=-")
	return err
}

// ManifestFor returns the newest variant of the manifest at path that Kubernetes 1.minor supports.
func ManifestFor(path string, minor int) string {
	for ; minor > 0; minor-- {
		variant := fmt.Sprintf("%s-k8s-1.%d.yaml", strings.TrimSuffix(path, ".yaml"), minor)
		if _, err := os.Stat(variant); err == nil {
			return variant
		}
	}
	return path
}

// AddAgentImage gives the workers added afterwards an image made of binary and the machine's libraries.
func (c *Cluster) AddAgentImage(ctx context.Context, binary, name string) error {
	files, err := librariesOf(ctx, binary)
	if err != nil {
		return err
	}
	const entrypoint = "/usr/local/bin/nodesleuth"
	files[entrypoint], files["/usr/bin/sleep"] = binary, install.BusyboxPath // The pod's postStart hook may run sleep.
	return c.addImage(name, fmt.Sprintf(`"Entrypoint": [%q]`, entrypoint), files)
}

// librariesOf adds libsystemd, which is loaded at run time, to what ldd shows.
func librariesOf(ctx context.Context, binary string) (map[string]string, error) {
	if _, err := os.Stat(binary); err != nil {
		return nil, fmt.Errorf("run make build first: %w", err)
	}
	cache, _ := exec.CommandContext(ctx, "/sbin/ldconfig", "--print-cache").Output()
	found := libsystemd.FindSubmatch(cache)
	if found == nil {
		return nil, errors.New("libsystemd.so.0 is not installed")
	}
	needed, err := exec.CommandContext(ctx, "ldd", binary, string(found[1])).Output()
	if err != nil {
		return nil, fmt.Errorf("%s must be built with cgo: ldd: %w", binary, err)
	}
	files := map[string]string{string(found[1]): string(found[1])}
	for _, match := range library.FindAllSubmatch(needed, -1) {
		files[string(match[1])] = string(match[1])
	}
	return files, nil
}

// AwaitAgent waits until the DaemonSet's pod runs on the worker, and returns it.
func (w *Worker) AwaitAgent(ctx context.Context) (pod corev1.Pod, err error) {
	err = lab.Await(ctx, func(ctx context.Context) error {
		var pods corev1.PodList
		if err := w.Cluster.Get(ctx, "/api/v1/namespaces/nodesleuth/pods?fieldSelector=spec.nodeName="+w.Name, &pods); err != nil {
			return err
		}
		if len(pods.Items) != 1 {
			return fmt.Errorf("%s has %d agents", w.Name, len(pods.Items))
		}
		pod = pods.Items[0]
		return running(pod)
	})
	return pod, err
}

// AddProgramImage gives the workers added from now on an image that runs binary, and includes libsystemd.
func (c *Cluster) AddProgramImage(ctx context.Context, name, binary string) error {
	files, err := librariesOf(ctx, binary)
	if err != nil {
		return err
	}
	const entrypoint = "/program"
	files[entrypoint] = binary
	return c.addImage(name, fmt.Sprintf(`"Entrypoint": [%q]`, entrypoint), files)
}
