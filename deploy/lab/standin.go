package lab

import (
	"context"
	"net"
	"net/http"
	"net/http/httputil"
	"net/url"
	"strconv"
)

func loopback(port int) string { return net.JoinHostPort("127.0.0.1", strconv.Itoa(port)) }

// ServeLoopback stands in for a process of the host that holds a port. The caller must close the server.
func (h *Host) ServeLoopback(ctx context.Context, port int, handler http.Handler) (*http.Server, error) {
	server := &http.Server{Handler: handler}
	return server, h.enter(func() error {
		listener, err := new(net.ListenConfig).Listen(ctx, "tcp", loopback(port))
		if err == nil {
			go func() { _ = server.Serve(listener) }() // It ends when the server is closed.
		}
		return err
	}, "net")
}

// RelayTo passes requests on to a port on the host's loopback.
func (h *Host) RelayTo(port int) *httputil.ReverseProxy {
	relay := httputil.NewSingleHostReverseProxy(&url.URL{Scheme: "http", Host: loopback(port)})
	relay.Transport = &http.Transport{DialContext: h.dial, DisableKeepAlives: true}
	return relay
}
