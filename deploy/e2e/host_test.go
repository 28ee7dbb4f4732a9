//go:build root

package e2e

import (
	"context"
	"encoding/json"
	"errors"
	"os/exec"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/nodesleuth/nodesleuth/agent/diagnose"
	"github.com/nodesleuth/nodesleuth/deploy/lab/cluster"
	"github.com/nodesleuth/nodesleuth/deploy/lab/fault"
	"github.com/nodesleuth/nodesleuth/deploy/lab/host"
)

// agentArgs runs the agent as a process of the host, with the credentials of a user in groups.
func (n *node) agentArgs(user string, groups ...string) []string {
	n.t.Helper()
	kubeconfig, err := n.cluster.Kubeconfig(user, groups...)
	must(n.t, err)
	return []string{agentBinary, "run", "--node-name", n.Name, "--kubeconfig", kubeconfig}
}

func (n *node) spawnAgent(args ...string) *host.Daemon {
	n.t.Helper()
	agent, err := n.Spawn("nodesleuth", args...)
	must(n.t, err)
	n.t.Cleanup(func() {
		if err := agent.Stop(syscall.SIGTERM); err != nil {
			n.t.Errorf("after SIGTERM: %v", err)
		}
		for line := range strings.Lines(agent.Output()) {
			if entry := (struct{ Level, Msg string }{}); json.Unmarshal([]byte(line), &entry) != nil || entry.Level == "" {
				n.t.Errorf("not a line of zap's: %s", line)
			}
		}
		if n.t.Failed() {
			n.t.Log(agent.Output())
		}
	})
	return agent
}

func awaitOutput(t *testing.T, agent *host.Daemon, parts ...string) {
	t.Helper()
	await(t, func(context.Context) error { return mentions(agent.Output(), parts...) })
}

func TestWithoutEBPFTheLogServes(t *testing.T) {
	const reason = "APIServerConnectTimeout"
	n, ctx := newWorker(t, bare, "no-ebpf"), t.Context()
	agent := n.spawnAgent(slices.Concat([]string{"setpriv", "--bounding-set=-all,+sys_ptrace"}, n.agentArgs("no-ebpf", "system:masters"))...)
	awaitOutput(t, agent, "BPF and PERFMON")
	n.awaitHealthy()

	undo, err := fault.DropKubeletTraffic(ctx, n.Worker)
	must(t, err)
	n.awaitRaised(reason, time.Now(), cluster.LoadBalancer, "https://"+cluster.LoadBalancer, "cannot tell whether the packets left")
	must(t, undo(ctx))
	if n.cluster.Release.Minor < 19 { // Its connection may have died in the outage, and it would keep that for good.
		must(t, n.RestartKubelet(ctx))
	}
	n.awaitCleared(reason, time.Now())
	n.wantHistory(reason)
}

func TestAKubeletRootBehindASymlink(t *testing.T) {
	n, ctx := newWorker(t, bare, "moved"), t.Context()
	_, err := n.Run(ctx, "sh", "-ec", "mv /var/lib/kubelet /var/lib/moved; ln -s /var/lib/moved /var/lib/kubelet")
	must(t, err)
	must(t, n.RestartKubelet(ctx))
	disk := n.startOnDisk("db")
	awaitOutput(t, n.spawnAgent(n.agentArgs("moved", "system:masters")...), `"dir":"/var/lib/moved"`)

	must(t, disk.Fail())
	n.awaitRaised("FilesystemReadOnly", time.Now(), "pod moved/db", "pv-moved-db")
}

func TestBlindIsNotHealthy(t *testing.T) {
	n := newWorker(t, bare, "blind")
	agent := n.spawnAgent(append(n.agentArgs("blind", "system:masters"), "--journal-dir=/run/elsewhere")...)
	awaitOutput(t, agent, "no journal in /run/elsewhere", "--journal-dir")
	blind := n.awaitStatus(diagnose.KubeletAuthProblem, corev1.ConditionUnknown)
	must(t, mentions(blind.Reason+blind.Message, "ProbeFailed", "no journal in /run/elsewhere"))
	must(t, mentions(n.awaitStatus(diagnose.VolumeMountProblem, corev1.ConditionFalse).Message, "cannot check", "no journal in /run/elsewhere"))
	n.awaitStatus(diagnose.APIServerProblem, corev1.ConditionFalse)

	_, err := n.Run(t.Context(), "ln", "-s", "/var/log/journal", "/run/elsewhere")
	must(t, err)
	n.awaitHealthy()
}

func TestMissingPermissionsNameTheFix(t *testing.T) {
	n, ctx := newWorker(t, bare, "denied"), t.Context()
	wantExit := func(args []string, parts ...string) {
		t.Helper()
		_, err := n.Run(ctx, args...)
		if exit, ok := errors.AsType[*exec.ExitError](err); !ok || exit.ExitCode() != 2 {
			t.Fatalf("got %v, want exit status 2", err)
		}
		must(t, mentions(err.Error(), parts...))
	}
	wantExit(append(n.agentArgs("root", "system:masters"), "--node-name=misspelt"), `no Node named "misspelt"`, "kubectl get nodes")
	args := n.agentArgs("newcomer")
	wantExit(args, "allowed to get nodes", "deploy/nodesleuth.yaml")

	grant := func(verbs, resource string) {
		t.Helper()
		role := "newcomer-" + strings.ReplaceAll(resource, "/", "-")
		for _, command := range [][]string{
			{"create", "clusterrole", role, "--verb=" + verbs, "--resource=" + resource},
			{"create", "clusterrolebinding", role, "--clusterrole=" + role, "--user=newcomer"},
		} {
			_, err := n.cluster.Kubectl(ctx, command...)
			must(t, err)
		}
	}
	grant("get", "nodes")
	await(t, func(ctx context.Context) error {
		_, err := n.cluster.Kubectl(ctx, "get", "node", n.Name, "--as=newcomer")
		return err
	})
	agent := n.spawnAgent(args...)
	awaitOutput(t, agent, "allowed to patch nodes/status", "needs list and watch on pods", `"logger":"client-go`)
	grant("patch", "nodes/status")
	must(t, mentions(n.awaitStatus(diagnose.VolumeAttachProblem, corev1.ConditionUnknown).Message, "list and watch on pods"))
	grant("list,watch", "pods")
	n.awaitHealthy()
}
