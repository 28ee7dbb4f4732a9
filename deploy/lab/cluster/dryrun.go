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

// RehearsalAgent is the user agent of Rehearse, which tells its requests from the agent's in the audit log.
const RehearsalAgent = "nodesleuth-lab"

// Rehearse sends a POST, or a strategic merge PATCH, with a token as its only credentials. The apiserver
// takes it through authorization and admission, and stores nothing. A refusal is an error with the apiserver's words.
func (c *Cluster) Rehearse(ctx context.Context, token, method, path, body string) error {
	client, err := rest.HTTPClientFor(&rest.Config{
		Dial: c.Control.Dial, Proxy: http.ProxyURL(nil), BearerToken: token, UserAgent: RehearsalAgent,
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
	_ = json.NewDecoder(response.Body).Decode(&status) // The code says enough without it.
	return fmt.Errorf("%s: %s", response.Status, status.Message)
}
