// Package serve gives the agent's state as read-only JSON, on loopback only.
package serve

import (
	"context"
	"encoding/json"
	"net"
	"net/http"
	"net/netip"
	"net/url"
	"strconv"
	"time"

	"go.uber.org/zap"
	"golang.org/x/net/netutil"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/nodesleuth/nodesleuth/agent/state"
)

const (
	retryPause = 10 * time.Second
	// answerTimeout outlasts the agent's warm-up.
	answerTimeout = 25 * time.Second
	// ioTimeout is for a request to arrive, and for an answer to leave.
	ioTimeout = 10 * time.Second
	// Any process on the node can connect, so what that can cost is bounded.
	maxConnections = 32
	maxHeaderBytes = 8 << 10
)

// Source is what is served. Its methods are called concurrently, and must return once ctx ends.
type Source interface {
	Node(ctx context.Context) (state.Node, error)
	Hold(ctx context.Context, volume state.VolumeQuery) (state.Hold, error)
}

// Run blocks until ctx ends. While it cannot have the port, it logs that once and keeps trying.
func Run(ctx context.Context, port int, source Source, log *zap.Logger) {
	address := net.JoinHostPort("127.0.0.1", strconv.Itoa(port))
	for logged := false; ; logged = true {
		listener, err := new(net.ListenConfig).Listen(ctx, "tcp4", address)
		if err == nil {
			log.Info("serving the agent's state", zap.String("address", address))
			logged, err = false, serveOn(ctx, listener, source)
		}
		if !logged && ctx.Err() == nil {
			log.Error("cannot serve the agent's state, so kubectl sleuth cannot see this node; free the port or set --state-port", zap.Error(err))
		}
		select {
		case <-ctx.Done():
			return
		case <-time.After(retryPause):
		}
	}
}

func serveOn(ctx context.Context, listener net.Listener, source Source) error {
	server := &http.Server{
		Handler:     handler{source},
		ReadTimeout: ioTimeout, WriteTimeout: answerTimeout + ioTimeout, MaxHeaderBytes: maxHeaderBytes,
		DisableGeneralOptionsHandler: true,
	}
	defer context.AfterFunc(ctx, func() { _ = server.Close() })()
	return server.Serve(netutil.LimitListener(listener, maxConnections))
}

type handler struct{ source Source }

func (h handler) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	ctx, cancel := context.WithTimeout(r.Context(), answerTimeout)
	defer cancel()
	w.Header().Set("Cache-Control", "no-store")
	w.Header().Set("X-Content-Type-Options", "nosniff")
	switch {
	case !isLoopback(r.Host) || isFromAPage(r):
		http.Error(w, "ask for localhost or 127.0.0.1, and not from a web page", http.StatusForbidden)
	case r.Method != http.MethodGet:
		w.Header().Set("Allow", http.MethodGet)
		http.Error(w, "the agent's state is read-only", http.StatusMethodNotAllowed)
	case r.URL.Path == state.NodePath:
		node, err := h.source.Node(ctx)
		reply(w, node, err)
	case r.URL.Path == state.HoldPath:
		volume := state.ParseVolumeQuery(r.URL.Query())
		if len(validation.IsDNS1123Subdomain(volume.Name)) > 0 {
			http.Error(w, "give a PersistentVolume's name as the parameter name", http.StatusBadRequest)
			return
		}
		hold, err := h.source.Hold(ctx, volume)
		reply(w, hold, err)
	default:
		http.Error(w, "the paths are "+state.NodePath+" and "+state.HoldPath, http.StatusNotFound)
	}
}

// isLoopback refuses a name that someone has pointed at 127.0.0.1. A port-forward may have any port.
func isLoopback(host string) bool {
	name := (&url.URL{Host: host}).Hostname()
	address, err := netip.ParseAddr(name)
	return name == "localhost" || (err == nil && address.IsLoopback())
}

// isFromAPage lets through an address that was typed into a browser.
func isFromAPage(r *http.Request) bool {
	site := r.Header.Get("Sec-Fetch-Site")
	return r.Header.Get("Origin") != "" || (site != "" && site != "none")
}

func reply[T state.Node | state.Hold](w http.ResponseWriter, answer T, err error) {
	if err != nil {
		http.Error(w, err.Error(), http.StatusServiceUnavailable)
		return
	}
	w.Header().Set("Content-Type", "application/json")
	_ = json.NewEncoder(w).Encode(answer) // It fails only if the caller has gone.
}
