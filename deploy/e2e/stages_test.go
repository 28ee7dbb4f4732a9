//go:build root

package e2e

import (
	"context"
	"encoding/json"
	"fmt"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/nodesleuth/nodesleuth/deploy/lab/fault"
)

// awaitStage waits until kubectl sleuth pod exits with 1, and gives PodStuck at this stage as its first finding.
func (n *node) awaitStage(pod, stage string) {
	n.t.Helper()
	await(n.t, func(context.Context) error {
		output, status := n.trySleuth("pod", n.Name+"/"+pod, "--output=json")
		var report struct {
			Findings []struct{ Reason, Stage string }
		}
		if err := json.Unmarshal([]byte(output), &report); err != nil {
			return fmt.Errorf("%s: %w: %s", pod, err, output)
		}
		if status != 1 || len(report.Findings) == 0 || report.Findings[0].Reason != "PodStuck" || report.Findings[0].Stage != stage {
			return fmt.Errorf("%s should be PodStuck at %s, but the exit status is %d, with: %s", pod, stage, status, output)
		}
		return nil
	})
}

// podWith describes an idle pod with an emptyDir, after change has been applied to its container.
func (n *node) podWith(name string, change func(*corev1.Container)) *corev1.Pod {
	pod := n.Pod(name, corev1.VolumeSource{})
	change(&pod.Spec.Containers[0])
	return pod
}

// podPulling describes a pod whose image must come from a registry.
func (n *node) podPulling(name, image string) *corev1.Pod {
	return n.podWith(name, func(app *corev1.Container) { app.Image, app.ImagePullPolicy = image, corev1.PullIfNotPresent })
}

func TestAStuckPodIsReportedAtItsStage(t *testing.T) {
	const addError, delError = "the network controller refused the pod", "the address could not be released"
	n, ctx := newNode(t, current, "stages"), t.Context()

	absentImage, err := fault.MissingImage(ctx, n.Worker)
	must(t, err)
	noConfig := n.podWith("no-config", func(app *corev1.Container) {
		app.EnvFrom = []corev1.EnvFromSource{{ConfigMapRef: &corev1.ConfigMapEnvSource{LocalObjectReference: corev1.LocalObjectReference{Name: "absent"}}}}
	})
	crashing := n.podWith("crashing", func(app *corev1.Container) { app.Command = []string{"/bin/busybox", "false"} })
	noNode := n.Pod("no-node", corev1.VolumeSource{})
	noNode.Spec.NodeName, noNode.Spec.NodeSelector = "", map[string]string{"lab.invalid/pool": "absent"}
	finalized := n.Pod("finalized", corev1.VolumeSource{})
	finalized.Finalizers = []string{"lab.invalid/hold"}
	// Its container ignores SIGTERM, so it uses all of its grace period.
	draining := n.Pod("draining", corev1.VolumeSource{})
	draining.Spec.TerminationGracePeriodSeconds = new(int64(3600))
	must(t, n.cluster.Create(ctx, n.podPulling("no-image", absentImage), noConfig, crashing, noNode, finalized, draining))
	n.startOnDisk("db")
	must(t, n.cluster.AwaitRunning(ctx, n.Name, "finalized"))
	must(t, n.cluster.AwaitRunning(ctx, n.Name, "draining"))
	n.deletePods("finalized", "draining")

	// The pods that get an Event are the last to get stuck, so a wrong Event about another pod would come before theirs.
	_, err = fault.FailCNI(ctx, n.Worker, fault.CNIAdd, addError, "no-network")
	must(t, err)
	began := n.createPods("no-network")
	events := []string{"Pod/no-network CNIAddFailed"}
	// An older kubelet removes a pod even if DEL fails.
	if n.cluster.Release.Minor >= 22 {
		_, err = fault.FailCNI(ctx, n.Worker, fault.CNIDel, delError, "db")
		must(t, err)
		n.deletePods("db")
		n.awaitPodTold("db", "CNIDeleteFailed", time.Now(), delError)
		events = append(events, "Pod/db CNIDeleteFailed")
	}
	n.awaitPodTold("no-network", "CNIAddFailed", began, addError)
	n.awaitPodTold("no-config", "ContainerStartFailed", began, "its envFrom needs ConfigMap absent")
	n.awaitPodTold("finalized", "PodFinalizerStuck", began, "lab.invalid/hold")
	events = append(events, "Pod/no-config ContainerStartFailed", "Pod/finalized PodFinalizerStuck")

	// Kubernetes already explains these, so only the command reports them.
	n.awaitStage("no-node", "scheduling")
	n.awaitStage("no-image", "image")
	n.awaitStage("crashing", "running")

	n.sleuth(0, "pod", n.Name+"/draining")
	// Any other Event fails these, such as VolumeUnmountStuck for db, whose volume is still mounted.
	n.wantEvents(events...)
	n.wantHistory()
}
