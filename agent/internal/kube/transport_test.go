package kube

import (
	"context"
	"errors"
	"io"
	"net/http"
	"net/netip"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"go.uber.org/zap"
	"go.uber.org/zap/zaptest/observer"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/client-go/rest"
)

const (
	token   = "the agent's"
	patched = "PATCH /api/v1/nodes/n1 {}"
)

var addresses = Addresses{
	Node:      "n1",
	Service:   netip.MustParseAddrPort("192.0.2.1:443"),
	Kubelet:   "kubelet.invalid:6443",
	Endpoints: []netip.AddrPort{netip.MustParseAddrPort("192.0.2.2:6443")},
}

type fixture struct {
	*network
	balancer, service, kubelet, endpoint *server
	config                               *rest.Config
	client                               rest.Interface
	logs                                 *observer.ObservedLogs
}

func inBubble(t *testing.T, test func(*testing.T, *fixture)) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) {
		f := &fixture{network: &network{t: t, servers: map[string]*server{}}}
		inCluster := f.issue(serviceName)
		f.balancer, f.kubelet = f.serve("balancer.invalid:443", f.issue("balancer.invalid")), f.serve(addresses.Kubelet, f.issue("kubelet.invalid"))
		f.service, f.endpoint = f.serve(addresses.Service.String(), inCluster), f.serve(addresses.Endpoints[0].String(), inCluster)
		f.config = &rest.Config{
			Host: "https://balancer.invalid:443", BearerToken: token, QPS: -1,
			Dial: f.dial, Proxy: http.ProxyURL(nil), TLSClientConfig: rest.TLSClientConfig{CAData: f.ca},
		}
		test(t, f)
	})
}

func (f *fixture) start() {
	core, logs := observer.New(zap.InfoLevel)
	transport, err := NewTransport(f.config, zap.New(core))
	must(f.t, err)
	f.logs = logs
	f.client, err = NewClient(f.config, transport)
	must(f.t, err)
	var running sync.WaitGroup
	running.Go(func() { transport.Run(f.t.Context(), func() Addresses { return addresses }) })
	f.t.Cleanup(running.Wait)
	synctest.Wait()
}

func (f *fixture) patch(ctx context.Context) error {
	return f.client.Patch("application/merge-patch+json").Resource("nodes").Name("n1").Body([]byte("{}")).Timeout(10 * time.Second).MaxRetries(0).Do(ctx).Error()
}

// watch returns a channel that is closed when the watch ends.
func (f *fixture) watch() <-chan struct{} {
	stream, err := f.client.Get().Resource("pods").Param("watch", "true").Stream(f.t.Context())
	must(f.t, err)
	ended := make(chan struct{})
	go func() {
		defer close(ended)
		_, _ = io.Copy(io.Discard, stream)
		_ = stream.Close()
	}()
	return ended
}

func (f *fixture) wantPatchAt(want *server) {
	f.t.Helper()
	before := len(want.seen())
	must(f.t, f.patch(f.t.Context()))
	if got := want.seen()[before:]; !slices.Contains(got, patched) {
		f.t.Errorf("the patch went elsewhere; the server saw only %q", got)
	}
}

func silence(servers ...*server) {
	for _, s := range servers {
		s.set(state{silent: true})
	}
}

func TestAtRestADeadConnectionIsNoticedAndReplaced(t *testing.T) {
	inBubble(t, func(t *testing.T, f *fixture) {
		f.start()
		ended := f.watch()
		time.Sleep(time.Hour)
		if got := f.balancer.seen(); len(got) != 1 {
			t.Errorf("an hour at rest took %q", got)
		}
		silence(f.balancer)
		dropped := time.Now()
		if <-ended; time.Since(dropped) > 15*time.Second {
			t.Errorf("noticed after %v", time.Since(dropped))
		}
		time.Sleep(headStart + stagger)
		if got := f.service.seen(); !slices.Equal(got, []string{"GET /api/v1/nodes/n1 "}) {
			t.Errorf("the next route saw %q", got)
		}

		f.balancer.set(state{})
		f.wantPatchAt(f.service)
		time.Sleep(3 * returnAfter)
		f.wantPatchAt(f.balancer)
	})
}

func TestARequestInFlightTakesTheFirstRouteThatWorks(t *testing.T) {
	for name, fault := range map[string]state{
		"silent": {silent: true}, "stalled": {delay: time.Hour}, "no backend": {status: http.StatusServiceUnavailable},
		"only the version, and errors": {failing: http.StatusInternalServerError}, "only the version, and timeouts": {failing: http.StatusGatewayTimeout},
		"only the version, and 403": {failing: http.StatusForbidden}, "only the version, and 404": {failing: http.StatusNotFound},
		"a redirect to a login": {failing: http.StatusFound},
	} {
		t.Run(name, func(t *testing.T) {
			for broken := 1; broken <= 3; broken++ {
				inBubble(t, func(_ *testing.T, f *fixture) {
					f.start()
					f.watch()
					routes := []*server{f.balancer, f.service, f.kubelet, f.endpoint}
					for _, s := range routes[:broken] {
						s.set(fault)
					}
					f.wantPatchAt(routes[broken])
				})
			}
		})
	}
}

func TestASlowOrFailingAPIServerLosesNoWatch(t *testing.T) {
	inBubble(t, func(t *testing.T, f *fixture) {
		f.start()
		ended := f.watch()
		for _, s := range f.servers {
			s.set(state{delay: 5 * time.Second})
		}
		f.wantPatchAt(f.balancer)
		time.Sleep(time.Minute)

		f.balancer.set(state{failingWrites: http.StatusGatewayTimeout})
		before := len(f.balancer.seen())
		for range 20 {
			if err := f.patch(t.Context()); !apierrors.IsTimeout(err) {
				t.Fatalf("got %v, want the apiserver's own error", err)
			}
		}
		if sent := len(f.balancer.seen()) - before; sent != 21 {
			t.Errorf("20 failures took %d requests, want one more", sent)
		}
		select {
		case <-ended:
			t.Error("the watch was lost")
		default:
		}
	})
}

func TestWithNoRouteRequestsFailAtOnce(t *testing.T) {
	inBubble(t, func(t *testing.T, f *fixture) {
		f.start()
		f.watch()
		silence(f.balancer, f.service, f.kubelet)
		f.endpoint.set(state{status: http.StatusBadGateway})
		time.Sleep(pingAfter + 25*time.Second) // These connections have no keepalives.
		for range 360 {
			began := time.Now()
			if err := f.patch(t.Context()); !errors.Is(err, ErrNoRoute) || time.Since(began) > 0 {
				t.Fatalf("got %v after %v", err, time.Since(began))
			}
			time.Sleep(10 * time.Second)
		}
		if searches := len(f.endpoint.seen()); f.logs.Len() != 1 || searches > 360 {
			t.Errorf("an hour took %d searches, and logged %v", searches, f.logs.All())
		}
		f.endpoint.set(state{})
		time.Sleep(30 * time.Second)
		f.wantPatchAt(f.endpoint)
	})
}

func TestTheCredentialsGoOnlyToAVerifiedAPIServer(t *testing.T) {
	for name, arrange := range map[string]func(*fixture){
		"an insecure configuration": func(f *fixture) { f.config.TLSClientConfig = rest.TLSClientConfig{Insecure: true} },
		"another CA": func(f *fixture) {
			stranger := f.issue(serviceName)
			f.service, f.kubelet, f.endpoint = f.serve(addresses.Service.String(), stranger), f.serve(addresses.Kubelet, stranger), f.serve(addresses.Endpoints[0].String(), stranger)
		},
		"the cluster's CA, but a node's certificate": func(f *fixture) {
			node := f.issue("192.0.2.2")
			f.config.CAData = f.ca
			f.service, f.kubelet, f.endpoint = f.serve(addresses.Service.String(), node), f.serve(addresses.Kubelet, node), f.serve(addresses.Endpoints[0].String(), node)
		},
	} {
		t.Run(name, func(t *testing.T) {
			inBubble(t, func(t *testing.T, f *fixture) {
				arrange(f)
				f.start()
				f.wantPatchAt(f.balancer)
				f.balancer.set(state{status: http.StatusBadGateway})
				if err := f.patch(t.Context()); !errors.Is(err, ErrNoRoute) {
					t.Errorf("got %v", err)
				}
				if f.patch(ToEndpoint(t.Context(), addresses.Endpoints[0])) == nil {
					t.Error("a direct request went through")
				}
				if got := slices.Concat(f.service.seen(), f.kubelet.seen(), f.endpoint.seen()); len(got) > 0 {
					t.Errorf("sent %q", got)
				}
			})
		})
	}
}

func TestAGatewaysPathIsLeftOffOtherRoutes(t *testing.T) {
	inBubble(t, func(_ *testing.T, f *fixture) {
		f.config.Host += "/clusters/one"
		f.start()
		silence(f.balancer)
		f.wantPatchAt(f.service)
	})
}

func TestARequestToAnEndpointGoesNowhereElse(t *testing.T) {
	inBubble(t, func(t *testing.T, f *fixture) {
		f.start()
		direct := ToEndpoint(t.Context(), addresses.Endpoints[0])
		must(t, f.patch(direct))
		silence(f.endpoint)
		if f.patch(direct) == nil {
			t.Error("a silent endpoint answered")
		}
		if got := f.endpoint.seen(); !slices.Equal(got, []string{patched}) || len(f.balancer.seen()) > 0 {
			t.Errorf("the endpoint saw %q, and the usual route %q", got, f.balancer.seen())
		}
	})
}

func TestAnAPIServerThatHasYetToLoadItsRolesIsPassedOver(t *testing.T) {
	inBubble(t, func(_ *testing.T, f *fixture) {
		f.start()
		f.balancer.set(state{status: http.StatusServiceUnavailable})
		f.service.set(state{status: http.StatusForbidden})
		f.wantPatchAt(f.kubelet)
	})
}
