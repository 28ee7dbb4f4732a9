//go:build root

package e2e

import (
	"context"
	"errors"
	"fmt"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/nodesleuth/nodesleuth/probes/facts"
)

// Pods that are deleted as they start make the kubelet log refusals at once, and on 1.17 a timeout much later.
func TestANormalDayRaisesNothing(t *testing.T) {
	n, ctx := newNode(t, current, "quiet"), t.Context()
	n.startOnDisk("steady")

	end := time.Now().Add(facts.VolumeWait + 20*time.Second)
	pace := time.NewTicker(10 * time.Second)
	defer pace.Stop()
	for round := 0; time.Now().Before(end); round++ {
		brief, lasting := fmt.Sprint("brief-", round), fmt.Sprint("lasting-", round)
		briefMap, briefVolume := n.ConfigMap(brief)
		lastingMap, lastingVolume := n.ConfigMap(lasting)
		must(t, n.cluster.Create(ctx, briefMap, n.Pod(lasting, lastingVolume), n.Pod(brief, briefVolume)))
		_, err := n.cluster.Kubectl(ctx, "delete", "pod", "--namespace=quiet", "--force", "--grace-period=0", "--wait=false", brief)
		must(t, errors.Join(err, n.cluster.Create(ctx, lastingMap))) // It comes a moment after its pod.
		switch round {
		case 1:
			must(t, n.RestartKubelet(ctx))
		case 3:
			must(t, n.RestartJournald(ctx))
		}
		must(t, n.cluster.AwaitRunning(ctx, n.Name, lasting))
		n.deletePods(lasting)
		<-pace.C
	}

	// This shows that the agent was working: it still reports a real fault, and nothing else.
	_, absent := n.ConfigMap("absent")
	must(t, n.cluster.Create(ctx, n.Pod("canary", absent)))
	n.wantEvents("Pod/canary VolumeSourceMissing")
	n.wantHistory()
	agent, err := n.AwaitAgent(ctx)
	must(t, err)
	if restarts := agent.Status.ContainerStatuses[0].RestartCount; restarts != 0 {
		t.Errorf("the agent restarted %d times", restarts)
	}
	await(t, func(ctx context.Context) error { return n.Expect(ctx, corev1.NodeReady, corev1.ConditionTrue) })
}
