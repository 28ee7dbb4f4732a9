// Package cluster gives the answers of kubectl sleuth. It changes nothing in the cluster.
//
// Each command has a view: the objects that a Client has read. Its Report method turns those into facts, has
// package diagnose judge them, and joins the findings to those that the agents report. It does no I/O and has no clock.
//
// A read that fails is no error: its result is marked as not known, and Basis.Unseen says why.
package cluster

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/runtime/serializer"
	"k8s.io/apimachinery/pkg/util/version"
	"k8s.io/client-go/rest"
)

// Agents says how to reach the nodes' agents.
type Agents struct {
	Namespace string
	Port      int
	// Timeout bounds the wait for a connection to one, which a dead node never gives.
	Timeout time.Duration
}

// Client is safe for concurrent use.
type Client struct {
	api    *rest.RESTClient
	config *rest.Config
	agents Agents
	// KubectlFlags are passed on in each Basis.
	KubectlFlags []string
}

const defaultRequestTimeout = time.Minute

// NewClient does not change config.
func NewClient(config *rest.Config, agents Agents) (*Client, error) {
	scheme := runtime.NewScheme()
	metav1.AddToGroupVersion(scheme, schema.GroupVersion{Version: "v1"})
	config = rest.CopyConfig(config)
	config.NegotiatedSerializer = serializer.NewCodecFactory(scheme).WithoutConversion()
	config.WarningHandler = rest.NoWarnings{}
	config.Timeout = cmp.Or(config.Timeout, defaultRequestTimeout)
	config.QPS, config.Burst = 50, 100
	api, err := rest.UnversionedRESTClientFor(config)
	return &Client{api: api, config: config, agents: agents}, err
}

// Basis is what every answer rests on.
type Basis struct {
	// Now is by the apiserver's clock, when the reading ended.
	Now time.Time
	// Version is the apiserver's. It is nil if it is not known.
	Version *version.Version `json:"-"`
	// Release is Version as text, for a recorded scene.
	Release string
	// KubectlFlags choose the cluster, so that a pasted command goes to the same one.
	KubectlFlags []string `json:"-"`
	// Unseen has a sentence for each thing that could not be read.
	Unseen []string
}

// reader makes the requests of one command, and keeps a list of those that failed.
type reader struct {
	*Client
	ctx     context.Context
	skew    time.Duration
	version *version.Version

	// roster is nil unless the command asks many agents.
	roster *roster
	// allPods is nil unless the command has listed every pod of the cluster.
	allPods []corev1.Pod

	mu     sync.Mutex
	unseen []string

	// sandboxChanges has the kubelets' Events of lost sandboxes, which one request gives for all nodes.
	sandboxChanges     []corev1.Event
	readSandboxChanges sync.Once
}

// trustedSkew is more than the rounding of a Date header, and the time that it takes to arrive.
const trustedSkew = 5 * time.Second

// begin fails if the apiserver cannot be reached, or does not accept the credentials.
func (c *Client) begin(ctx context.Context) (*reader, error) {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, c.api.Get().AbsPath("/version").URL().String(), nil)
	if err != nil {
		return nil, err
	}
	response, err := c.api.Client.Do(request)
	if err != nil {
		return nil, fmt.Errorf("cannot reach the apiserver: %w", err)
	}
	defer func() { _ = response.Body.Close() }()
	if response.StatusCode == http.StatusUnauthorized {
		return nil, errors.New("the apiserver does not accept your credentials; log in again")
	}

	r := &reader{Client: c, ctx: ctx}
	if date, err := http.ParseTime(response.Header.Get("Date")); err == nil && time.Until(date).Abs() > trustedSkew {
		r.skew = time.Until(date)
	}
	var info struct{ GitVersion string }
	if err = json.NewDecoder(response.Body).Decode(&info); err == nil {
		r.version, err = version.ParseGeneric(info.GitVersion)
	}
	if err != nil {
		r.miss("The version of Kubernetes", fmt.Errorf("the apiserver's answer (%s) gives none", response.Status))
	}
	return r, nil
}

func (r *reader) now() time.Time { return time.Now().Add(r.skew) }

// end fails if the command was interrupted, since every later read has then failed for that reason alone.
func (r *reader) end() (Basis, error) {
	return Basis{Now: r.now(), Version: r.version, Release: r.version.String(), KubectlFlags: r.KubectlFlags, Unseen: append([]string{}, r.unseen...)}, r.ctx.Err()
}

// miss records that something could not be read.
func (r *reader) miss(what string, err error) {
	sentence := fmt.Sprintf("%s: %s.", what, explain(err))
	r.mu.Lock()
	defer r.mu.Unlock()
	if !slices.Contains(r.unseen, sentence) {
		r.unseen = append(r.unseen, sentence)
	}
}

// explain leaves out the start of a refusal, which only repeats the rest.
func explain(err error) string {
	if text := err.Error(); apierrors.IsForbidden(err) {
		return cutThrough(text, "is forbidden: ")
	}
	return err.Error()
}
