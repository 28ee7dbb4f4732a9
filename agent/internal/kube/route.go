package kube

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"strings"
	"time"

	"k8s.io/client-go/rest"
	"k8s.io/client-go/util/connrotation"
)

const (
	// serviceName is in the certificate of every apiserver. Its own address need not be.
	serviceName = "kubernetes.default.svc"

	// A connection that has been silent for pingAfter, and then for pingTimeout, is dead.
	pingAfter   = 5 * time.Second
	pingTimeout = 9 * time.Second
	dialTimeout = 5 * time.Second
	// answerTimeout is how long a route may take to connect, shake hands and give the version.
	answerTimeout = 8 * time.Second
)

// A target is where a route leads. The zero value is the server in the agent's own configuration.
type target struct {
	// address is HOST:PORT, and name is what the certificate there must be for.
	address, name string
}

var usual target

// A route is the connections to one target.
type route struct {
	target
	base      *url.URL
	transport http.RoundTripper
	// close ends its connections and its dials, for good.
	close func()
}

// newRoute reads the CA anew, so that a new route follows its rotation. It does not connect.
func newRoute(config *rest.Config, to target) (*route, error) {
	base, _, err := rest.DefaultServerUrlFor(config)
	if err != nil {
		return nil, err
	}
	tlsConfig, err := rest.TLSConfigFor(config)
	if err != nil {
		return nil, err
	}
	transport := &http.Transport{
		Proxy:               config.Proxy,
		TLSClientConfig:     tlsConfig,
		TLSHandshakeTimeout: answerTimeout,
		DisableCompression:  config.DisableCompression,
		ForceAttemptHTTP2:   true,
		HTTP2:               &http.HTTP2Config{SendPingTimeout: pingAfter, PingTimeout: pingTimeout},
	}
	switch {
	case to == usual && config.Proxy == nil:
		transport.Proxy = http.ProxyFromEnvironment
	case to == usual:
	case base.Scheme != "https" || tlsConfig == nil || tlsConfig.InsecureSkipVerify || tlsConfig.RootCAs == nil:
		// Nothing else would keep the agent's credentials from a stranger at that address.
		return nil, fmt.Errorf("%s is not tried, as the agent has no CA of the cluster's to verify it with", to.address)
	default:
		transport.Proxy, tlsConfig.ServerName = nil, to.name
	}
	r := &route{target: to, base: base}
	transport.DialContext, r.close = closableDialer(config.Dial)
	r.transport, err = rest.HTTPWrappersForConfig(config, transport)
	return r, err
}

func dialTCP(ctx context.Context, network, address string) (net.Conn, error) {
	// Keepalives do the pings' work where a proxy allows only HTTP/1.
	dialer := net.Dialer{KeepAliveConfig: net.KeepAliveConfig{Enable: true, Idle: pingAfter, Interval: pingTimeout / 3, Count: 3}}
	conn, err := dialer.DialContext(ctx, network, address)
	if tcp, ok := conn.(*net.TCPConn); ok {
		// The kernel would go on sending a closed connection's data. Once the path was back, an old patch would undo a newer one.
		_ = tcp.SetLinger(0) // It fails only for a connection that is gone.
	}
	return conn, err
}

func closableDialer(dial connrotation.DialFunc) (_ connrotation.DialFunc, closeAll func()) {
	if dial == nil {
		dial = dialTCP
	}
	tracker := connrotation.NewDialer(dial)
	open, end := context.WithCancel(context.Background())
	return func(ctx context.Context, network, address string) (net.Conn, error) {
			ctx, cancel := context.WithTimeout(ctx, dialTimeout)
			defer cancel()
			defer context.AfterFunc(open, cancel)()
			conn, err := tracker.DialContext(ctx, network, address)
			if err == nil && open.Err() != nil {
				return nil, cmp.Or(conn.Close(), net.ErrClosed)
			}
			return conn, err
		}, func() {
			end()
			tracker.CloseAll()
		}
}

func (r *route) String() string { return cmp.Or(r.address, r.base.Host) }

// send takes a request for the usual server, and may be given the same one as another route.
func (r *route) send(request *http.Request) (_ *http.Response, err error) {
	request = request.Clone(request.Context())
	if request.GetBody != nil {
		if request.Body, err = request.GetBody(); err != nil {
			return nil, err
		}
	}
	if r.target != usual {
		request.Host, request.URL.Host = r.address, r.address
		// A path in the server's URL is for a gateway, not for the apiserver.
		request.URL.Path = strings.TrimPrefix(request.URL.Path, strings.TrimSuffix(r.base.Path, "/"))
	}
	return r.transport.RoundTrip(request)
}

// check returns nil if an apiserver answers. The version costs it nothing.
func (r *route) check(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, answerTimeout)
	defer cancel()
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, strings.TrimSuffix(r.base.String(), "/")+"/version", nil)
	if err != nil {
		return err
	}
	response, err := r.send(request)
	if err != nil {
		return fmt.Errorf("%s: %w", r, err)
	}
	defer func() { _ = response.Body.Close() }()
	_, _ = io.CopyN(io.Discard, response.Body, 4096) // So that HTTP/1 can keep the connection.
	// Credentials that only a gateway knows are no good elsewhere. And anyone may read the version,
	// except from an apiserver that has just started and has yet to load its roles: it would refuse all else too.
	refused := response.StatusCode == http.StatusUnauthorized || response.StatusCode == http.StatusForbidden
	if isGatewayError(response) || (r.target != usual && refused) {
		return fmt.Errorf("%s: %s", r, response.Status)
	}
	return nil
}

func isGatewayError(response *http.Response) bool {
	return response.StatusCode >= http.StatusBadGateway && response.StatusCode <= http.StatusGatewayTimeout
}
