package cluster

import (
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"
)

// DryRunUserAgent marks the requests of DryRun in the audit log.
const DryRunUserAgent = "nodesleuth-lab"

// DryRun sends a POST, or a strategic merge PATCH, with a token as its only credentials. The apiserver
// authorizes and admits it, but stores nothing. If it refuses, the error has its message.
func (c *Cluster) DryRun(ctx context.Context, token, method, path, body string) error {
	client, err := rest.HTTPClientFor(&rest.Config{
		Dial: c.Control.Dial, Proxy: http.ProxyURL(nil), BearerToken: token, UserAgent: DryRunUserAgent,
		TLSClientConfig: rest.TLSClientConfig{CAFile: c.PEM("ca")},
	})
	if err != nil {
		return err
	}
	request, err := http.NewRequestWithContext(ctx, method, "https://"+APIServerAddress+path+"?dryRun=All", strings.NewReader(body))
	if err != nil {
		return err
	}
	request.Close = true
	request.Header.Set("Content-Type", "application/json")
	if method == http.MethodPatch {
		request.Header.Set("Content-Type", "application/strategic-merge-patch+json")
	}
	response, err := client.Do(request)
	if err != nil {
		return err
	}
	defer func() { _ = response.Body.Close() }()
	if response.StatusCode < http.StatusMultipleChoices {
		return nil
	}
	var status metav1.Status
	_ = json.NewDecoder(response.Body).Decode(&status) // The status code is enough if the body cannot be read.
	return fmt.Errorf("%s: %s", response.Status, status.Message)
}
