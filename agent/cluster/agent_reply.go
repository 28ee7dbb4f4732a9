package cluster

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"time"

	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/util/retry"

	corev1 "k8s.io/api/core/v1"

	"github.com/nodesleuth/nodesleuth/agent/signing"
)

// reply is what came from the state port. None of it may be used or printed until it has been verified.
type reply struct {
	signing.Exchange
	signature string
}

// complete sends the request, and fills in its answer.
func (r *reply) complete(stream io.ReadWriter, address *url.URL) error {
	request := &http.Request{Method: http.MethodGet, URL: address, Header: http.Header{signing.NonceHeader: {r.Nonce}}, Close: true}
	if err := request.Write(stream); err != nil {
		return err
	}
	response, err := http.ReadResponse(bufio.NewReader(io.LimitReader(stream, maxAnswer)), request)
	if err != nil {
		return err
	}
	defer func() { _ = response.Body.Close() }()
	r.Status, r.signature = response.StatusCode, response.Header.Get(signing.SignatureHeader)
	r.Body, err = io.ReadAll(response.Body)
	return err
}

// verify returns nil only if the node's agent gave the reply.
func (r *reader) verify(node string, got reply) error {
	if r.roster != nil && r.roster.nodes[node] != nil && signing.TrustedBy(r.roster.nodes[node]).VerifyExchange(got.Exchange, got.signature) == nil {
		return nil
	}
	// An agent that has only just started may answer a moment before its key is listed.
	isUnlisted := func(err error) bool { return errors.Is(err, signing.ErrUnknownKey) }
	return retry.OnError(wait.Backoff{Steps: 4, Duration: 500 * time.Millisecond}, isUnlisted, func() error { return r.verifyOnce(node, got) })
}

func (r *reader) verifyOnce(name string, got reply) error {
	node, err := tryGet[corev1.Node](r, nodeResource, "", name)
	if err != nil {
		return fmt.Errorf("the answer cannot be verified, since the Node with its key cannot be read: %s", explain(err))
	} else if node.Missing() {
		return errors.New("the answer cannot be verified, since the Node with its key has been deleted")
	}
	var or string
	switch err = signing.TrustedBy(node.Value).VerifyExchange(got.Exchange, got.signature); {
	case err == nil:
		return nil
	case errors.Is(err, signing.ErrUnsigned):
		or = ", or the agent is older than this plugin"
	case errors.Is(err, signing.ErrUnknownKey):
		or = ", or the agent has not been able to list its key there, and its log says why"
	}
	return fmt.Errorf("the answer %w, so it is not trusted: another process holds port %d on the node%s", err, r.agents.Port, or)
}
