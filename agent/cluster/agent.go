package cluster

import (
	"bytes"
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/portforward"
	"k8s.io/streaming/pkg/httpstream"
	"k8s.io/streaming/pkg/httpstream/spdy"

	"github.com/nodesleuth/nodesleuth/agent/signing"
)

const (
	agentLabel = "app.kubernetes.io/name=nodesleuth"
	// answerTimeout is for an agent that has been reached, and may be searching every process.
	answerTimeout = 45 * time.Second
	maxAnswer     = 16 << 20
	maxComplaint  = 1 << 10
)

// askAgent gets a path from the agent on a node, and from nothing else that may hold its port. Its error completes "The agent on NODE: ...".
func askAgent[T any](r *reader, node, path string, parameters url.Values) (*T, error) {
	pods, err := r.agentPodsOn(node)
	if err == nil && len(pods) == 0 {
		return nil, fmt.Errorf("no pod of it runs there, in namespace %s (see --agent-namespace)", r.agents.Namespace)
	}
	var got reply
	if err == nil {
		pod := steadiest(pods)
		got, err = r.askPod(pod.Name, &url.URL{Scheme: "http", Host: "127.0.0.1:" + strconv.Itoa(r.agents.Port), Path: path, RawQuery: parameters.Encode()})
	}
	if apierrors.IsForbidden(err) {
		return nil, fmt.Errorf("%s; an administrator can bind you to the Role %s there", explain(err), agentRole)
	} else if err != nil {
		return nil, err
	}
	if err := r.verify(node, got); err != nil {
		return nil, err
	}
	if got.Status != http.StatusOK {
		return nil, fmt.Errorf("it answered %d %s: %s", got.Status, http.StatusText(got.Status), bytes.TrimSpace(got.Body))
	}
	answer := new(T)
	if err := json.Unmarshal(got.Body, answer); err != nil {
		return nil, fmt.Errorf("its answer cannot be read: %w", err)
	}
	return answer, nil
}

// agentPodsOn gives those that run.
func (r *reader) agentPodsOn(node string) ([]corev1.Pod, error) {
	if r.roster != nil {
		return r.roster.agents[node], r.roster.err
	}
	pods, err := tryList(r, query{resource: podResource, namespace: r.agents.Namespace, labels: agentLabel, fields: "spec.nodeName=" + node}, isRunning)
	return pods.Items, err
}

func isRunning(pod *corev1.Pod) bool { return pod.Status.Phase == corev1.PodRunning }

// steadiest picks among a node's pods in a rollout. They share its network, so any of them leads to the
// agent that reports. But a port-forward needs a sandbox, which a pod that leaves or crashes may have lost.
func steadiest(pods []corev1.Pod) corev1.Pod {
	rank := func(pod corev1.Pod) int {
		switch {
		case pod.DeletionTimestamp != nil:
			return 2
		case !slices.ContainsFunc(pod.Status.ContainerStatuses, func(c corev1.ContainerStatus) bool { return c.State.Running != nil }):
			return 1
		default:
			return 0
		}
	}
	return slices.MinFunc(pods, func(a, b corev1.Pod) int { return rank(a) - rank(b) })
}

// agentRole is in deploy/nodesleuth.yaml.
const agentRole = "nodesleuth-reader"

func (r *reader) askPod(pod string, address *url.URL) (reply, error) {
	began := time.Now()
	connection, err := within(r.ctx, began, r.agents.Timeout, "its node gave no connection", func(ctx context.Context) (httpstream.Connection, error) {
		connection, err := r.forward(ctx, pod)
		if err == nil && ctx.Err() != nil {
			return nil, errors.Join(ctx.Err(), connection.Close())
		}
		return connection, err
	})
	if err != nil {
		return reply{}, err
	}
	defer func() { _ = connection.Close() }()
	limit := max(answerTimeout, r.agents.Timeout)
	if r.roster != nil {
		limit = r.agents.Timeout
	}
	return within(r.ctx, began, limit, "it gave no answer", func(context.Context) (reply, error) { return exchange(connection, address) })
}

// within stops waiting for do, since neither an upgrade nor a stream heeds a context.
func within[T any](ctx context.Context, began time.Time, limit time.Duration, failure string, do func(context.Context) (T, error)) (none T, _ error) {
	ctx, cancel := context.WithDeadlineCause(ctx, began.Add(limit), fmt.Errorf("%s in %s (see --agent-timeout)", failure, limit))
	defer cancel()
	type result struct {
		value T
		err   error
	}
	done := make(chan result, 1)
	go func() {
		value, err := do(ctx)
		done <- result{value, err}
	}()
	select {
	case r := <-done:
		return r.value, r.err
	case <-ctx.Done():
		return none, context.Cause(ctx)
	}
}

// forward opens a port-forward by SPDY, which every version speaks. If a proxy is in the way of that, it tries a WebSocket.
// client-go's SPDY dialer is of no use here: it turns a refusal into plain text, and the user must be told of the Role.
func (c *Client) forward(ctx context.Context, pod string) (httpstream.Connection, error) {
	address := c.api.Get().AbsPath(core[0]).Namespace(c.agents.Namespace).Resource("pods").Name(pod).SubResource("portforward").URL()
	address.RawQuery = ""
	tlsConfig, err := rest.TLSConfigFor(c.config)
	if err != nil {
		return nil, err
	}
	upgrader, err := spdy.NewRoundTripperWithConfig(spdy.RoundTripperConfig{TLS: tlsConfig, Proxier: c.config.Proxy})
	if err != nil {
		return nil, err
	}
	transport, err := rest.HTTPWrappersForConfig(c.config, upgrader)
	if err != nil {
		return nil, err
	}
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, address.String(), nil)
	if err != nil {
		return nil, err
	}
	request.Header.Set(httpstream.HeaderProtocolVersion, portforward.PortForwardProtocolV1Name)
	response, err := transport.RoundTrip(request)
	if err != nil {
		return nil, err
	}
	defer func() { _ = response.Body.Close() }()
	if response.StatusCode == http.StatusSwitchingProtocols {
		return upgrader.NewConnection(response)
	}

	body, _ := io.ReadAll(io.LimitReader(response.Body, maxComplaint))
	var status metav1.Status
	if json.Unmarshal(body, &status) == nil && status.Kind == "Status" && status.Code != http.StatusBadRequest {
		return nil, &apierrors.StatusError{ErrStatus: status}
	}
	if dialer, err := portforward.NewSPDYOverWebsocketDialerForStreaming(address, c.config); err == nil {
		if connection, _, err := dialer.Dial(portforward.PortForwardProtocolV1Name); err == nil {
			return connection, nil
		}
	}
	return nil, fmt.Errorf("the port-forward failed: %s: %s", response.Status, strings.TrimSpace(string(body)))
}

// exchange makes one request straight over the connection, so that no port is opened on this machine.
func exchange(connection httpstream.Connection, address *url.URL) (reply, error) {
	open := func(kind string) (httpstream.Stream, error) {
		headers := http.Header{}
		headers.Set(corev1.StreamType, kind)
		headers.Set(corev1.PortHeader, address.Port())
		headers.Set(corev1.PortForwardRequestIDHeader, "0")
		return connection.CreateStream(headers)
	}
	complaints, err := open(corev1.StreamTypeError)
	if err != nil {
		return reply{}, err
	}
	_ = complaints.Close() // Only this side's writing.
	complaint := make(chan []byte, 1)
	go func() {
		text, _ := io.ReadAll(io.LimitReader(complaints, maxComplaint))
		complaint <- text
	}()
	data, err := open(corev1.StreamTypeData)
	if err != nil {
		return reply{}, err
	}
	defer func() { _ = data.Reset() }()

	got := reply{Exchange: signing.Exchange{Nonce: rand.Text(), URI: address.RequestURI()}}
	if got.complete(data, address) == nil {
		return got, nil
	}
	// Not the parser's error, which quotes whoever holds the port.
	cause := "no whole HTTP response came"
	if text := <-complaint; len(text) > 0 {
		cause = cutThrough(string(text), ": ")
	}
	return reply{}, fmt.Errorf("it does not answer on port %s (see --agent-port): %s", address.Port(), cause)
}
