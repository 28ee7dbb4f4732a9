// Package kube makes the agent's client for the core API group, and keeps it on a route that works.
// The full clientset and its scheme would cost every node memory for types it never uses.
//
// The routes are the configured address, the Service IP, the kubelet's address and each apiserver, in that order. A route
// works if it gives the agent's own Node, which takes credentials, permissions and etcd. One that answers 429 works too,
// since leaving it would only move its load. Without a CA, only the first route is used. An HTTP proxy applies to it alone.
package kube

import (
	"errors"
	"fmt"
	"net/http"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/serializer"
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
