//go:build root && long

package e2e

import (
	"context"
	"errors"
	"fmt"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"golang.org/x/sys/unix"
	corev1 "k8s.io/api/core/v1"

	"github.com/nodesleuth/nodesleuth/agent/diagnose"
	"github.com/nodesleuth/nodesleuth/deploy/lab/cluster"
	"github.com/nodesleuth/nodesleuth/deploy/lab/fault"
)

const (
	chartPath  = "../chart/nodesleuth"
	agentImage = "registry.invalid/nodesleuth:dev"
)

// ownCluster has the agent's image, and no agent. A cluster takes only one install.
func ownCluster() sharedCluster {
	return func() (*cluster.Cluster, error) {
		k8s, err := shared(currentVersion, false)()
		if err != nil {
			return nil, err
		}
		return k8s, k8s.AddAgentImage(context.Background(), agentBinary, agentImage)
	}
}

func (n *node) absolute(path string) string {
	n.t.Helper()
	path, err := filepath.Abs(path)
	must(n.t, err)
	return path
}

// tryHelm returns all that helm printed.
func (n *node) tryHelm(args ...string) (string, error) {
	n.t.Helper()
	helm, err := exec.LookPath("helm")
	must(n.t, err)
	script := `"$0" "$@" 2>&1`
	if minorOf(n.t, currentVersion()) < 27 { // The install guide advises this.
		script = "KUBE_FEATURE_WatchListClient=false " + script
	}
	out, err := n.cluster.Control.Run(n.t.Context(), slices.Concat([]string{"sh", "-c", script, helm, "--namespace=nodesleuth"}, args)...)
	n.t.Logf("$ helm %s\n%s", strings.Join(args, " "), out)
	return out, err
}

// installChart takes the steps of docs/install.md, and waits for the agent's first report.
func (n *node) installChart(flags ...string) corev1.Pod {
	n.t.Helper()
	n.logAgentsOnFailure()
	n.kubectl("create", "namespace", "nodesleuth")
	n.kubectl("label", "namespace", "nodesleuth", "pod-security.kubernetes.io/enforce=privileged")
	_, err := n.tryHelm(append([]string{"install", "nodesleuth", n.absolute(chartPath), "--hide-notes"}, flags...)...)
	must(n.t, err)
	pod, err := n.AwaitAgent(n.t.Context())
	must(n.t, err)
	n.awaitHealthy()
	return pod
}

func (n *node) logAgentsOnFailure() {
	n.t.Cleanup(func() {
		if n.t.Failed() {
			ctx := context.WithoutCancel(n.t.Context())
			logs, _ := n.Run(ctx, "sh", "-c", "tail -n 25 /var/log/pods/nodesleuth_*/*/*.log")
			events, _ := n.cluster.Kubectl(ctx, "get", "pods,events", "--namespace=nodesleuth")
			n.t.Logf("the agents' logs:\n%s\n%s", logs, events)
		}
	})
}

// withoutOurs returns the types of the Node's conditions, and an error while any is the agent's.
func (n *node) withoutOurs(ctx context.Context) (types []corev1.NodeConditionType, err error) {
	var object corev1.Node
	err = n.cluster.Get(ctx, "/api/v1/nodes/"+n.Name, &object)
	for _, condition := range object.Status.Conditions {
		if slices.Contains(diagnose.Conditions(), diagnose.Condition(condition.Type)) {
			err = errors.Join(err, fmt.Errorf("%s is still there", condition.Type))
		} else {
			types = append(types, condition.Type)
		}
	}
	slices.Sort(types)
	return types, err
}

// wantRemovedBy requires that the agent's conditions go, and that the others stay.
func (n *node) wantRemovedBy(remove func()) {
	n.t.Helper()
	before, err := n.withoutOurs(n.t.Context())
	if err == nil {
		n.t.Fatal("there is nothing to remove")
	}
	remove()
	after, err := n.withoutOurs(n.t.Context())
	must(n.t, err)
	if diff := cmp.Diff(before, after); diff != "" {
		n.t.Errorf("the other conditions (-before +after):\n%s", diff)
	}
}

func (n *node) wantNoObjectsLeft() {
	n.t.Helper()
	kinds := "clusterroles,clusterrolebindings,roles,rolebindings,serviceaccounts,daemonsets,jobs,resourcequotas"
	if minorOf(n.t, currentVersion()) >= 30 {
		kinds += ",validatingadmissionpolicies,validatingadmissionpolicybindings"
	}
	await(n.t, func(ctx context.Context) error {
		names, err := n.cluster.Kubectl(ctx, "get", kinds, "--all-namespaces", "--output=name")
		if strings.Contains(names, "nodesleuth") {
			return fmt.Errorf("some of these are ours:\n%s", names)
		}
		return err
	})
}

func TestInstallEachProfile(t *testing.T) {
	t.Parallel()
	for name, profile := range map[string]struct {
		capabilities []int
		reviews      string
		// incident is one that the profile must diagnose with its reduced permissions.
		incident func(*node) diagnose.Reason
	}{
		"full": {[]int{unix.CAP_BPF, unix.CAP_PERFMON, unix.CAP_SYS_PTRACE, unix.CAP_SYSLOG}, "yes\n", func(n *node) diagnose.Reason {
			return n.losePath(`"kubelet" (pid `, "retransmitted")
		}},
		"no-ebpf": {[]int{unix.CAP_SYS_PTRACE, unix.CAP_SYSLOG}, "yes\n", func(n *node) diagnose.Reason { return n.losePath() }},
		"minimal": {[]int{unix.CAP_SYSLOG}, "no\n", (*node).lagUnnamed},
	} {
		t.Run(name, func(t *testing.T) {
			n, ctx := newWorker(t, ownCluster(), name), t.Context()
			if name == "minimal" {
				n.off = []diagnose.Condition{conditionOf("NodeDiskFull")}
			}
			agent := n.installChart("--set=profile=" + name)
			n.wantCapabilities(profile.capabilities)
			if answer, _ := n.cluster.Kubectl(ctx, "auth", "can-i", "create", "subjectaccessreviews", "--as=system:serviceaccount:nodesleuth:nodesleuth"); answer != profile.reviews {
				t.Errorf("can it create reviews? %q", answer)
			}

			disk := n.startOnDisk("disk")
			if log := n.agentLog(); strings.Contains(log, `"level":"error"`) || strings.Contains(log, `"level":"warn"`) {
				t.Errorf("a healthy node's agent complains:\n%s", log)
			}
			must(t, disk.Fail())
			n.awaitRaised("FilesystemReadOnly", time.Now(), "pod "+name+"/disk", "the lab's fault")
			n.deletePods("disk")
			n.awaitCleared("FilesystemReadOnly", time.Now())
			n.awaitInFile(`"pool"`, "FilesystemReadOnly", `"ended"`)
			n.wantHistory("FilesystemReadOnly", profile.incident(n))
			n.wantStillRunning(agent)

			n.wantRemovedBy(func() {
				out, err := n.tryHelm("uninstall", "nodesleuth")
				must(t, errors.Join(err, mentions(out, fmt.Sprintf("%s: removed %d of its conditions", name, len(n.conditions())))))
			})
			n.wantNoObjectsLeft()
		})
	}
}

// wantCapabilities asks the kernel, for each of the agent's processes.
func (n *node) wantCapabilities(capabilities []int) {
	n.t.Helper()
	var mask uint64
	for _, capability := range capabilities {
		mask |= 1 << capability
	}
	got, err := n.Run(n.t.Context(), "sh", "-c", `grep -hE '^Cap(Eff|Bnd)' $(grep -lxP 'Name:\tnodesleuth' /proc/*/status 2>/dev/null) | cut -f2 | sort -u`)
	must(n.t, err)
	if want := fmt.Sprintf("%016x\n", mask); got != want {
		n.t.Errorf("the agent has the capabilities %q, not %q", got, want)
	}
}

// wantStillRunning shows that the liveness probe has not restarted the agent.
func (n *node) wantStillRunning(agent corev1.Pod) {
	n.t.Helper()
	must(n.t, n.cluster.Get(n.t.Context(), "/api/v1/namespaces/nodesleuth/pods/"+agent.Name, &agent))
	if status := agent.Status.ContainerStatuses[0]; agent.DeletionTimestamp != nil || status.RestartCount > 0 || status.State.Running == nil {
		n.t.Errorf("%s is leaving or has stopped: %+v", agent.Name, status)
	}
	failures, err := n.cluster.Kubectl(n.t.Context(), "get", "events", "--namespace=nodesleuth", "--field-selector=reason=Unhealthy")
	if err != nil || failures != "" {
		n.t.Errorf("the liveness probe: %v\n%s", err, failures)
	}
}

func (n *node) losePath(parts ...string) diagnose.Reason {
	const reason = "APIServerConnectTimeout"
	undo, err := fault.DropKubeletTraffic(n.t.Context(), n.Worker)
	must(n.t, err)
	n.awaitRaised(reason, time.Now(), append(parts, cluster.LoadBalancer)...)
	must(n.t, undo(n.t.Context()))
	n.awaitCleared(reason, time.Now())
	await(n.t, func(ctx context.Context) error { return n.Expect(ctx, corev1.NodeReady, corev1.ConditionTrue) })
	return reason
}

func (n *node) lagUnnamed() diagnose.Reason {
	const reason = "NodeAuthorizerLag"
	undo, err := fault.LagAuthorizer(n.t.Context(), n.Worker)
	must(n.t, err)
	must(n.t, n.StartClients(n.t.Context()))
	n.awaitRaised(reason, time.Now(), "because an apiserver does not yet know", n.Name+"/db-0")
	must(n.t, undo(n.t.Context()))
	n.awaitCleared(reason, time.Now())
	return reason
}

// The manifest for 1.17 applies on any version, and each later one that the cluster allows applies over it.
func TestInstallAndRemoveTheManifest(t *testing.T) {
	n, ctx := newWorker(t, ownCluster(), "plain"), t.Context()
	n.logAgentsOnFailure()
	n.kubectl("apply", "--filename", n.absolute(manifest))
	n.awaitHealthy()
	best := manifest
	for minor := range int(minorOf(t, currentVersion())) + 1 {
		if next := cluster.ManifestFor(manifest, minor); next != best {
			best = next
			n.kubectl("apply", "--filename", n.absolute(best))
			n.awaitRollout()
		}
	}
	n.wantHistory()

	_, err := n.cluster.Control.Run(ctx, agentBinary, "remove-conditions", "--wait=0s")
	if statusOf(err) != 2 || mentions(err.Error(), "agents still run on plain") != nil {
		t.Errorf("while the agent runs, got %v", err)
	}
	n.wantRemovedBy(func() {
		n.kubectl("delete", "--wait=false", "--filename", n.absolute(best))
		out, err := n.cluster.Control.Run(ctx, agentBinary, "remove-conditions", "--wait=4m")
		must(t, errors.Join(err, mentions(out, fmt.Sprintf("plain: removed %d of its conditions", len(n.conditions())), "1 in all, 1 with")))
	})
	n.wantNoObjectsLeft()

	// With the only node dead, the chart's hook cannot run. It must give up, and leave nothing but the conditions.
	n.kubectl("delete", "namespace", "nodesleuth", "--ignore-not-found")
	n.mu.Lock()
	clear(n.history) // The conditions' history starts again.
	clear(n.latest)
	n.mu.Unlock()
	n.installChart("--set=uninstallHook.timeoutSeconds=5")
	must(t, n.PowerOff())
	if out, err := n.tryHelm("uninstall", "nodesleuth", "--timeout=4m"); err == nil || mentions(out, "nodesleuth-uninstall", "Failed") != nil || strings.Contains(out, "deadline exceeded") {
		t.Errorf("the hook did not give up by itself: %v", err)
	}
	if _, err := n.tryHelm("status", "nodesleuth"); err == nil {
		t.Error("the release is still there")
	}
	n.wantNoObjectsLeft()
	n.wantRemovedBy(func() {
		await(t, func(ctx context.Context) error { // The garbage collector has yet to delete the pod.
			out, err := n.cluster.Control.Run(ctx, agentBinary, "remove-conditions", "--wait=0s")
			return errors.Join(err, mentions(out, "Warning: agents' pods remain on plain"))
		})
	})
}
