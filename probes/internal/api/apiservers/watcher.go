// Package apiservers follows the Service "kubernetes": its cluster IP, and the apiservers behind it.
package apiservers

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/rest"

	"github.com/nodesleuth/nodesleuth/probes/facts"
	"github.com/nodesleuth/nodesleuth/probes/internal/throttle"
)

const (
	name           = "kubernetes"
	portName       = "https"
	requestTimeout = 10 * time.Second

	// The pause between watches doubles while they fail or end young.
	minPause = time.Second
	maxPause = 15 * time.Second
	// The addresses seldom change, so they can wait for an apiserver that is overloaded.
	minThrottled, maxThrottled = 15 * time.Second, 2 * time.Minute
	// refusedPause keeps an agent without the permission from asking often.
	refusedPause = 5 * time.Minute
)

type endpointsObject = corev1.Endpoints //nolint:staticcheck // EndpointSlice v1 is unknown before 1.21.

// Watcher keeps one watch, on the Endpoints default/kubernetes. An apiserver
// writes those itself in every version, and they need no second API group.
type Watcher struct {
	client rest.Interface

	mu    sync.Mutex
	known facts.APIServers
}

// NewWatcher takes a client for the core API group. It does nothing until Run.
func NewWatcher(client rest.Interface) *Watcher { return &Watcher{client: client} }

// Observe returns the addresses as last seen. They stand while Health says that they may be stale.
// It is safe for concurrent use.
func (w *Watcher) Observe() facts.APIServers {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.known
}

func (w *Watcher) change(apply func(*facts.APIServers)) {
	w.mu.Lock()
	defer w.mu.Unlock()
	apply(&w.known)
}

// Run blocks until ctx ends.
func (w *Watcher) Run(ctx context.Context) {
	throttled := throttle.Backoff{Min: minThrottled, Max: maxThrottled}
	for pause := minPause; ; pause = min(2*pause, maxPause) {
		began := time.Now()
		err := w.follow(ctx)
		if time.Since(began) > time.Minute {
			pause = minPause
		}
		if apierrors.IsForbidden(err) {
			pause = refusedPause
			err = fmt.Errorf("the agent needs get on the Service and watch on the Endpoints default/kubernetes; apply the RBAC in deploy/nodesleuth.yaml: %w", err)
		} else if err != nil {
			err = fmt.Errorf("the list of apiservers may be stale: %w", err)
		}
		if err != nil {
			w.change(func(known *facts.APIServers) { known.Health = known.Health.After(err, time.Now()) })
		}
		select {
		case <-ctx.Done():
			return
		case <-time.After(max(wait.Jitter(pause, 1), throttled.After(err))):
		}
	}
}

// follow returns when one watch ends. A watch from version 0 begins with the object, so no list is needed.
func (w *Watcher) follow(ctx context.Context) error {
	if !w.Observe().Service.IsValid() {
		if err := w.readService(ctx); err != nil {
			return err
		}
	}
	stream, err := w.get("endpoints").Param("watch", "true").Param("fieldSelector", "metadata.name="+name).Watch(ctx)
	if err != nil {
		return err
	}
	defer stream.Stop()
	ending := errors.New("the watch on the Endpoints default/kubernetes ended with no answer")
	for event := range stream.ResultChan() {
		endpoints, ok := event.Object.(*endpointsObject)
		if !ok {
			return apierrors.FromObject(event.Object)
		}
		if event.Type == watch.Deleted {
			endpoints.Subsets = nil
		}
		w.change(func(known *facts.APIServers) { known.Health, known.Endpoints = facts.Healthy(), addressesOf(endpoints) })
		ending = nil
	}
	return ending
}

// get reads from the apiserver's cache. From 1.33, each answer about Endpoints warns that they are deprecated.
func (w *Watcher) get(resource string) *rest.Request {
	return w.client.Get().Namespace(metav1.NamespaceDefault).Resource(resource).
		Param("resourceVersion", "0").WarningHandler(rest.NoWarnings{}).MaxRetries(0)
}

func (w *Watcher) readService(ctx context.Context) error {
	var service corev1.Service
	if err := w.get("services").Name(name).Timeout(requestTimeout).Do(ctx).Into(&service); err != nil {
		return err
	}
	for _, port := range service.Spec.Ports {
		if address, ok := addressOf(service.Spec.ClusterIP, port.Port); ok && (port.Name == portName || len(service.Spec.Ports) == 1) {
			w.change(func(known *facts.APIServers) { known.Service = address })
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
