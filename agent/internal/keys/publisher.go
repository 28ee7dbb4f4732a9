// Package keys keeps the agent's public key on its Node, where the plugin looks for it.
package keys

import (
	"context"
	"encoding/json"
	"errors"
	"sync"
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
	"github.com/nodesleuth/nodesleuth/probes/retry"
)

const (
	requestTimeout = 10 * time.Second
	// checkEvery is how often the publisher restores a key that someone has removed, and drops old keys.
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

// Run blocks until ctx ends. Only the agent that holds the node's lock may call it.
func (p *Publisher) Run(ctx context.Context) {
	for p.publishWithRetries(ctx) && retry.Sleep(ctx, minCheckGap) {
		select {
		case <-ctx.Done():
		case <-p.checkSoon:
		case <-time.After(wait.Jitter(checkEvery-minCheckGap, 0.1)):
		}
	}
}

// publishWithRetries logs the first failure only. It reports false if ctx ends.
func (p *Publisher) publishWithRetries(ctx context.Context) bool {
	backoff := retry.Doubling(minPause, maxPause)
	var warn sync.Once
	for {
		err := p.publish(ctx, time.Now())
		if err == nil || ctx.Err() != nil {
			return ctx.Err() == nil
		}
		if apierrors.IsForbidden(err) {
			backoff.Duration = max(backoff.Duration, minRefusedPause)
		}
		pause := minPause
		if !errors.Is(err, kube.ErrNoRoute) { // The transport logs that one, and a retry reaches no apiserver.
			pause = backoff.Step()
			warn.Do(func() {
				p.log.Warn("cannot list the agent's key on its Node, so kubectl sleuth may not trust its answers or Events; "+
					"it needs patch on nodes/status, and this version's admission policy", zap.Error(err))
			})
		}
		retry.Sleep(ctx, wait.Jitter(pause, 0.5))
	}
}

// publish has a patch of its own, so that a policy that refuses it does not hold up the conditions.
func (p *Publisher) publish(ctx context.Context, now time.Time) error {
	// The read goes to etcd, since a cache could lack the last agent's key.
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
