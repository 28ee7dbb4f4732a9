// Package apiservers follows the Service "kubernetes": its cluster IP, and the apiservers behind it.
package apiservers

import (
	"cmp"
	"context"
	"fmt"
	"net/netip"
	"slices"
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

// watchEndpoints blocks until ctx ends. An apiserver writes the Endpoints
// default/kubernetes itself in every version, and they need no second API group.
func (p *Probe) watchEndpoints(ctx context.Context) {
	objectwatch.Watch[endpointsObject]{
		Request: p.request, Name: name, Changed: p.recordEndpoints, Ended: p.recordEnd,
		Backoff: retry.NewBackoff(minPause, maxPause), ResetAfter: time.Minute,
		Throttled: retry.NewBackoff(minThrottled, maxThrottled), ForbiddenPause: refusedPause,
	}.Run(ctx)
}

// request reads the Service first, unless its address is known.
func (p *Probe) request(ctx context.Context) (_ *rest.Request, err error) {
	if !p.Latest().Service.IsValid() {
		err = p.readService(ctx)
	}
	return p.get("endpoints"), err
}

func (p *Probe) recordEndpoints(endpoints *endpointsObject) {
	p.update(func() {
		p.health, p.known.Endpoints = facts.Healthy(), addressesOf(cmp.Or(endpoints, new(endpointsObject)))
	})
}

func (p *Probe) recordEnd(err error) {
	switch {
	case err == nil:
		return
	case apierrors.IsForbidden(err):
		err = fmt.Errorf("the agent needs get on the Service and watch on the Endpoints default/kubernetes; apply the RBAC in deploy/nodesleuth.yaml: %w", err)
	default:
		err = fmt.Errorf("the list of apiservers may be stale: %w", err)
	}
	p.update(func() { p.health = p.health.After(err, time.Now()) })
}

// get hides warnings: from 1.33, each response about Endpoints says that they are deprecated.
func (p *Probe) get(resource string) *rest.Request {
	return p.api.Client.Get().Namespace(metav1.NamespaceDefault).Resource(resource).WarningHandler(rest.NoWarnings{}).MaxRetries(0)
}

func (p *Probe) readService(ctx context.Context) error {
	var service corev1.Service
	if err := p.get("services").Name(name).Param("resourceVersion", "0").Timeout(requestTimeout).Do(ctx).Into(&service); err != nil {
		return err
	}
	for _, port := range service.Spec.Ports {
		if address, ok := addressOf(service.Spec.ClusterIP, port.Port); ok && (port.Name == portName || len(service.Spec.Ports) == 1) {
			p.update(func() { p.known.Service = address })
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
