// Package keys keeps the agent's public key on its Node, where the plugin looks for it.
package keys

import (
	"context"
	"encoding/json"
	"errors"
	"time"

	"go.uber.org/zap"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/rest"

	"github.com/nodesleuth/nodesleuth/agent/internal/kube"
	"github.com/nodesleuth/nodesleuth/agent/signing"
)

const (
	requestTimeout = 10 * time.Second
	// checkEvery finds a key that someone has removed, and drops the old ones.
	checkEvery = 20 * time.Minute
	// minCheckGap spaces out the checks that a kubelet in a crash loop sets off.
	minCheckGap = time.Minute
	// The pause after a failure doubles. Events-only agents may be refused for ever, so a refusal starts with a long one.
	minPause, minRefusedPause, maxPause = 2 * time.Second, 2 * time.Minute, 5 * time.Minute
)

// Publisher makes two requests as it starts, and then one every checkEvery.
type Publisher struct {
	key    *signing.Key
	client rest.Interface
	log    *zap.Logger

	kubeletReplaced time.Time
	checkSoon       chan struct{}
}

// NewPublisher takes a client for the core API group.
func NewPublisher(key *signing.Key, client rest.Interface, log *zap.Logger) *Publisher {
	return &Publisher{key: key, client: client, log: log, checkSoon: make(chan struct{}, 1)}
}

// NoteKubelet takes the time at which the kubelet was last replaced, or zero. A new kubelet may have
// registered the Node anew, without the key. It never blocks, and must be called from one goroutine.
func (p *Publisher) NoteKubelet(replaced time.Time) {
	if replaced.After(p.kubeletReplaced) {
		p.kubeletReplaced = replaced
		select {
		case p.checkSoon <- struct{}{}:
		default:
		}
	}
}

// Run blocks until ctx ends. Only the agent that has the node's turn may call it.
func (p *Publisher) Run(ctx context.Context) {
	var pause time.Duration
	var warned bool
	for {
		err := p.publish(ctx, time.Now())
		switch {
		case ctx.Err() != nil:
			return
		case err == nil:
			pause, warned = 0, false
			sleep(ctx, minCheckGap, nil)
			sleep(ctx, wait.Jitter(checkEvery-minCheckGap, 0.1), p.checkSoon)
			continue
		case errors.Is(err, kube.ErrNoRoute): // The transport has logged it, and to try again costs nothing.
			sleep(ctx, wait.Jitter(minPause, 1), nil)
			continue
		case apierrors.IsForbidden(err):
			pause = max(pause, minRefusedPause)
		}
		if !warned {
			warned = true
			p.log.Warn("cannot list the agent's key on its Node, so kubectl sleuth may not trust its answers or Events; "+
				"it needs patch on nodes/status, and this version's admission policy", zap.Error(err))
		}
		pause = max(pause, minPause)
		sleep(ctx, wait.Jitter(pause, 0.5), nil)
		pause = min(2*pause, maxPause)
	}
}

func sleep(ctx context.Context, d time.Duration, wake <-chan struct{}) {
	select {
	case <-ctx.Done():
	case <-wake:
	case <-time.After(d):
	}
}

// publish has a patch of its own, so that a policy that refuses it does not hold up the conditions.
func (p *Publisher) publish(ctx context.Context, now time.Time) error {
	// Not from a cache, which could lack the last agent's key.
	var node corev1.Node
	if err := p.client.Get().Resource("nodes").Name(p.key.Node()).Timeout(requestTimeout).MaxRetries(0).Do(ctx).Into(&node); err != nil {
		return err
	}
	wanted := signing.TrustedBy(&node).With(p.key, now)
	if wanted == node.Annotations[signing.KeysAnnotation] {
		return nil
	}
	body, err := json.Marshal(metav1.PartialObjectMetadata{ObjectMeta: metav1.ObjectMeta{Annotations: map[string]string{signing.KeysAnnotation: wanted}}})
	if err != nil {
		return err
	}
	return p.client.Patch(types.MergePatchType).Resource("nodes").Name(node.Name).SubResource("status").Body(body).Timeout(requestTimeout).MaxRetries(0).Do(ctx).Error()
}
