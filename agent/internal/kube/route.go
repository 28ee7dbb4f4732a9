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

	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/util/connrotation"
)

const (
	// serviceName is in the certificate of every apiserver. Its own address need not be.
	serviceName         = "kubernetes.default.svc"
	nodesPath, podsPath = "/api/v1/nodes/", "/api/v1/pods"

	// A connection that has been silent for keepAliveAfter, and then for pingTimeout, is dead. The kernel finds that without waking the agent.
	keepAliveAfter = 5 * time.Second
	// pingAfter is for a proxy that has stalled, whose kernel still answers. A request finds that sooner.
	pingAfter   = 30 * time.Second
	pingTimeout = 9 * time.Second
	dialTimeout = 5 * time.Second
	// answerTimeout is how long a route may take to connect, shake hands and give the Node.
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
	// close ends its connections and its dials, and refuses new ones.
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
		// Without verification, the agent's credentials could go to a stranger at that address.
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
	dialer := net.Dialer{KeepAliveConfig: net.KeepAliveConfig{Enable: true, Idle: keepAliveAfter, Interval: pingTimeout / 3, Count: 3}}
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

// send takes a request that is addressed to the usual server. It does not change it, so another route can send it again.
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

// A checkError says that a route leads to a server, which did not give the Node.
type checkError struct {
	route *route
	// status is 0 if no answer came in time.
	status int
}

func (e checkError) Error() string {
	if e.status == 0 {
		return fmt.Sprintf("%s: a read of the Node had no answer in %s", e.route, answerTimeout)
	}
	return fmt.Sprintf("%s: a read of the Node got %d %s", e.route, e.status, http.StatusText(e.status))
}

// check returns nil if the route serves the agent's Node. That one read takes the agent's
// credentials, its permissions and etcd. An apiserver gives its version without any of them.
func (r *route) check(ctx context.Context, node string) error {
	ctx, cancel := context.WithTimeout(ctx, answerTimeout)
	defer cancel()
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, strings.TrimSuffix(r.base.String(), "/")+nodesPath+node, nil)
	if err != nil {
		return err
	}
	request.URL.RawQuery = "timeout=" + answerTimeout.String() // So that the apiserver gives up too.
	request.Header.Set("Accept", runtime.ContentTypeProtobuf+","+runtime.ContentTypeJSON)
	response, err := r.send(request)
	if err != nil && ctx.Err() != nil {
		return checkError{route: r}
	} else if err != nil {
		return fmt.Errorf("%s: %w", r, err)
	}
	defer func() { _ = response.Body.Close() }()
	_, _ = io.CopyN(io.Discard, response.Body, 1<<20) // So that HTTP/1 can keep the connection.
	// Leaving an apiserver that throttles would only pass its load on to the next.
	if status := response.StatusCode; status != http.StatusOK && status != http.StatusTooManyRequests {
		return checkError{r, status}
	}
	return nil
}

// isRefusal reports whether a status refuses a request. It may come from the apiserver, or from a gateway in front of it.
func isRefusal(status int) bool {
	return status >= http.StatusMultipleChoices && status <= http.StatusMethodNotAllowed && status != http.StatusBadRequest
}
