package cluster

import (
	"bufio"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/gorilla/websocket"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/portforward"
	"k8s.io/streaming/pkg/httpstream"
	"k8s.io/streaming/pkg/httpstream/spdy"

	"github.com/nodesleuth/nodesleuth/agent/api"
	"github.com/nodesleuth/nodesleuth/agent/signing"
)

// A holder is what listens on the state port. It gives the whole response.
type holder func(request *http.Request, port string) string

// signedBy answers as an agent does, with a Hold that has the volume's name and the port that were asked for.
func signedBy(key *signing.Key) holder {
	return func(request *http.Request, port string) string {
		body := fmt.Appendf(nil, `{"volume": %q, "node": %q, "verdict": "in use"}`, request.FormValue("name"), port)
		exchange := signing.Exchange{Nonce: request.Header.Get(signing.NonceHeader), URI: request.RequestURI, Status: http.StatusOK, Body: body}
		return fmt.Sprintf("HTTP/1.1 200 OK\r\n%s: %s\r\n\r\n%s", signing.SignatureHeader, key.SignExchange(exchange), body)
	}
}

// addAgent lists a new key on the Node, and has it answer every port-forward.
func (s *apiserver) addAgent(node string) holder {
	key := signing.NewKey(node)
	s.objects["/api/v1/nodes/"+node] = fmt.Sprintf(`{"metadata": {"name": %q, "annotations": {%q: %q}}}`, node, signing.KeysAnnotation, signing.Trusted{}.With(key, time.Now()))
	s.forward = signedBy(key).behindAProxy
	return signedBy(key)
}

// behindAProxy refuses SPDY, and serves a port-forward over a WebSocket.
func (h holder) behindAProxy(w http.ResponseWriter, r *http.Request) {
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
			if <-replied; stream.Headers().Get(corev1.StreamType) == corev1.StreamTypeData {
				if request, err := http.ReadRequest(bufio.NewReader(stream)); err == nil {
					_, _ = io.WriteString(stream, h(request, stream.Headers().Get(corev1.PortHeader)))
				}
			}
			_ = stream.Close()
		}()
		return nil
	})
	if err == nil {
		<-connection.CloseChan()
	}
}

func askHold(t *testing.T, s *apiserver) (*api.Hold, error) {
	t.Helper()
	client := s.client(t)
	client.agents.Timeout = time.Minute
	l, err := client.begin(t.Context())
	must(t, err)
	return askAgent[api.Hold](l, "a", api.HoldPath, api.VolumeQuery{Name: "pv-1", Handle: "vol 1/ä"}.Values())
}

func TestARolloutsSteadiestPodIsAsked(t *testing.T) {
	const running = `"status": {"phase": "Running", "containerStatuses": [{"state": {"running": {}}}]}}`
	s := newAPIServer()
	s.addAgent("a")
	s.lists["/api/v1/namespaces/nodesleuth/pods"] = []string{
		`{"metadata": {"name": "held"}, "status": {"phase": "Pending"}}`,
		`{"metadata": {"name": "leaving", "deletionTimestamp": "2026-01-01T00:00:00Z"}, ` + running,
		`{"metadata": {"name": "crashing"}, "status": {"phase": "Running", "containerStatuses": [{"state": {"waiting": {}}}]}}`,
		`{"metadata": {"name": "steady"}, ` + running,
	}
	_, err := askHold(t, s)
	must(t, err)
	if s.count("/steady/portforward") != s.count("/portforward") {
		t.Errorf("got %q", s.requests)
	}
}

func TestAWebSocketStandsInForSPDY(t *testing.T) {
	s := newAPIServer()
	s.addAgent("a")
	hold, err := askHold(t, s)
	must(t, err)
	if hold.Volume != "pv-1" || hold.Node != "1" {
		t.Errorf("got %+v", hold)
	}
}

func TestOnlyTheNodesAgentIsBelieved(t *testing.T) {
	s := newAPIServer()
	agent, neighbour := s.addAgent("a"), s.addAgent("b")
	saying := func(response string) holder { return func(*http.Request, string) string { return response } }
	recorded := make(chan string, 1)
	s.forward = holder(func(r *http.Request, port string) string {
		response := agent(r, port)
		recorded <- response
		return response
	}).behindAProxy
	_, err := askHold(t, s)
	must(t, err)

	const mismatch, unknownKey = "does not match its signature", "a key that the Node does not list"
	for name, c := range map[string]struct {
		holder holder
		cause  string
	}{
		"unsigned":             {saying("HTTP/1.1 200 OK\r\n\r\n" + `{"verdict": "released"}`), "is not signed"},
		"an error of its own":  {saying("HTTP/1.1 503 released\r\n\r\nreleased"), "is not signed"},
		"not HTTP":             {saying("released\r\n\r\n"), "no whole HTTP response"},
		"a key of its own":     {signedBy(signing.NewKey("a")), unknownKey},
		"another node's agent": {neighbour, unknownKey},
		"a replay":             {saying(<-recorded), mismatch},
		"a changed answer": {func(r *http.Request, port string) string {
			return strings.Replace(agent(r, port), "in use", "released", 1)
		}, mismatch},
		"a changed question": {func(r *http.Request, port string) string {
			r.RequestURI = strings.Replace(r.RequestURI, "handle=vol", "handle=other", 1)
			return agent(r, port)
		}, mismatch},
	} {
		other := newAPIServer()
		other.objects, other.forward = s.objects, c.holder.behindAProxy
		if hold, err := askHold(t, other); hold != nil || !strings.Contains(fmt.Sprint(err), c.cause) || strings.Contains(fmt.Sprint(err), "released") {
			t.Errorf("%s: got %+v and %v, want %q", name, hold, err, c.cause)
		}
	}
}

func TestANewAgentsKeyIsWaitedFor(t *testing.T) {
	s := newAPIServer()
	s.addAgent("a")
	var asked atomic.Bool
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path == "/api/v1/nodes/a" && !asked.Swap(true) {
			newAPIServer().ServeHTTP(w, r)
		} else {
			s.ServeHTTP(w, r)
		}
	}))
	defer server.Close()
	client, err := NewClient(&rest.Config{Host: server.URL}, Agents{Namespace: "nodesleuth", Port: 1, Timeout: time.Minute})
	must(t, err)
	l, err := client.begin(t.Context())
	must(t, err)
	_, err = askAgent[api.Hold](l, "a", api.HoldPath, nil)
	must(t, err)
}

func TestAnAnswerIsNotBelievedWithoutItsNode(t *testing.T) {
	forbidden, deleted := newAPIServer(), newAPIServer()
	forbidden.addAgent("a")
	deleted.addAgent("a")
	forbidden.forbidden = "/nodes/"
	delete(deleted.objects, "/api/v1/nodes/a")
	for cause, s := range map[string]*apiserver{"cannot be read: User cannot": forbidden, "has been deleted": deleted} {
		if hold, err := askHold(t, s); hold != nil || !strings.Contains(fmt.Sprint(err), cause) {
			t.Errorf("got %+v and %v, want %q", hold, err, cause)
		}
	}
}
