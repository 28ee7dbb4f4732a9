package lab

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"regexp"

	corev1 "k8s.io/api/core/v1"
)

var (
	manifestImage = regexp.MustCompile(`(?m)^\s+image: (\S+)$`)
	libsystemd    = regexp.MustCompile(`libsystemd\.so\.0 .*=> (\S+)`)
	library       = regexp.MustCompile(`(/\S+) \(0x`)
)

// InstallAgent applies a manifest as it is. Workers added afterwards get its
// image, made of binary and the machine's libraries.
func (c *Cluster) InstallAgent(ctx context.Context, binary, manifestPath string) error {
	c.say("Building the agent's image, and applying %s", manifestPath)
	manifest, err := os.ReadFile(manifestPath)
	if err != nil {
		return err
	}
	image := manifestImage.FindSubmatch(manifest)
	if image == nil {
		return fmt.Errorf("%s names no image", manifestPath)
	}
	files, err := librariesOf(ctx, binary)
	if err != nil {
		return err
	}
	const entrypoint = "/usr/local/bin/nodesleuth"
	files[entrypoint] = binary
	if err := c.addImage(string(image[1]), fmt.Sprintf(`"Entrypoint": [%q]`, entrypoint), files); err != nil {
		return err
	}
	_, err = c.Control.feed(ctx, manifest, "kubectl", "apply", "--filename=-")
	return err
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
	err = Await(ctx, func(ctx context.Context) error {
		var pods corev1.PodList
		if err := w.cluster.Get(ctx, "/api/v1/namespaces/nodesleuth/pods?fieldSelector=spec.nodeName="+w.Name, &pods); err != nil {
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
