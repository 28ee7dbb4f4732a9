package host

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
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
	return server, h.Enter(func() error {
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
	relay.Transport = &http.Transport{DialContext: h.Dial, DisableKeepAlives: true}
	return relay
}

// AskLoopback reads JSON from a port on the host's loopback.
func AskLoopback[T any](ctx context.Context, h *Host, port int, path string) (answer T, err error) {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, fmt.Sprintf("http://127.0.0.1:%d%s", port, path), nil)
	if err != nil {
		return answer, err
	}
	response, err := (&http.Transport{DialContext: h.Dial, DisableKeepAlives: true}).RoundTrip(request)
	if err != nil {
		return answer, err
	}
	defer func() { _ = response.Body.Close() }()
	if response.StatusCode != http.StatusOK {
		body, _ := io.ReadAll(response.Body)
		return answer, fmt.Errorf("%s: %s", response.Status, body)
	}
	err = json.NewDecoder(response.Body).Decode(&answer)
	return answer, err
}

// ProbeLiveness gets /healthz from one of the host's addresses, as a kubelet does. For a status other than 200, the error is that status.
func (h *Host) ProbeLiveness(ctx context.Context, address string) error {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, "http://"+address+"/healthz", nil)
	if err != nil {
		return err
	}
	response, err := (&http.Transport{DialContext: h.Dial, DisableKeepAlives: true}).RoundTrip(request)
	if err != nil {
		return err
	}
	defer func() { _ = response.Body.Close() }()
	if response.StatusCode != http.StatusOK {
		return errors.New(response.Status)
	}
	return nil
}
