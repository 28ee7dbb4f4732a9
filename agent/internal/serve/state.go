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
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/nodesleuth/nodesleuth/agent/state"
)

// answerTimeout outlasts the agent's warm-up.
const answerTimeout = 25 * time.Second

// Source is what is served. Its methods are called concurrently, and must return once ctx ends.
type Source interface {
	Node(ctx context.Context) (state.Node, error)
	Hold(ctx context.Context, volume state.VolumeQuery) (state.Hold, error)
}

// Run serves the agent's state as read-only JSON, on loopback only. It blocks until ctx ends.
func Run(ctx context.Context, port int, source Source, log *zap.Logger) {
	endpoint{
		address: net.JoinHostPort("127.0.0.1", strconv.Itoa(port)),
		handler: handler{source}, answerTimeout: answerTimeout,
		failure: "cannot serve the agent's state, so kubectl sleuth cannot see this node; free the port or set --state-port",
	}.run(ctx, log)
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
