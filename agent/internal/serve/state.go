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

	"github.com/nodesleuth/nodesleuth/agent/api"
	"github.com/nodesleuth/nodesleuth/agent/signing"
	"github.com/nodesleuth/nodesleuth/probes/quote"
)

// answerTimeout is longer than the agent's warm-up.
const answerTimeout = 25 * time.Second

// Source is what is served. Its methods are called concurrently, and must return once ctx ends.
type Source interface {
	Node(ctx context.Context) (api.Node, error)
	Hold(ctx context.Context, volume api.VolumeQuery) (api.Hold, error)
	History(ctx context.Context, query api.HistoryQuery) (api.History, error)
	// Bundle must have redacted what it returns.
	Bundle(ctx context.Context) (api.Bundle, error)
	Sign(exchange signing.Exchange) string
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
	status, body := h.answer(r)
	header := w.Header()
	header.Set("Cache-Control", "no-store")
	header.Set("X-Content-Type-Options", "nosniff")
	header.Set("Content-Type", "text/plain; charset=utf-8")
	switch status {
	case http.StatusOK:
		header.Set("Content-Type", "application/json")
	case http.StatusMethodNotAllowed:
		header.Set("Allow", http.MethodGet)
	}
	exchange := signing.Exchange{Nonce: r.Header.Get(signing.NonceHeader), URI: r.URL.RequestURI(), Status: status, Body: []byte(body + "\n")}
	// A refusal of the Host or the method is not signed, since the signature covers neither.
	if exchange.Nonce != "" && status != http.StatusForbidden && status != http.StatusMethodNotAllowed {
		header.Set(signing.SignatureHeader, h.source.Sign(exchange))
	}
	w.WriteHeader(status)
	_, _ = w.Write(exchange.Body) // It fails only if the caller has gone.
}

func (h handler) answer(r *http.Request) (status int, body string) {
	ctx, cancel := context.WithTimeout(r.Context(), answerTimeout)
	defer cancel()
	switch {
	case !isLoopback(r.Host) || isFromAPage(r):
		return http.StatusForbidden, "ask for localhost or 127.0.0.1, and not from a web page"
	case r.Method != http.MethodGet:
		return http.StatusMethodNotAllowed, "the agent's state is read-only"
	case r.URL.Path == api.NodePath:
		return reply(h.source.Node(ctx))
	case r.URL.Path == api.HoldPath:
		volume := api.ParseVolumeQuery(r.URL.Query())
		if len(validation.IsDNS1123Subdomain(volume.Name)) > 0 {
			return http.StatusBadRequest, "give a PersistentVolume's name as the parameter name"
		}
		return reply(h.source.Hold(ctx, volume))
	case r.URL.Path == api.HistoryPath:
		query, err := api.ParseHistoryQuery(r.URL.Query())
		if err != nil {
			return http.StatusBadRequest, quote.Redact(err.Error())
		}
		return reply(h.source.History(ctx, query))
	case r.URL.Path == api.BundlePath:
		return reply(h.source.Bundle(ctx))
	default:
		return http.StatusNotFound, "the paths are " + api.NodePath + ", " + api.HoldPath + ", " + api.HistoryPath + " and " + api.BundlePath
	}
}

// isLoopback refuses a name that someone has pointed at 127.0.0.1. A port-forward may have any port.
func isLoopback(host string) bool {
	name := (&url.URL{Host: host}).Hostname()
	address, err := netip.ParseAddr(name)
	return name == "localhost" || (err == nil && address.IsLoopback())
}

// isFromAPage reports whether a web page made the request. An address that was typed into a browser does not count.
func isFromAPage(r *http.Request) bool {
	site := r.Header.Get("Sec-Fetch-Site")
	return r.Header.Get("Origin") != "" || (site != "" && site != "none")
}

func reply[T api.Node | api.Hold | api.History | api.Bundle](answer T, err error) (status int, body string) {
	if err != nil {
		return http.StatusServiceUnavailable, quote.Redact(err.Error())
	}
	encoded, err := json.Marshal(answer)
	if err != nil {
		return http.StatusInternalServerError, quote.Redact(err.Error())
	}
	if _, isArchive := any(answer).(api.Bundle); !isArchive { // Its base64 would be taken for a key.
		encoded = quote.RedactJSON(encoded)
	}
	return http.StatusOK, string(encoded)
}
