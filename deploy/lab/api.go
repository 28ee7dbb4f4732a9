package lab

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net/http"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/runtime"
)

func (c *Cluster) open(ctx context.Context, address, path string) (io.ReadCloser, error) {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, "https://"+address+path, nil)
	if err != nil {
		return nil, err
	}
	response, err := c.api.Do(request)
	if err != nil {
		return nil, err
	}
	if response.StatusCode != http.StatusOK {
		_ = response.Body.Close()
		return nil, fmt.Errorf("GET %s: %s", path, response.Status)
	}
	return response.Body, nil
}

func (c *Cluster) ping(ctx context.Context, address, path string) error {
	body, err := c.open(ctx, address, path)
	if err != nil {
		return err
	}
	return body.Close()
}

// Stream opens an API path, such as a watch or a pod's log. The caller must close it.
func (c *Cluster) Stream(ctx context.Context, path string) (io.ReadCloser, error) {
	return c.open(ctx, apiServerAddress, path)
}

// Get reads an API path. It is far cheaper than kubectl, and so fit for polling.
func (c *Cluster) Get(ctx context.Context, path string, into runtime.Object) error {
	body, err := c.Stream(ctx, path)
	if err != nil {
		return err
	}
	defer func() { _ = body.Close() }()
	return json.NewDecoder(body).Decode(into)
}

// Kubectl runs kubectl as an administrator.
func (c *Cluster) Kubectl(ctx context.Context, args ...string) (string, error) {
	return c.Control.Run(ctx, append([]string{"kubectl"}, args...)...)
}

// Create makes objects that have their apiVersion and kind set. It retries, as
// a new namespace admits no pods until it has a service account.
func (c *Cluster) Create(ctx context.Context, objects ...runtime.Object) error {
	var manifest bytes.Buffer
	for _, object := range objects {
		if err := json.NewEncoder(&manifest).Encode(object); err != nil {
			return err
		}
	}
	return Await(ctx, func(ctx context.Context) error {
		_, err := c.Control.feed(ctx, manifest.Bytes(), "kubectl", "apply", "--validate=false", "--filename=-")
		return err
	})
}

// AwaitRunning waits until a pod's containers run.
func (c *Cluster) AwaitRunning(ctx context.Context, namespace, name string) error {
	return Await(ctx, func(ctx context.Context) error {
		var pod corev1.Pod
		if err := c.Get(ctx, "/api/v1/namespaces/"+namespace+"/pods/"+name, &pod); err != nil {
			return err
		}
		return running(pod)
	})
}

func running(pod corev1.Pod) error {
	if statuses := pod.Status.ContainerStatuses; pod.DeletionTimestamp != nil || len(statuses) == 0 || statuses[0].State.Running == nil {
		return fmt.Errorf("pod %s/%s is not running: %+v", pod.Namespace, pod.Name, statuses)
	}
	return nil
}
