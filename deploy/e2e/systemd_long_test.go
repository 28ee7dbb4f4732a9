//go:build root && long

package e2e

import (
	"context"
	"fmt"
	"os"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/nodesleuth/nodesleuth/deploy/lab/fault"
	"github.com/nodesleuth/nodesleuth/deploy/lab/host"
)

// The node's name is too long for a certificate's common name, by openssl's default.
const hostAgentNode = "systemd-on-a-node-with-a-name-as-long-as-a-cloud-gives"

func TestTheSystemdUnit(t *testing.T) {
	n, ctx := newWorker(t, shared(currentVersion, false), hostAgentNode), t.Context()
	disk := n.startOnDisk("db")
	n.installUnit()
	n.awaitHealthy()
	n.wantConfined()
	if minorOf(t, currentVersion()) >= 30 {
		n.wantOnlyItsOwnNode()
	}

	// Each of these needs another capability or system call: the kernel's log, other processes' threads, the tracer.
	must(t, disk.Fail())
	n.awaitRaised("FilesystemReadOnly", time.Now(), disk.Path, "the lab's fault")
	n.deletePods("db")
	n.awaitCleared("FilesystemReadOnly", time.Now())
	n.awaitInFile(`"pool"`, "FilesystemReadOnly", `"ended"`)

	share, _ := n.startOnFUSE("share")
	n.hang(share)
	must(t, mentions(said(n.awaitEvent("Pod/share", "MountHung")), "gets no answer"))
	share.Repair()

	undo, err := fault.DropKubeletTraffic(ctx, n.Worker)
	must(t, err)
	n.awaitRaised("APIServerConnectTimeout", time.Now(), `"kubelet" (pid `, "retransmitted")
	must(t, undo(ctx))
	n.awaitCleared("APIServerConnectTimeout", time.Now())

	log := n.unitLog()
	if !strings.Contains(log, `"found"`) || strings.Contains(log, `"level":"error"`) || strings.Contains(log, "not permitted") {
		t.Errorf("the agent's log:\n%s", log)
	}

	n.systemctl("kill", "--signal=KILL", "nodesleuth")
	n.awaitUnit("NRestarts=1", "SubState=running")
	await(t, func(context.Context) error {
		return mentions(n.unitLog(), fmt.Sprintf("[%s]: {", n.unitPID()))
	})
	n.systemctl("stop", "nodesleuth")
	n.awaitUnit("Result=success", "SubState=dead")
}

// installUnit follows docs/install.md.
func (n *node) installUnit() {
	t, ctx := n.t, n.t.Context()
	_, err := n.tryHelm("install", "nodesleuth", n.absolute(chartPath), "--create-namespace", "--set=hostAgents.enabled=true,daemonSet.enabled=false")
	must(t, err)
	must(t, n.cluster.StartSigner())
	kubeconfig, err := n.cluster.Control.Run(ctx, n.absolute("../systemd/make-kubeconfig.sh"), n.Name)
	must(t, err)

	must(t, n.StartSystemd(ctx))
	_, err = n.Run(ctx, "sh", "-ec", `install "$0" /usr/local/bin/; install -m 644 "$1" "$2"; mkdir -p /etc/nodesleuth`,
		agentBinary, n.absolute("../systemd/nodesleuth.service"), host.UnitDir)
	must(t, err)
	must(t, os.WriteFile(n.Root()+"/etc/nodesleuth/kubeconfig", []byte(kubeconfig), 0o600))

	// For an unknown setting, it prints a warning and still exits with 0.
	complaints, err := n.Run(ctx, "sh", "-c", `systemd-analyze verify "$0" 2>&1`, host.UnitDir+"/nodesleuth.service")
	if err != nil || strings.Contains(complaints, "nodesleuth") {
		t.Errorf("systemd-analyze verify: %v: %s", err, complaints)
	}
	t.Cleanup(func() {
		if t.Failed() {
			t.Log(n.unitLog())
		}
	})
	n.systemctl("daemon-reload")
	n.systemctl("start", "nodesleuth")
}

// wantOnlyItsOwnNode sends the same patch to two Nodes as a dry run, with the unit's credentials.
func (n *node) wantOnlyItsOwnNode() {
	t, ctx := n.t, n.t.Context()
	must(t, n.cluster.Create(ctx, &corev1.Node{TypeMeta: metav1.TypeMeta{APIVersion: "v1", Kind: "Node"}, ObjectMeta: metav1.ObjectMeta{Name: "other"}}))
	// kubectl reads what it patches, which the agent does not.
	n.kubectl("create", "clusterrole", "read-status", "--verb=get", "--resource=nodes/status")
	n.kubectl("create", "clusterrolebinding", "read-status", "--clusterrole=read-status", "--group=nodesleuth:hosts")
	patch := func(node string) error {
		_, err := n.Run(ctx, "kubectl", "--kubeconfig=/etc/nodesleuth/kubeconfig", "patch", "node", node, "--subresource=status", "--dry-run=server",
			`--patch={"status": {"conditions": [{"type": "RBDProblem", "status": "True"}]}}`)
		return err
	}
	await(t, func(context.Context) error { return patch(n.Name) })
	must(t, mentions(fmt.Sprint(patch("other")), "may change only that Node"))
}

func (n *node) wantConfined() {
	t, ctx := n.t, n.t.Context()
	out, err := n.Run(ctx, "sh", "-ec", `cat /proc/$0/status; [ /proc/$0/ns/mnt -ef /proc/1/ns/mnt ] && echo "the host's mounts"`, n.unitPID())
	must(t, err)
	const capabilities = 1<<unix.CAP_BPF | 1<<unix.CAP_PERFMON | 1<<unix.CAP_SYS_PTRACE | 1<<unix.CAP_SYSLOG
	must(t, mentions(out, fmt.Sprintf("CapEff:\t%016x", uint64(capabilities)), "NoNewPrivs:\t1", "Seccomp:\t2", "the host's mounts"))
}

func (n *node) systemctl(args ...string) string {
	n.t.Helper()
	out, err := n.Systemctl(n.t.Context(), args...)
	must(n.t, err)
	return strings.TrimSpace(out)
}

func (n *node) unitPID() string {
	return n.systemctl("show", "--value", "--property=MainPID", "nodesleuth")
}

func (n *node) awaitUnit(properties ...string) {
	n.t.Helper()
	await(n.t, func(context.Context) error {
		return mentions(n.systemctl("show", "--property=NRestarts,SubState,Result", "nodesleuth"), properties...)
	})
}

func (n *node) unitLog() string {
	log, _ := n.Run(context.WithoutCancel(n.t.Context()), "journalctl", "--identifier=nodesleuth", "--identifier=systemd")
	return log
}
