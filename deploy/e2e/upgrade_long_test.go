//go:build root && long

package e2e

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/nodesleuth/nodesleuth/agent/diagnose"
	"github.com/nodesleuth/nodesleuth/deploy/lab/fault"
)

func (n *node) upgradeChart(flags ...string) {
	n.t.Helper()
	_, err := n.tryHelm(append([]string{"upgrade", "nodesleuth", n.absolute(chartPath), "--hide-notes"}, flags...)...)
	must(n.t, err)
}

// awaitRollout returns the one pod that is left, once its agent has reported.
func (n *node) awaitRollout() corev1.Pod {
	n.t.Helper()
	n.kubectl("rollout", "status", "daemonset/nodesleuth", "--namespace=nodesleuth", "--timeout=5m")
	pod, err := n.AwaitAgent(n.t.Context())
	must(n.t, err)
	await(n.t, func(ctx context.Context) error {
		condition, err := n.Condition(ctx, corev1.NodeConditionType(diagnose.RBDProblem))
		if err == nil && condition.LastHeartbeatTime.Before(&pod.Status.ContainerStatuses[0].State.Running.StartedAt) {
			return errors.New("no heartbeat from the new agent")
		}
		return err
	})
	return pod
}

// awaitSecondAgent waits for a second agent pod, beside the old one, for which matches is true.
func (n *node) awaitSecondAgent(old corev1.Pod, matches func(corev1.Pod) bool) (pod corev1.Pod) {
	n.t.Helper()
	await(n.t, func(ctx context.Context) error {
		var pods corev1.PodList
		err := n.cluster.Get(ctx, "/api/v1/namespaces/nodesleuth/pods", &pods)
		i := slices.IndexFunc(pods.Items, func(p corev1.Pod) bool { return p.UID != old.UID && p.DeletionTimestamp == nil && matches(p) })
		if i < 0 {
			return errors.Join(err, fmt.Errorf("none of %d pods is the one", len(pods.Items)))
		}
		pod = pods.Items[i]
		return nil
	})
	return pod
}

func (n *node) logOf(agent corev1.Pod) string {
	n.t.Helper()
	log, err := n.Run(n.t.Context(), "sh", "-c", "cat /var/log/pods/nodesleuth_$0_*/*/*.log", agent.Name)
	must(n.t, err)
	return log
}

func (n *node) wantPluginToReachTheAgent(pod string) {
	n.t.Helper()
	must(n.t, wantAllSeen(sleuthJSON[pluginReport](n, "pod", n.Name+"/"+pod)))
}

func surges(t *testing.T) bool { return minorOf(t, currentVersion()) >= 22 }

func TestInstallAnUpgradeInAnIncident(t *testing.T) {
	const reason = "FilesystemReadOnly"
	n, ctx := newWorker(t, ownCluster(), "upgraded"), t.Context()
	old := n.installChart()
	must(t, n.startOnDisk("db").Fail())
	n.awaitRaised(reason, time.Now())
	before := n.awaitStatus(conditionOf(reason), corev1.ConditionTrue)

	// A config that only the agent can tell is wrong.
	n.upgradeChart("--set=config.logRules[0].reason=Gremlins,config.logRules[0].pattern=(gremlins")
	crashing := n.awaitSecondAgent(old, func(p corev1.Pod) bool {
		return len(p.Status.ContainerStatuses) > 0 && p.Status.ContainerStatuses[0].RestartCount >= 2 && p.Status.ContainerStatuses[0].LastTerminationState.Terminated != nil
	})
	must(t, mentions(crashing.Status.ContainerStatuses[0].LastTerminationState.Terminated.Message, "config.yaml:2: ", "(gremlins"))
	if surges(t) {
		n.wantStillRunning(old)
		n.wantPluginToReachTheAgent("db")
	}

	n.upgradeChart("--set=config.reasons.MountHung.eventAfter=25s,metrics.expose=true")
	next := n.awaitRollout()
	log := n.logOf(next)
	if strings.Contains(log, `"level":"error"`) || (surges(t) && !strings.Contains(log, "reports when it has gone")) {
		t.Errorf("the new agent has a fault, or did not wait for the old one:\n%s", log)
	}
	n.wantPluginToReachTheAgent("db")
	after, err := n.Condition(ctx, before.Type)
	must(t, err)
	if after.Message != before.Message {
		t.Errorf("the upgrade changed\n%s\nto\n%s", before.Message, after.Message)
	}

	n.deletePods("db")
	n.awaitCleared(reason, time.Now())
	n.wantHistory(reason)
	n.wantEvents(n.oneEpisode(reason, "db")...)
}

func TestInstallAnUpgradeThatALaggingAPIServerHoldsUp(t *testing.T) {
	const reason = "NodeAuthorizerLag"
	n, ctx := newWorker(t, ownCluster(), "held"), t.Context()
	old := n.installChart()
	undo, err := fault.LagAuthorizerAndTokens(ctx, n.Worker)
	must(t, err)
	must(t, n.StartClients(ctx))
	n.awaitRaised(reason, time.Now(), "held/db-0")

	n.upgradeChart("--set=config.reasons.MountHung.eventAfter=25s")
	if surges(t) {
		held := n.awaitSecondAgent(old, func(corev1.Pod) bool { return true })
		// This lasts longer than any other reason would take to blame the node.
		entry, _ := diagnose.Lookup("VolumeMountFailed")
		n.awaitSecondAgent(old, func(p corev1.Pod) bool {
			if p.Status.Phase != corev1.PodPending {
				t.Fatalf("the lag did not hold up the new pod: %+v", p.Status)
			}
			return time.Since(p.CreationTimestamp.Time) > entry.ConditionAfter+30*time.Second
		})
		n.wantStillRunning(old)
		n.wantPluginToReachTheAgent("db-0")
		n.awaitEvent("Pod/"+held.Name, string(reason))
	} else {
		// The old pod goes first. The lagging apiserver does not know that either, so it still serves the Secret that both pods use.
		n.awaitRollout()
	}
	must(t, n.Expect(ctx, corev1.NodeConditionType(conditionOf(reason)), corev1.ConditionTrue))

	must(t, undo(ctx))
	n.awaitRollout()
	n.awaitCleared(reason, time.Now())
	n.wantHistory(reason)
}
