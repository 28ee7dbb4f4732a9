//go:build root

package e2e

import (
	"context"
	"slices"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"

	"github.com/nodesleuth/nodesleuth/agent/diagnose"
	"github.com/nodesleuth/nodesleuth/deploy/lab/cluster"
	"github.com/nodesleuth/nodesleuth/deploy/lab/fault"
	"github.com/nodesleuth/nodesleuth/deploy/lab/loop"
)

func TestNodeAuthorizerLag(t *testing.T) {
	onEachVersion(t, func(t *testing.T, k8s sharedCluster) {
		const reason = "NodeAuthorizerLag"
		n, ctx := newNode(t, k8s, "lag"), t.Context()
		undo, err := fault.LagAuthorizer(ctx, n.Worker)
		must(t, err)
		lagging, err := n.cluster.SecondAPIServer(ctx)
		must(t, err)
		must(t, n.StartClients(ctx))

		named := []string{"apiserver " + lagging + " does not yet know", "(1 other apiserver does)"}
		n.awaitRaised(reason, time.Now(), append(named, "lag/db-0", "lag/web-0", "Storage is not at fault", "no relationship found")...)
		must(t, mentions(said(n.awaitEvent("Node/lag", string(reason))), named...))
		must(t, n.Expect(ctx, corev1.NodeReady, corev1.ConditionTrue))
		must(t, mentions(said(n.awaitEvent("Pod/db-0", string(reason))), "this pod waits", "refuses the kubelet its"))
		described, err := n.cluster.Kubectl(ctx, "describe", "pod", "--namespace=lag", "web-0")
		must(t, err)
		must(t, mentions(described, string(reason), "refuses the kubelet its"))
		message := n.awaitStatus(diagnose.KubeletAuthProblem, corev1.ConditionTrue).Message
		if strings.Contains(message, "fixed in 1.18") != strings.HasSuffix(t.Name(), oldVersion) {
			t.Errorf("the advice does not fit the version: %s", message)
		}
		must(t, mentions(n.sleuth(1, "pod", "--namespace=lag", "db-0"), string(reason)+": ", named[0], "Safe steps", "Risky steps"))
		fleet := n.sleuth(1, "nodes")
		if must(t, mentions(fleet, string(reason)+", control plane")); strings.Contains(fleet, "1.17") && !strings.HasSuffix(t.Name(), oldVersion) {
			t.Errorf("the advice does not fit the version: %s", fleet)
		}
		n.analyze(reason, "lag/db-0", "no relationship found")
		n.check(reason, "lag/db-0")

		// The next agent lacks the permission on one version, and the route on the other.
		if strings.HasSuffix(t.Name(), oldVersion) {
			n.forbidReviews()
		} else {
			_, err = fault.HideSecondAPIServer(ctx, n.Worker)
			must(t, err)
		}
		n.killAgent(reason)
		must(t, mentions(n.agentLog(), "because an apiserver does not yet know that"))

		must(t, undo(ctx))
		must(t, n.cluster.AwaitRunning(ctx, n.Name, "db-0"))
		must(t, n.cluster.AwaitRunning(ctx, n.Name, "web-0"))
		n.awaitCleared(reason, time.Now())
		n.wantHistory(reason)
		n.wantEvents(n.oneEpisode(reason, "db-0", "web-0")...)
		// This holds although the last agent never learned the name.
		must(t, mentions(said(n.awaitEvent("Node/lag", string(reason))), named...))
		must(t, mentions(said(n.awaitEvent("Node/lag", "Resolved")), named...))
		if own := said(n.awaitEvent("Pod/db-0", "Resolved")); !strings.Contains(own, "refuses the kubelet its") || strings.Contains(own, "web-0") {
			t.Errorf("the Resolved of db-0 must say what held up that pod alone: %s", own)
		}
	})
}

// forbidReviews takes the permission from every agent of the cluster. Only a lagging apiserver makes one use it.
func (n *node) forbidReviews() {
	n.t.Helper()
	var role rbacv1.ClusterRole
	const path = "/apis/rbac.authorization.k8s.io/v1/clusterroles/nodesleuth"
	must(n.t, n.cluster.Get(n.t.Context(), path, &role))
	role.Rules = slices.DeleteFunc(role.Rules, func(rule rbacv1.PolicyRule) bool { return slices.Contains(rule.Resources, "subjectaccessreviews") })
	must(n.t, n.cluster.Put(n.t.Context(), path, &role))
}

func TestAPIServerConnectTimeout(t *testing.T) {
	const reason = "APIServerConnectTimeout"
	n, ctx := newNode(t, current, "blackhole"), t.Context()
	undo, err := fault.DropKubeletTraffic(ctx, n.Worker)
	must(t, err)

	began := time.Now()
	n.awaitStatus(diagnose.APIServerProblem, corev1.ConditionTrue)
	must(t, n.Expect(ctx, corev1.NodeReady, corev1.ConditionTrue))
	n.awaitRaised(reason, began, cluster.LoadBalancer, `"kubelet" (pid `, "retransmitted", "The packets did leave this node, by eth0")
	n.killAgent(reason)
	n.check(reason, cluster.LoadBalancer)

	must(t, undo(ctx))
	n.awaitCleared(reason, time.Now())
	n.wantHistory(reason)
	n.wantEvents(n.oneEpisode(reason)...)
}

// startOnDisk runs a pod on a block device of its own.
func (n *node) startOnDisk(name string) loop.Disk {
	n.t.Helper()
	ctx := n.t.Context()
	disk, err := loop.NewDisk(ctx, n.Host, name)
	must(n.t, err)
	claim, err := n.Claim(ctx, name, disk.Source())
	must(n.t, err)
	must(n.t, n.cluster.Create(ctx, n.Pod(name, claim)))
	must(n.t, n.cluster.AwaitRunning(ctx, n.Name, name))
	return disk
}

func TestFilesystemReadOnly(t *testing.T) {
	const reason = "FilesystemReadOnly"
	n, ctx := newNode(t, current, "readonly"), t.Context()

	// The near miss: a volume that is mounted read-only on purpose.
	archive, err := loop.NewDisk(ctx, n.Host, "archive")
	must(t, err)
	claim, err := n.Claim(ctx, "archive", archive.Source(), "ro")
	must(t, err)
	must(t, n.cluster.Create(ctx, n.Pod("archive", claim)))
	must(t, n.cluster.AwaitRunning(ctx, n.Name, "archive"))

	disk := n.startOnDisk("db")
	must(t, disk.Fail())
	n.awaitRaised(reason, time.Now(), "pod readonly/db", "pv-readonly-db", disk.Path, "the lab's fault")
	if _, err := n.cluster.Kubectl(ctx, "exec", "--namespace=readonly", "db", "--", "/bin/busybox", "touch", "/data/file"); err == nil || !strings.Contains(err.Error(), "Read-only") {
		t.Errorf("a write gave %v", err)
	}
	n.killAgent(reason)

	n.deletePods("db")
	n.awaitCleared(reason, time.Now())
	n.wantHistory(reason)
	n.wantEvents(n.oneEpisode(reason, "db")...)
}

func TestVolumeMountFailed(t *testing.T) {
	const reason = "VolumeMountFailed"
	n, ctx := newNode(t, current, "mountfail"), t.Context()
	settings, absent := n.ConfigMap("absent")
	claim, err := n.Claim(ctx, "db", corev1.PersistentVolumeSource{Local: &corev1.LocalVolumeSource{Path: "/var/lib/no-disk"}})
	must(t, err)
	// The tenants' own mistakes last as long, and must reach no further than their pods.
	unclaimed := corev1.VolumeSource{PersistentVolumeClaim: &corev1.PersistentVolumeClaimVolumeSource{ClaimName: "absent"}}
	must(t, n.cluster.Create(ctx, n.Pod("typo", absent), n.Pod("unclaimed", unclaimed), n.Pod("db", claim)))

	n.awaitRaised(reason, time.Now(), "pod mountfail/db", "/var/lib/no-disk")
	must(t, mentions(said(n.awaitEvent("Pod/typo", "VolumeSourceMissing")), `configmap "absent" not found`))
	must(t, mentions(said(n.awaitEvent("Pod/unclaimed", "VolumeClaimNotReady")), `persistentvolumeclaims "absent" not found`))

	_, err = n.Run(ctx, "mkdir", "/var/lib/no-disk")
	must(t, err)
	must(t, n.cluster.Create(ctx, settings))
	n.deletePods("unclaimed")
	must(t, n.cluster.AwaitRunning(ctx, n.Name, "db"))
	n.awaitCleared(reason, time.Now())
	n.wantHistory(reason)
	n.wantEvents(append(n.oneEpisode(reason, "db"),
		"Pod/typo VolumeSourceMissing", "Pod/typo Resolved", "Pod/unclaimed VolumeClaimNotReady", "Pod/unclaimed Resolved")...)
}

func TestVolumeMountTimeout(t *testing.T) {
	const reason = "VolumeMountTimeout"
	n, ctx := newNode(t, current, "silent"), t.Context()
	// The kubelet runs fsck before it mounts, and logs nothing while it waits for it.
	_, err := n.Run(ctx, "sh", "-ec", `printf '#!/bin/sh\nuntil [ -e /run/checked ]; do sleep 1; done\n' >/run/fsck; chmod +x /run/fsck; mount --bind /run/fsck /sbin/fsck`)
	must(t, err)
	disk, err := loop.NewDisk(ctx, n.Host, "db")
	must(t, err)
	claim, err := n.Claim(ctx, "db", disk.Source())
	must(t, err)
	must(t, n.cluster.Create(ctx, n.Pod("db", claim)))

	began := time.Now()
	n.awaitPodEvent("db", "PodStuck", began, `waits for "fsck" (pid `, disk.Path)
	n.awaitRaised(reason, began, "pod silent/db", "volume data is not mounted")
	await(t, func(ctx context.Context) error {
		return n.Script(ctx, `grep -q '"ended".*PodStuck.*"superseded":true' /var/log/pods/nodesleuth_*/*/*.log`)
	})
	_, err = n.Run(ctx, "touch", "/run/checked")
	must(t, err)
	must(t, n.cluster.AwaitRunning(ctx, n.Name, "db"))
	n.awaitCleared(reason, time.Now())
	n.wantHistory(reason)
	n.wantEvents(append(n.oneEpisode(reason, "db"), "Pod/db PodStuck")...)
}
