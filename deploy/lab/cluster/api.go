package cluster

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/nodesleuth/nodesleuth/deploy/lab"
)

// AttachmentsPath is the API path of VolumeAttachments.
const AttachmentsPath = "/apis/storage.k8s.io/v1/volumeattachments"

func (c *Cluster) open(ctx context.Context, address, path string) (io.ReadCloser, error) {
	return c.send(ctx, http.MethodGet, address, path, nil)
}

func (c *Cluster) send(ctx context.Context, method, address, path string, body io.Reader) (io.ReadCloser, error) {
	request, err := http.NewRequestWithContext(ctx, method, "https://"+address+path, body)
	if err != nil {
		return nil, err
	}
	request.Header.Set("Content-Type", "application/json")
	if method == http.MethodPatch {
		request.Header.Set("Content-Type", "application/merge-patch+json")
	}
	response, err := c.api.Do(request)
	if err != nil {
		return nil, err
	}
	if response.StatusCode != http.StatusOK {
		_ = response.Body.Close()
		return nil, fmt.Errorf("%s %s: %s", method, path, response.Status)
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
	return c.open(ctx, APIServerAddress, path)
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

// Put replaces the object at an API path. It fails if the object has changed since it was read.
func (c *Cluster) Put(ctx context.Context, path string, object runtime.Object) error {
	content, err := json.Marshal(object)
	if err != nil {
		return err
	}
	return c.Request(ctx, http.MethodPut, path, string(content))
}

// Request sends JSON to an API path, and requires the status 200. A PATCH is a JSON merge patch.
func (c *Cluster) Request(ctx context.Context, method, path, content string) error {
	body, err := c.send(ctx, method, APIServerAddress, path, strings.NewReader(content))
	if err != nil {
		return err
	}
	return body.Close()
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
	return lab.Await(ctx, func(ctx context.Context) error {
		_, err := c.Control.RunWithInput(ctx, manifest.Bytes(), "kubectl", "apply", "--validate=false", "--filename=-")
		return err
	})
}

// AwaitRunning waits until a pod's containers run.
func (c *Cluster) AwaitRunning(ctx context.Context, namespace, name string) error {
	return lab.Await(ctx, func(ctx context.Context) error {
		var pod corev1.Pod
		if err := c.Get(ctx, "/api/v1/namespaces/"+namespace+"/pods/"+name, &pod); err != nil {
			return err
		}
		return running(pod)
	})
}

// AwaitGone waits until a pod's object has been removed.
func (c *Cluster) AwaitGone(ctx context.Context, namespace, name string) error {
	return lab.Await(ctx, func(ctx context.Context) error {
		var pods corev1.PodList
		err := c.Get(ctx, "/api/v1/namespaces/"+namespace+"/pods?fieldSelector=metadata.name="+name, &pods)
		if len(pods.Items) > 0 {
			return fmt.Errorf("pod %s/%s is still there", namespace, name)
		}
		return err
	})
}

func running(pod corev1.Pod) error {
	if statuses := pod.Status.ContainerStatuses; pod.DeletionTimestamp != nil || len(statuses) == 0 || statuses[0].State.Running == nil {
		return fmt.Errorf("pod %s/%s is not running: %+v", pod.Namespace, pod.Name, statuses)
	}
	return nil
}
