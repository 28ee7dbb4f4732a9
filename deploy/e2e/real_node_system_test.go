//go:build root && long && node

package e2e

import (
	"context"
	"errors"
	"slices"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/nodesleuth/nodesleuth/agent/diagnose"
	"github.com/nodesleuth/nodesleuth/deploy/lab/cluster"
	"github.com/nodesleuth/nodesleuth/deploy/lab/fault"
	"github.com/nodesleuth/nodesleuth/deploy/lab/storage"
)

// This is incident 3. The wrong setting lies unnoticed until a reboot.
func TestRealNodeCgroupDriverMismatch(t *testing.T) {
	const reason, other, held = "CgroupDriverMismatch", "mismatch-other", 10 * time.Minute
	n, ctx := newRealNode(t, churningNode), t.Context()
	must(t, n.cluster.Create(ctx, &corev1.Namespace{TypeMeta: cluster.CoreType("Namespace"), ObjectMeta: metav1.ObjectMeta{Name: other}}))
	pods := []*corev1.Pod{n.script(n.Name, "web", serveForever), n.script(n.Name, "cache", serveForever), n.script(other, "db", serveForever)}
	n.create(pods...)
	for _, pod := range pods {
		n.awaitContainer(pod, runningAfter(0))
	}
	mendFile := n.cause(fault.MismatchCgroupDriver(ctx, n.vm))
	must(t, n.vm.Reboot(ctx))

	harmed := n.awaitFirstKill(time.Now(), n.Name, other, "nodesleuth")
	n.wantInTime("Node/"+n.Name, reason, harmed)
	told := time.Now()
	n.awaitStatus(diagnose.PodRuntimeProblem, corev1.ConditionTrue)
	t.Parallel()
	n.awaitRaised(reason, harmed, "systemd cgroup driver", "SystemdCgroup = true")
	time.Sleep(held - time.Since(told)) // The history shows any gap.
	n.awaitStatus(diagnose.PodRuntimeProblem, corev1.ConditionTrue)
	t.Log(n.cluster.Kubectl(ctx, "get", "pods", "--all-namespaces", "--field-selector=spec.nodeName="+n.Name))

	// The steps that it advises.
	n.kubectl("drain", n.Name, "--ignore-daemonsets", "--force", "--delete-emptydir-data")
	mendFile()
	n.sh("systemctl restart containerd; systemctl restart kubelet")
	n.kubectl("delete", "pods", "--all-namespaces", "--field-selector=spec.nodeName="+n.Name)
	n.awaitCleared(reason, time.Now())
	n.kubectl("uncordon", n.Name)
	n.wantHistory(reason)
	n.wantOnlyReasons(reason)
}

// awaitFirstKill returns when the kubelet first stopped a container of this node's after a time.
func (n *realNode) awaitFirstKill(after time.Time, namespaces ...string) (first time.Time) {
	n.t.Helper()
	await(n.t, func(ctx context.Context) error {
		var events corev1.EventList
		err := n.cluster.Get(ctx, "/api/v1/events?fieldSelector=reason=Killing", &events)
		for _, e := range events.Items {
			if at := e.FirstTimestamp.Time; e.Source.Host == n.Name && slices.Contains(namespaces, e.Namespace) && at.After(after) && (first.IsZero() || at.Before(first)) {
				first = at
			}
		}
		if first.IsZero() {
			return errors.Join(err, errors.New("no container has been stopped"))
		}
		return nil
	})
	return first
}

func TestRealNodeRebootsAndPowerCuts(t *testing.T) {
	n, server, addresses := newStorageNode(t, "rebooted", 1)
	ctx, address := t.Context(), addresses[0]
	path, err := server.Export(ctx, "rebooted", storage.Anyone)
	must(t, err)
	target, err := server.AddTarget(ctx, "rebooted")
	must(t, errors.Join(err, target.Admit(ctx, n.vm.Initiator())))
	configMap, config := n.ConfigMap("settings")
	must(t, n.cluster.Create(ctx, configMap))
	pods := []*corev1.Pod{
		n.idler("web", config),
		n.writer("files", n.claim("files", corev1.PersistentVolumeSource{NFS: &corev1.NFSVolumeSource{Server: address, Path: path}})),
		n.writer("db", n.claim("db", target.Source(1, address))),
	}
	n.startPods(pods...)
	awaitBack := func(boots int32) {
		agent, err := n.AwaitAgent(ctx)
		must(t, err)
		for _, pod := range append(pods, &agent) {
			n.awaitContainer(pod, runningAfter(boots))
		}
	}

	must(t, n.vm.Reboot(ctx))
	awaitBack(1)
	n.sh("sync") // These pods have only just started. If the cut empties the CNI's cached result for one, it really is stuck.
	powerOn := n.cause(n.vm.CutPower(ctx))
	n.awaitNotReady()
	powerOn()
	awaitBack(2)
	n.wantOnlyCanaries("canary")
	n.remove("canary")

	const reason = "MountHelperMissing"
	restore := n.cause(fault.RemoveProgram(ctx, n.vm, "mount.nfs"))
	began := n.create(n.idler("more", n.claim("more", corev1.PersistentVolumeSource{NFS: &corev1.NFSVolumeSource{Server: address, Path: path}})))
	n.wantTold("more", reason, began, "mount.nfs", "apt-get install nfs-common")
	n.analyze(reason, "mount.nfs", "nfs-common")
	n.awaitRaised(reason, began)
	must(t, n.vm.Reboot(ctx))
	n.wantOneFinding(reason, "more", "files")
	n.awaitRaised(reason, time.Now())
	restore()
	must(t, n.cluster.AwaitRunning(ctx, n.Name, "more"))
	n.awaitCleared(reason, time.Now())
	n.wantOnlyReasons(reason, "VolumeSourceMissing")
	// The canary's finding was written by a confined agent, before the last reboot.
	n.awaitOwnHistory("VolumeSourceMissing", true, "--node", n.Name)
	n.awaitOwnHistory(reason, true, "--node", n.Name)
	must(t, mentions(n.sleuth(1, "history", "--node", n.Name), "was killed, or lost power"))
	n.mu.Lock()
	defer n.mu.Unlock()
	t.Log(n.history[diagnose.VolumeMountProblem])
}

func TestRealNodeStagesUnderSystemd(t *testing.T) {
	n, ctx := newRealNode(t, "stages"), t.Context()
	_, volume := n.localDisk("db")
	path := n.startPods(n.writer("db", volume))["db"] + "/volumes/kubernetes.io~local-volume/pv-stages-db"
	n.sh("fsfreeze --freeze %s", path)
	var pid string
	await(t, func(ctx context.Context) (err error) {
		pid, err = n.vm.Run(ctx, `ps -eo pid,stat,comm,args | awk '$2 ~ /^D/ && /data.db/ { print $1; found = 1; exit } END { exit !found }'`)
		return err
	})
	began := time.Now()
	n.deletePods("db")
	n.wantTold("db", "ContainerStopStuck", began, "(pid "+pid+")", "state D", "pv-stages-db")
	n.sh("fsfreeze --unfreeze %s", path)
	must(t, n.cluster.AwaitGone(ctx, n.Name, "db"))

	// The agent's own pod is under this limit too.
	n.startPods(n.script(n.Name, "hog", "for i in $(/bin/busybox seq 60); do /bin/busybox sleep 9999 & done; wait"))
	await(t, func(ctx context.Context) error { return n.Script(ctx, `[ "$(pgrep -cf 'sleep.9999$')" = 60 ]`) })
	mend := n.cause(fault.LimitTasks(ctx, n.vm))
	began = n.create(n.idler("no-pid", corev1.VolumeSource{}))
	n.wantTold("no-pid", "NodeLimitReached", began, "limit on processes and threads", "kubepods.slice/pids.max")
	mend()
	must(t, n.cluster.AwaitRunning(ctx, n.Name, "no-pid"))
	n.awaitEvent("Pod/no-pid", "Resolved")

	mend, began = n.cause(fault.LoopKubelet(ctx, n.vm)), time.Now()
	n.awaitEarlyEvent("KubeletDown", began, "/etc/absent.crt")
	n.wantInTime("Node/"+n.Name, "KubeletDown", began)
	n.awaitRaised("KubeletDown", began, "/etc/absent.crt")
	mend()
	n.awaitCleared("KubeletDown", time.Now())
	n.wantHistory("KubeletDown")
	n.wantOnlyReasons("ContainerStopStuck", "NodeLimitReached", "KubeletDown")
}
