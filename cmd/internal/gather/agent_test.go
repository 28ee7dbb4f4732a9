package gather

import (
	"bufio"
	"fmt"
	"net/http"
	"testing"
	"time"

	"github.com/gorilla/websocket"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/tools/portforward"
	"k8s.io/streaming/pkg/httpstream"
	"k8s.io/streaming/pkg/httpstream/spdy"

	"github.com/nodesleuth/nodesleuth/agent/state"
)

// behindAProxy refuses SPDY, and over a WebSocket gives a Hold with the volume's name and the port that were asked for.
func behindAProxy(w http.ResponseWriter, r *http.Request) {
	if !websocket.IsWebSocketUpgrade(r) {
		http.Error(w, "unsupported upgrade", http.StatusBadGateway)
		return
	}
	socket, err := (&websocket.Upgrader{Subprotocols: websocket.Subprotocols(r)}).Upgrade(w, r, nil)
	if err != nil {
		return
	}
	connection, err := spdy.NewServerConnection(portforward.NewTunnelingConnection("server", socket), func(stream httpstream.Stream, replied <-chan struct{}) error {
		go func() {
			if <-replied; stream.Headers().Get(corev1.StreamType) != corev1.StreamTypeData {
				return
			}
			if request, err := http.ReadRequest(bufio.NewReader(stream)); err == nil {
				_, _ = fmt.Fprintf(stream, "HTTP/1.1 200 OK\r\n\r\n"+`{"volume": %q, "node": %q}`, request.FormValue("name"), stream.Headers().Get(corev1.PortHeader))
			}
			_ = stream.Close()
		}()
		return nil
	})
	if err == nil {
		<-connection.CloseChan()
	}
}

func TestARolloutsSteadiestPodIsAsked(t *testing.T) {
	const running = `"status": {"phase": "Running", "containerStatuses": [{"state": {"running": {}}}]}}`
	s := newAPIServer()
	s.forward = behindAProxy
	s.lists["/api/v1/namespaces/nodesleuth/pods"] = []string{
		`{"metadata": {"name": "held"}, "status": {"phase": "Pending"}}`,
		`{"metadata": {"name": "leaving", "deletionTimestamp": "2026-01-01T00:00:00Z"}, ` + running,
		`{"metadata": {"name": "crashing"}, "status": {"phase": "Running", "containerStatuses": [{"state": {"waiting": {}}}]}}`,
		`{"metadata": {"name": "steady"}, ` + running,
	}
	client := s.client(t)
	client.agents.Timeout = time.Minute
	l, err := client.begin(t.Context())
	must(t, err)
	_, err = askAgent[state.Hold](l, "a", state.HoldPath, nil)
	must(t, err)
	if s.count("/steady/portforward") != s.count("/portforward") {
		t.Errorf("got %q", s.requests)
	}
}

func TestAWebSocketStandsInForSPDY(t *testing.T) {
	s := newAPIServer()
	s.forward = behindAProxy
	client := s.client(t)
	client.agents.Timeout = time.Minute
	l, err := client.begin(t.Context())
	must(t, err)
	hold, err := askAgent[state.Hold](l, "a", state.HoldPath, state.VolumeQuery{Name: "pv-1"}.Values())
	must(t, err)
	if hold.Volume != "pv-1" || hold.Node != "1" {
		t.Errorf("got %+v", hold)
	}
}
