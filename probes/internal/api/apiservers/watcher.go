// Package apiservers follows the Service "kubernetes": its cluster IP, and the apiservers behind it.
package apiservers

import (
	"cmp"
	"context"
	"fmt"
	"net/netip"
	"slices"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"

	"github.com/nodesleuth/nodesleuth/probes/facts"
	"github.com/nodesleuth/nodesleuth/probes/internal/objectwatch"
	"github.com/nodesleuth/nodesleuth/probes/retry"
)

const (
	name           = "kubernetes"
	portName       = "https"
	requestTimeout = 10 * time.Second

	// The pause between watches doubles while they fail or end within a minute.
	minPause = time.Second
	maxPause = 15 * time.Second
	// The addresses seldom change, so they can wait for an apiserver that is overloaded.
	minThrottled, maxThrottled = 15 * time.Second, 2 * time.Minute
	// refusedPause keeps an agent without the permission from asking often.
	refusedPause = 5 * time.Minute
)

type endpointsObject = corev1.Endpoints //nolint:staticcheck // EndpointSlice v1 is unknown before 1.21.

// State is the facts with their health.
type State struct {
	facts.APIServers
	Health facts.Health
}

// Watcher keeps one watch, on the Endpoints default/kubernetes. An apiserver
// writes those itself in every version, and they need no second API group.
type Watcher struct {
	client rest.Interface

	mu    sync.Mutex
	known State
}

// NewWatcher takes a client for the core API group. It does nothing until Run.
func NewWatcher(client rest.Interface) *Watcher { return &Watcher{client: client} }

// Observe returns the addresses as last seen. They are kept when the watch fails, and Health then says so.
// It is safe for concurrent use.
func (w *Watcher) Observe() State {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.known
}

func (w *Watcher) change(apply func(*State)) {
	w.mu.Lock()
	defer w.mu.Unlock()
	apply(&w.known)
}

// Run blocks until ctx ends.
func (w *Watcher) Run(ctx context.Context) {
	objectwatch.Watch[endpointsObject]{
		Request: w.request, Name: name, Changed: w.recordEndpoints, Ended: w.recordEnd,
		Backoff: retry.NewBackoff(minPause, maxPause), ResetAfter: time.Minute,
		Throttled: retry.NewBackoff(minThrottled, maxThrottled), ForbiddenPause: refusedPause,
	}.Run(ctx)
}

// request reads the Service first, unless its address is known.
func (w *Watcher) request(ctx context.Context) (_ *rest.Request, err error) {
	if !w.Observe().Service.IsValid() {
		err = w.readService(ctx)
	}
	return w.get("endpoints"), err
}

func (w *Watcher) recordEndpoints(endpoints *endpointsObject) {
	addresses := addressesOf(cmp.Or(endpoints, new(endpointsObject)))
	w.change(func(known *State) { known.Health, known.Endpoints = facts.Healthy(), addresses })
}

func (w *Watcher) recordEnd(err error) {
	switch {
	case err == nil:
		return
	case apierrors.IsForbidden(err):
		err = fmt.Errorf("the agent needs get on the Service and watch on the Endpoints default/kubernetes; apply the RBAC in deploy/nodesleuth.yaml: %w", err)
	default:
		err = fmt.Errorf("the list of apiservers may be stale: %w", err)
	}
	w.change(func(known *State) { known.Health = known.Health.After(err, time.Now()) })
}

// get hides warnings: from 1.33, each response about Endpoints says that they are deprecated.
func (w *Watcher) get(resource string) *rest.Request {
	return w.client.Get().Namespace(metav1.NamespaceDefault).Resource(resource).WarningHandler(rest.NoWarnings{}).MaxRetries(0)
}

func (w *Watcher) readService(ctx context.Context) error {
	var service corev1.Service
	if err := w.get("services").Name(name).Param("resourceVersion", "0").Timeout(requestTimeout).Do(ctx).Into(&service); err != nil {
		return err
	}
	for _, port := range service.Spec.Ports {
		if address, ok := addressOf(service.Spec.ClusterIP, port.Port); ok && (port.Name == portName || len(service.Spec.Ports) == 1) {
			w.change(func(known *State) { known.Service = address })
		}
	}
	return nil
}

func addressesOf(endpoints *endpointsObject) []netip.AddrPort {
	var addresses []netip.AddrPort
	for _, subset := range endpoints.Subsets {
		for _, port := range subset.Ports {
			for _, host := range subset.Addresses {
				if address, ok := addressOf(host.IP, port.Port); ok && (port.Name == portName || len(subset.Ports) == 1) {
					addresses = append(addresses, address)
				}
			}
		}
	}
	slices.SortFunc(addresses, netip.AddrPort.Compare)
	return slices.Compact(addresses)
}

func addressOf(ip string, port int32) (netip.AddrPort, bool) {
	address, err := netip.ParseAddr(ip)
	return netip.AddrPortFrom(address.Unmap(), uint16(port)), err == nil
}
