// Package kube makes the agent's client for the core API group, and keeps it on a route that works.
// The full clientset and its scheme would cost every node memory for types it never uses.
package kube

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"strconv"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/serializer"
	"k8s.io/apimachinery/pkg/version"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
)

// LoadConfig reads a kubeconfig or, if path is empty, the pod's service account.
func LoadConfig(path string) (*rest.Config, error) {
	if path != "" {
		rules := &clientcmd.ClientConfigLoadingRules{ExplicitPath: path}
		file, err := rules.Load()
		if err != nil {
			return nil, fmt.Errorf("--kubeconfig: %w", err)
		}
		config, err := clientcmd.NewNonInteractiveClientConfig(*file, "", &clientcmd.ConfigOverrides{}, rules).ClientConfig()
		if clientcmd.IsEmptyConfig(err) {
			return nil, fmt.Errorf("--kubeconfig: %s has no current context with a server", path)
		} else if err != nil {
			return nil, fmt.Errorf("--kubeconfig: %s: %w", path, err)
		}
		return config, nil
	}
	config, err := rest.InClusterConfig()
	if errors.Is(err, rest.ErrNotInCluster) {
		return nil, errors.New("not running in a pod: give --kubeconfig")
	} else if err != nil {
		return nil, fmt.Errorf("cannot read the pod's service account; mount its token, or give --kubeconfig: %w", err)
	}
	return config, nil
}

// NewClient does not change config. The transport must add the credentials.
func NewClient(config *rest.Config, transport http.RoundTripper) (*rest.RESTClient, error) {
	scheme := runtime.NewScheme()
	if err := corev1.AddToScheme(scheme); err != nil {
		return nil, err
	}
	config = rest.CopyConfig(config)
	config.APIPath = "/api"
	config.GroupVersion = &corev1.SchemeGroupVersion
	config.NegotiatedSerializer = serializer.NewCodecFactory(scheme).WithoutConversion()
	config.AcceptContentTypes = runtime.ContentTypeProtobuf + "," + runtime.ContentTypeJSON
	return rest.RESTClientForConfigAndClient(config, &http.Client{
		Transport: transport,
		// The transport would add the credentials to a request for any other host too.
		CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
	})
}

// ServerMinor returns 17 for an apiserver of Kubernetes 1.17.
func ServerMinor(ctx context.Context, client rest.Interface) (int, error) {
	body, err := client.Get().AbsPath("/version").SetHeader("Accept", runtime.ContentTypeJSON).MaxRetries(0).DoRaw(ctx)
	if err != nil {
		return 0, err
	}
	var info version.Info
	if err := json.Unmarshal(body, &info); err != nil {
		return 0, err
	}
	// Minor is empty in some builds, and ends in "+" in others.
	_, rest, _ := strings.Cut(info.GitVersion, ".")
	minor, _, _ := strings.Cut(rest, ".")
	return strconv.Atoi(minor)
}
