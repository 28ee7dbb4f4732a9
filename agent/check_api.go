package agent

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"go.uber.org/zap"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/client-go/rest"

	"github.com/nodesleuth/nodesleuth/agent/internal/kube"
	"github.com/nodesleuth/nodesleuth/probes/facts"
	"github.com/nodesleuth/nodesleuth/probes/kubelet"
	"github.com/nodesleuth/nodesleuth/probes/pods"
)

// apiPatience is how long a check waits for the apiserver before it does without.
const apiPatience = 4 * time.Second

var errNoCredentials = errors.New("no credentials for the API were given; give --kubeconfig, or run it in the agent's pod")

// connect fills in the node's name. If there is no API to be had, it says why, and the client sends nothing.
func connect(ctx context.Context, options *Options) (client rest.Interface, noAPI, err error) {
	if options.NodeName == "" {
		options.NodeName = guessNodeName(*options)
	}
	if options.Kubeconfig == "" && os.Getenv("KUBERNETES_SERVICE_HOST") == "" {
		return withoutAPI(errNoCredentials)
	}
	config, err := kube.LoadConfig(options.Kubeconfig)
	if err != nil && options.Kubeconfig == "" { // A pod need not have a token.
		return withoutAPI(errNoCredentials)
	} else if err != nil {
		return nil, nil, err
	}
	if _, client, err = newClient(config, false, zap.NewNop()); err != nil {
		return nil, nil, err
	}
	ctx, cancel := context.WithTimeout(ctx, apiPatience)
	defer cancel()
	switch err := client.Get().Resource("nodes").Name(options.NodeName).MaxRetries(0).Do(ctx).Error(); {
	case apierrors.IsNotFound(err):
		return nil, nil, fmt.Errorf("there is no Node named %q: set --node-name to the name that kubectl get nodes shows", options.NodeName)
	case err != nil:
		return withoutAPI(fmt.Errorf("the API did not give the Node: %w", err))
	}
	return client, nil, nil
}

type refusal struct{ why error }

func (r refusal) RoundTrip(*http.Request) (*http.Response, error) { return nil, r.why }

func withoutAPI(why error) (client rest.Interface, noAPI, err error) {
	client, err = kube.NewClient(&rest.Config{Host: "apiserver.invalid"}, refusal{why})
	return client, why, err
}

// guessNodeName takes the subject of the kubelet's certificate, which is public, or else what the kubelet would.
func guessNodeName(options Options) string {
	name, _ := os.Hostname()
	finder, err := kubelet.NewFinder(options.procDir(), options.Kubelet)
	if err != nil {
		return name // The probes report it.
	}
	found := finder.Find(time.Now())
	if user, ok := strings.CutPrefix(finder.Credentials(found).Client.User, "system:node:"); ok {
		return user
	}
	cmdline, _ := os.ReadFile(filepath.Join(options.procDir(), strconv.Itoa(found.PID), "cmdline"))
	args := strings.FieldsFunc(string(cmdline), func(r rune) bool { return r == 0 || r == '=' })
	if i := slices.Index(args, "--hostname-override"); i >= 0 && i+1 < len(args) && !strings.HasPrefix(args[i+1], "-") {
		name = args[i+1]
	}
	return strings.ToLower(name)
}

// forCheck lets the node stand in for an API that is not there.
func (p *probes) forCheck(hostRoot string, noAPI error) {
	if p.noAPI = noAPI; noAPI != nil {
		p.groups[slices.Index(p.groups, probeGroup(p.cluster))] = localPods{hostRoot}
	}
}

// localPods read the log.
type localPods struct{ hostRoot string }

func (localPods) start(context.Context, *sync.WaitGroup) {}

func (l localPods) observe(snapshot *facts.Snapshot, found kubelet.Kubelet, now time.Time) {
	snapshot.Pods = pods.Local(l.hostRoot, kubeletDir(l.hostRoot, found), snapshot.Log, now)
}
