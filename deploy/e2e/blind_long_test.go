//go:build root && long

package e2e

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/nodesleuth/nodesleuth/agent/diagnose"
	"github.com/nodesleuth/nodesleuth/deploy/lab"
	"github.com/nodesleuth/nodesleuth/deploy/lab/fault"
	"github.com/nodesleuth/nodesleuth/deploy/lab/host"
)

const watchMoved = "the watch on pods had fallen behind"

// isolated is a cluster for the tests that freeze an apiserver, which would disturb other tests' agents. It has no DaemonSet.
var isolated = shared(currentVersion, false)

// spawnAgentAt runs the agent on the host with its own apiserver address. The flags are those of kubectl config set-cluster.
func (n *node) spawnAgentAt(address string, flags ...string) *host.Daemon {
	n.t.Helper()
	args := n.agentArgs("agent-"+n.Name, "system:masters")
	_, err := n.cluster.Kubectl(n.t.Context(), append([]string{"config", "set-cluster", "lab", "--server=https://" + address, "--kubeconfig=" + args[len(args)-1]}, flags...)...)
	must(n.t, err)
	return n.spawnAgent(args...)
}

// listsAndWatches counts the list and watch requests that the agent has sent, by any route.
func (n *node) listsAndWatches() (count int) {
	n.t.Helper()
	for line := range strings.Lines(n.shell("busybox wget -qO- http://" + agentsMetrics + "/metrics")) {
		if strings.HasPrefix(line, "nodesleuth_api_requests_total") && (strings.Contains(line, `"list"`) || strings.Contains(line, `"watch"`)) {
			value, err := strconv.Atoi(strings.Fields(line)[1])
			must(n.t, err)
			count += value
		}
	}
	return count
}

func (n *node) awaitBlind(condition diagnose.Condition, began time.Time, parts ...string) {
	n.t.Helper()
	blind := n.awaitStatus(condition, corev1.ConditionUnknown)
	n.t.Logf("%s is Unknown after %.0f s: %s", condition, time.Since(began).Seconds(), blind.Message)
	must(n.t, mentions(blind.Reason+blind.Message, append(parts, "ProbeFailed")...))
}

func TestAFrozenJournaldIsNotHealthy(t *testing.T) {
	n, ctx := newNode(t, current, "frozen-log"), t.Context()
	wantUnknownUntil := func(undo lab.Undo, parts ...string) {
		t.Helper()
		n.awaitBlind(diagnose.KubeletAuthProblem, time.Now(), parts...)
		out, err := n.Run(ctx, agentBinary, "check")
		if statusOf(err) != 2 {
			t.Errorf("check gave %v: %s", err, out)
		}
		must(t, mentions(strings.Join(strings.Fields(out), " "), parts...))
		must(t, undo(ctx))
		repaired := time.Now()
		n.awaitHealthy()
		t.Logf("healthy after %.0f s", time.Since(repaired).Seconds())
	}
	undo, err := fault.StopJournald(ctx, n.Worker)
	must(t, err)
	wantUnknownUntil(undo, "is stopped", "kill -CONT")

	undo, err = fault.HangJournald(ctx, n.Worker)
	must(t, err)
	t.Cleanup(func() { must(t, undo(context.WithoutCancel(ctx))) }) // A frozen process cannot be killed.
	n.startOnDisk("db")                                             // This makes the kubelet log a line.
	wantUnknownUntil(undo, "journald does not read", "systemctl restart systemd-journald")
}

func TestARouteThatGivesOnlyItsVersionIsLeft(t *testing.T) {
	n, ctx := newWorker(t, isolated, "version-only"), t.Context()
	gateway, err := fault.StartGateway(ctx, n.Worker)
	must(t, err)
	for i, status := range []int{http.StatusServiceUnavailable, http.StatusForbidden, http.StatusNotFound, 0} {
		must(t, gateway.GiveOnlyVersion(ctx, status))
		// A heartbeat's time is cut to the second, so only one of a new second is known to be this agent's.
		began := time.Now().Truncate(time.Second).Add(time.Second)
		time.Sleep(time.Until(began))
		agent := n.spawnAgentAt(gateway.Address)
		await(t, func(ctx context.Context) error {
			condition, err := n.Condition(ctx, corev1.NodeConditionType(diagnose.VolumeMountProblem))
			if err == nil && (condition.LastHeartbeatTime.Time.Before(began) || strings.Count(agent.Output(), `"probe works","probe":"pods"`) <= i) {
				return fmt.Errorf("with the status %d, the agent has not reported, or has no pods", status)
			}
			return err
		})
		t.Logf("with the status %d, reported after %.0f s", status, time.Since(began).Seconds())
		must(t, agent.Stop(syscall.SIGTERM))
	}
	n.wantHistory()
}

// The kubelet and the agent share an apiserver that still gives its version, and keeps its watches open.
func TestAnAPIServerThatHasLostEtcd(t *testing.T) {
	const reason = "APIServerSlow"
	n, ctx := newWorker(t, isolated, "no-etcd"), t.Context()
	address, loseEtcd, err := fault.OwnAPIServer(ctx, n.Worker)
	must(t, err)
	agent := n.spawnAgentAt(address)
	n.awaitHealthy()

	undo, err := loseEtcd(ctx)
	must(t, err)
	n.awaitRaised(reason, time.Now(), address, "check of etcd fails", "etcdctl")
	awaitOutput(t, agent, `"usual":false`)
	must(t, undo(ctx))
	n.awaitCleared(reason, time.Now())
	n.wantHistory(reason)
}

func TestAStalledPodWatchIsReplaced(t *testing.T) {
	n, ctx := newWorker(t, isolated, "stalled"), t.Context()
	gateway, err := fault.StartGateway(ctx, n.Worker)
	must(t, err)
	agent := n.spawnAgentAt(gateway.Address)
	n.awaitHealthy()

	_, err = gateway.StallPods(ctx)
	must(t, err)
	began := time.Now()
	must(t, n.startOnDisk("db").Fail())
	n.awaitRaised("FilesystemReadOnly", began, "pod stalled/db")
	awaitOutput(t, agent, watchMoved)
	if output := agent.Output(); strings.Contains(output, `"usual":false`) || strings.Contains(output, `"probe":"pods","cause"`) || strings.Contains(output, `"probe":"podWatch","cause"`) {
		t.Errorf("the connection was taken for dead, or the probe failed: %s", output)
	}
}

// The authorizer lags, and the agent itself uses the apiserver that no longer learns of pods.
func TestAnAgentOnTheLaggingAPIServer(t *testing.T) {
	const reason = "NodeAuthorizerLag"
	n, ctx := newWorker(t, isolated, "behind"), t.Context()
	lagging, err := n.cluster.SecondAPIServer(ctx)
	must(t, err)
	agent := n.spawnAgentAt(lagging)
	n.awaitHealthy()
	before := n.listsAndWatches()

	undo, err := fault.LagAuthorizer(ctx, n.Worker)
	must(t, err)
	must(t, n.StartClients(ctx))
	n.awaitRaised(reason, time.Now(), "apiserver "+lagging+" does not yet know", "behind/db-0", "behind/web-0")
	awaitOutput(t, agent, watchMoved)
	added := n.listsAndWatches() - before
	if t.Logf("it took %d requests", added); added > 4 {
		t.Error("that is more than 4")
	}

	// The next agent's first list lacks both pods.
	must(t, agent.Stop(syscall.SIGTERM))
	agent = n.spawnAgentAt(lagging)
	await(t, func(context.Context) error {
		if strings.Count(agent.Output(), `"found","reason":"`+string(reason)) < 2 {
			return fmt.Errorf("the next agent has not found %s", reason)
		}
		return nil
	})
	must(t, undo(ctx))
	n.awaitCleared(reason, time.Now())
	n.wantHistory(reason)

	// Without the cluster's CA, an agent has no other route.
	must(t, agent.Stop(syscall.SIGTERM))
	agent = n.spawnAgentAt(lagging, "--insecure-skip-tls-verify")
	await(t, func(context.Context) error {
		if strings.Count(agent.Output(), `"probe works","probe":"pods"`) < 3 {
			return errors.New("the third agent has no pods")
		}
		return nil
	})
	undo, err = fault.LagAuthorizer(ctx, n.Worker)
	must(t, err)
	must(t, n.cluster.AwaitRunning(ctx, n.Name, "db-0"))
	must(t, n.cluster.Create(ctx, n.Pod("unseen", corev1.VolumeSource{EmptyDir: &corev1.EmptyDirVolumeSource{}})))
	n.awaitBlind(diagnose.VolumeAttachProblem, time.Now(), "the watch on this node's pods has stopped", "check each apiserver")
	must(t, undo(ctx))
	n.awaitHealthy()
}
