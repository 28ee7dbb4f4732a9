//go:build root && long

package e2e

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/wait"

	"github.com/nodesleuth/nodesleuth/agent/api"
	"github.com/nodesleuth/nodesleuth/agent/diagnose"
	"github.com/nodesleuth/nodesleuth/deploy/lab/fault"
)

const (
	killPeriod      = 20 * time.Second
	churnReportedIn = 2 * time.Minute
	briefRunTime    = 5 * time.Second
)

// startServers runs a pod in the worker's namespace, and the others in a second one.
func (n *node) startServers(commands string, names ...string) {
	n.t.Helper()
	other := n.Name + "-other"
	must(n.t, n.cluster.Create(n.t.Context(), &corev1.Namespace{TypeMeta: metav1.TypeMeta{APIVersion: "v1", Kind: "Namespace"}, ObjectMeta: metav1.ObjectMeta{Name: other}}))
	pods := []*corev1.Pod{n.script(n.Name, "web", commands)}
	for _, name := range names {
		pods = append(pods, n.script(other, name, commands))
	}
	for _, pod := range pods {
		pod.Spec.TerminationGracePeriodSeconds = new(int64(corev1.DefaultTerminationGracePeriodSeconds))
		must(n.t, n.cluster.Create(n.t.Context(), pod))
	}
	for _, pod := range pods {
		n.awaitContainer(pod, runningAfter(0))
	}
}

// repeat calls do at once, and then each period until stop is called or the test ends.
func (n *node) repeat(period time.Duration, do func(context.Context)) (stop func()) {
	ctx, cancel := context.WithCancel(n.t.Context())
	var running sync.WaitGroup
	running.Go(func() { wait.NonSlidingUntilWithContext(ctx, do, period) })
	n.t.Cleanup(running.Wait)
	return func() { cancel(); running.Wait() }
}

// keepKillingSandboxes ends every sandbox each 20 s, the agent's too.
func (n *node) keepKillingSandboxes() (began time.Time, stop func()) {
	return time.Now(), n.repeat(killPeriod, func(ctx context.Context) {
		_ = fault.KillSandboxes(ctx, n.Worker) // None may be running.
	})
}

func (n *node) awaitChurn(began time.Time) {
	n.t.Helper()
	n.awaitRaised("PodSandboxChurn", began, "It is the node")
	if took := n.awaitStatus(diagnose.PodRuntimeProblem, corev1.ConditionTrue).LastTransitionTime.Sub(began); took > churnReportedIn {
		n.t.Errorf("the condition came %s after the first kill", took)
	}
}

func TestEverySandboxKeepsBeingKilled(t *testing.T) {
	const reason = "PodSandboxChurn"
	n := newNode(t, current, "storm")
	n.startServers(serveForever, "db")
	agent, err := n.AwaitAgent(t.Context())
	must(t, err)
	began, stop := n.keepKillingSandboxes()
	n.awaitChurn(began)

	// Each new agent must keep the condition.
	n.awaitContainer(&agent, func(c corev1.ContainerStatus) bool { return c.RestartCount >= 3 && c.State.Running == nil })
	stop()
	n.awaitCleared(reason, time.Now())
	n.wantHistory(reason)
	n.wantOnlyReasons(reason)
}

// These pods take their whole grace period to stop, so their statuses lag one kill behind.
func TestChurnOfPodsThatIgnoreSIGTERM(t *testing.T) {
	n := newNode(t, current, "stubborn")
	n.startServers("trap '' TERM; "+serveForever, "db")
	began, _ := n.keepKillingSandboxes()
	n.awaitChurn(began)
}

func TestChurnThatLeavesTheAgentSecondsToRun(t *testing.T) {
	n := newNode(t, current, briefWorker)
	n.startServers(serveForever, "db")
	began, _ := n.keepKillingSandboxes()
	var seen time.Time
	n.repeat(time.Second, func(ctx context.Context) {
		const agents = `$(ctr -n k8s.io task ls | while read -r _ pid _; do [ "$(cat /proc/$pid/comm 2>/dev/null)" != nodesleuth ] || echo $pid; done)`
		if _, err := n.Run(ctx, "sh", "-c", `[ -n "`+agents+`" ]`); err != nil {
			seen = time.Time{}
		} else if seen.IsZero() {
			seen = time.Now()
		} else if time.Since(seen) >= briefRunTime-time.Second {
			_, _ = n.Run(ctx, "sh", "-c", "kill -KILL "+agents) // It may have ended since.
			_ = fault.KillSandboxes(ctx, n.Worker)
		}
	})
	n.awaitChurn(began)
}

func TestChurnWhereTheAgentCannotRun(t *testing.T) {
	const reason = "PodSandboxChurn"
	n := newNode(t, current, "unwatched")
	n.startServers(serveForever, "db", "cache")
	must(t, fault.RemoveAgentImage(t.Context(), n.Worker))
	began, _ := n.keepKillingSandboxes()

	await(t, func(context.Context) error {
		fleet, err := sleuthJSON[pluginReport](n, "nodes")
		for _, cause := range fleet.Causes {
			if cause.Reason == reason && slices.Contains(cause.Nodes, n.Name) {
				return nil
			}
		}
		return errors.Join(err, fmt.Errorf("the causes are %+v", fleet.Causes))
	})
	took := time.Since(began)
	if t.Logf("kubectl sleuth nodes reported it after %.0f s", took.Seconds()); took > churnReportedIn {
		t.Error("that is too late")
	}
	await(t, func(context.Context) error {
		pod, err := sleuthJSON[pluginReport](n, "pod", "--namespace="+n.Name, "web")
		if !slices.ContainsFunc(pod.Findings, func(f api.Finding) bool { return f.Reason == reason }) {
			return errors.Join(err, fmt.Errorf("the findings are %+v", pod.Findings))
		}
		return nil
	})
	n.wantHistory()
}
