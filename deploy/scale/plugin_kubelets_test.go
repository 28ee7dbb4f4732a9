//go:build root && scale

package scale

import (
	"context"
	"io"
	"net"
	"net/http"
	"path"
	"slices"
	"strconv"
	"sync/atomic"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/tools/portforward"
	"k8s.io/streaming/pkg/httpstream"
	"k8s.io/streaming/pkg/httpstream/spdy"
)

const (
	kubeletPort    = 10250
	firstStatePort = 21000
)

// kubelets serves the port-forwards of every node, at the address that all the Nodes give.
type kubelets struct {
	*fleet
	asked atomic.Int32
	// hang makes them take connections, and never answer.
	hang atomic.Bool
}

func (c *fleet) serveKubelets(t *testing.T) *kubelets {
	t.Helper()
	k := &kubelets{fleet: c}
	server := &http.Server{Handler: k}
	t.Cleanup(func() { _ = server.Close() })
	must(t, c.Control.Enter(func() error {
		listener, err := new(net.ListenConfig).Listen(t.Context(), "tcp", net.JoinHostPort(nodeIP, strconv.Itoa(kubeletPort)))
		if err == nil {
			go func() { _ = server.ServeTLS(listener, c.PEM("apiserver"), c.PEM("apiserver")) }() // It ends when the server is closed.
		}
		return err
	}, "net"))
	return k
}

// ServeHTTP takes /portForward/NAMESPACE/POD. An agent's pod has the name of its node.
func (k *kubelets) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	if k.asked.Add(1); k.hang.Load() {
		<-r.Context().Done()
		return
	}
	if _, err := httpstream.Handshake(r, w, []string{portforward.PortForwardProtocolV1Name}); err != nil {
		return
	}
	port := firstStatePort + slices.IndexFunc(k.nodes, func(n *node) bool { return n.name == path.Base(r.URL.Path) })
	connection := spdy.NewResponseUpgrader().UpgradeResponse(w, r, func(stream httpstream.Stream, replied <-chan struct{}) error {
		go func() {
			if <-replied; stream.Headers().Get(corev1.StreamType) == corev1.StreamTypeData {
				k.forward(r.Context(), stream, port)
			}
			_ = stream.Close()
		}()
		return nil
	})
	if connection != nil {
		<-connection.CloseChan()
	}
}

func (k *kubelets) forward(ctx context.Context, stream httpstream.Stream, port int) {
	agent, err := k.Control.Dial(ctx, "tcp", net.JoinHostPort("127.0.0.1", strconv.Itoa(port)))
	if err != nil {
		return
	}
	defer func() { _ = agent.Close() }()
	go func() { _, _ = io.Copy(agent, stream) }()
	_, _ = io.Copy(stream, agent)
}
