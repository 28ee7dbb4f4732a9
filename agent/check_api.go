package agent

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"os"
	"time"

	"go.uber.org/zap"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/client-go/rest"

	"github.com/nodesleuth/nodesleuth/agent/internal/kube"
	"github.com/nodesleuth/nodesleuth/probes/facts"
)

// maxAPIWait is how long a check waits for the apiserver before it does without.
const maxAPIWait = 4 * time.Second

var errNoCredentials = errors.New("no credentials for the API were given; give --kubeconfig, or run it in the agent's pod")

// connect checks that the API answers. If it does not, noAPI says why, and the client sends nothing.
func connect(ctx context.Context, options Options) (client rest.Interface, noAPI facts.NoAPI, err error) {
	if options.Kubeconfig == "" && os.Getenv("KUBERNETES_SERVICE_HOST") == "" {
		return withoutAPI(errNoCredentials)
	}
	config, err := kube.LoadConfig(options.Kubeconfig)
	if err != nil && options.Kubeconfig == "" { // A pod need not have a token.
		return withoutAPI(errNoCredentials)
	} else if err != nil {
		return nil, noAPI, err
	}
	if _, client, err = newClient(config, false, zap.NewNop()); err != nil {
		return nil, noAPI, err
	}
	ctx, cancel := context.WithTimeout(ctx, maxAPIWait)
	defer cancel()
	switch err := client.Get().Resource("nodes").Name(options.NodeName).MaxRetries(0).Do(ctx).Error(); {
	case apierrors.IsNotFound(err):
		return nil, noAPI, fmt.Errorf("there is no Node named %q: set --node-name to the name that kubectl get nodes shows", options.NodeName)
	case err != nil:
		return withoutAPI(fmt.Errorf("the API did not give the Node: %w", err))
	}
	return client, noAPI, nil
}

// refusal is a transport that fails every request.
type refusal struct{ why error }

func (r refusal) RoundTrip(*http.Request) (*http.Response, error) { return nil, r.why }

func withoutAPI(why error) (rest.Interface, facts.NoAPI, error) {
	client, err := kube.NewClient(&rest.Config{Host: "apiserver.invalid"}, refusal{why})
	return client, facts.NoAPI{Cause: why.Error(), NoCredentials: errors.Is(why, errNoCredentials)}, err
}
