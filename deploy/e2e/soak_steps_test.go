//go:build root && soak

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
	"github.com/nodesleuth/nodesleuth/deploy/lab"
	"github.com/nodesleuth/nodesleuth/deploy/lab/cluster"
	"github.com/nodesleuth/nodesleuth/deploy/lab/fault"
)

// soakSteps each leave the cluster healthy.
var soakSteps = []struct {
	name string
	take func(*soak, *testing.T)
}{
	{"mount", (*soak).failAMountAcrossRestarts},
	{"path", (*soak).cutThePathAfterARestart},
	{"disk", (*soak).failADiskAndLoseTheNode},
	{"drain", (*soak).drainToANewWorker},
	{"runtime", (*soak).stopTheRuntime},
	{"certificate", (*soak).expireACertificate},
	{"attach", (*soak).failAnAttachAcrossRestarts},
	{"firewall", (*soak).reloadAFirewallAndThenBlock},
	{"mtu", (*soak).loseLargePackets},
	{"call", (*soak).hangACSICall},
	{"freeze", (*soak).freezeTheKubeletAndThenTheRuntime},
}

// The kubelet's log is the only source for this reason, so the agent must have kept reading it across the restarts.
func (s *soak) failAMountAcrossRestarts(t *testing.T) {
	n, name := s.on(t, s.steady), fmt.Sprint("mount-", s.round)
	s.do(n, "restart journald and the kubelet", n.RestartJournald)
	s.do(n, "rotate the journal", n.RotateJournal)
	claim, err := n.Claim(t.Context(), name, corev1.PersistentVolumeSource{Local: &corev1.LocalVolumeSource{Path: "/var/lib/no-disk"}})
	must(t, err)
	s.runIncident(n, "VolumeMountFailed", s.podFault(n, n.Pod(name, claim)), func() {
		s.do(n, "rotate the journal", n.RotateJournal)
		s.restartAPIServer(t)
	})
}

func (s *soak) cutThePathAfterARestart(t *testing.T) {
	n := s.on(t, s.steady)
	s.do(n, "restart the kubelet", n.RestartKubelet)
	s.runIncident(n, "APIServerConnectTimeout", fault.DropKubeletTraffic, func() { s.do(n, "rotate the journal", n.RotateJournal) })
}

func (s *soak) failADiskAndLoseTheNode(t *testing.T) {
	const reason = "FilesystemReadOnly"
	n, name := s.on(t, s.restless), fmt.Sprint("disk-", s.round)
	disk := n.startOnDisk(name)
	s.runIncident(n, reason, func(context.Context, *cluster.Worker) (lab.Undo, error) { return s.podRemoval(n, name), disk.Fail() }, func() {
		s.killAgent(n)
		register, err := fault.DeleteNode(t.Context(), n.Worker)
		must(t, err)
		s.do(n, "delete the Node, and register it again", register)

		// The heartbeat would bring the conditions back too, but not within 4 minutes.
		registered := time.Now()
		ctx, cancel := context.WithTimeout(t.Context(), 2*time.Minute)
		defer cancel()
		must(t, lab.Await(ctx, func(ctx context.Context) error { return isRaised(ctx, n, reason) }))
		s.note(n.t, n.Name, "the condition is back after %.0f s", time.Since(registered).Seconds())
		s.churn.admit(n)
	})
}

// The new worker's Node then stays deleted until its pods have gone, and the agent's token with them.
func (s *soak) drainToANewWorker(t *testing.T) {
	ctx, steady := t.Context(), s.on(t, s.steady)
	n := s.addWorker(t, fmt.Sprint("joined-", s.round))
	s.note(n.t, n.Name, "join")
	s.do(steady, "drain", steady.Drain)
	must(t, s.cluster.AwaitRunning(ctx, steady.Name, "db0-0"))
	_, err := s.cluster.Kubectl(ctx, "uncordon", steady.Name)
	must(t, err)
	s.do(steady, "rotate the journal", steady.RotateJournal)
	s.do(n, "drain", n.Drain)

	agent, err := n.AwaitAgent(ctx)
	must(t, err)
	register, err := fault.DeleteNode(ctx, n.Worker)
	must(t, err)
	s.note(n.t, n.Name, "delete the Node")
	must(t, s.cluster.AwaitGone(ctx, agent.Namespace, agent.Name))
	s.do(n, "register it again", register)
	s.awaitHealthy(n)

	_, err = fault.DeleteNode(ctx, n.Worker)
	must(t, errors.Join(err, n.PowerOff()))
	s.note(n.t, n.Name, "leave")
}

func (s *soak) stopTheRuntime(t *testing.T) {
	n := s.on(t, s.steady)
	s.runIncident(n, "ContainerRuntimeUnavailable", func(context.Context, *cluster.Worker) (lab.Undo, error) { return fault.StopContainerd(n.Worker) }, func() {
		s.do(n, "rotate the journal", n.RotateJournal)
	})
}

func (s *soak) expireACertificate(t *testing.T) {
	n := s.on(t, s.restless)
	s.killAgent(n)
	s.do(n, "restart journald and the kubelet", n.RestartJournald)
	s.runIncident(n, "KubeletUnauthorized", fault.ExpireKubeletCertificate, func() { s.do(n, "rotate the journal", n.RotateJournal) })
}

func (s *soak) failAnAttachAcrossRestarts(t *testing.T) {
	n, name := s.on(t, s.steady), fmt.Sprint("attach-", s.round)
	for _, worker := range s.churn.homes {
		s.do(s.on(t, worker), "restart the CSI driver", func(ctx context.Context) error { return s.churn.driver.StartOn(ctx, worker) })
	}
	claim := n.claimFrom(s.spare, name, cluster.ClaimOptions{})
	s.spare.FailAttach("the array does not answer")
	s.restartAPIServer(t)
	s.runIncident(n, "VolumeNotAttached", s.podFault(n, n.Pod(name, claim)), func() { s.do(n, "restart the kubelet", n.RestartKubelet) })
}

func (s *soak) reloadAFirewallAndThenBlock(t *testing.T) {
	n := s.on(t, s.steady)
	s.do(n, "reload the firewall", func(ctx context.Context) error { return fault.ReloadFirewall(ctx, n.Worker, 2*time.Second) })
	s.do(n, "restart the kubelet", n.RestartKubelet)
	s.runIncident(n, "APIServerConnectTimeout", fault.BlockInFirewall, func() { s.do(n, "rotate the journal", n.RotateJournal) })
}

// The churning pods' statuses are the large packets.
func (s *soak) loseLargePackets(t *testing.T) {
	n := s.on(t, s.steady)
	s.runIncident(n, "APIServerPathMTU", fault.LoseLargeRequests, func() { s.do(n, "rotate the journal", n.RotateJournal) })
}

func (s *soak) hangACSICall(t *testing.T) {
	n, name := s.on(t, s.steady), fmt.Sprint("call-", s.round)
	s.spare.FailAttach("")
	pod := n.Pod(name, n.claimFrom(s.spare, name, cluster.ClaimOptions{}))
	s.runIncident(n, "CSIOperationStuck", func(ctx context.Context, w *cluster.Worker) (lab.Undo, error) {
		s.spare.HangStage(true)
		remove, err := s.podFault(n, pod)(ctx, w)
		return func(ctx context.Context) error { s.spare.HangStage(false); return remove(ctx) }, err
	}, func() { s.do(n, "rotate the journal", n.RotateJournal) })
}

func (s *soak) freezeTheKubeletAndThenTheRuntime(t *testing.T) {
	n := s.on(t, s.restless)
	rotate := func() { s.do(n, "rotate the journal", n.RotateJournal) }
	s.runIncident(n, "KubeletHung", fault.FreezeKubeletsCgroup, rotate)
	s.runIncident(n, "ContainerRuntimeUnavailable", func(context.Context, *cluster.Worker) (lab.Undo, error) { return fault.FreezeContainerd(n.Worker) }, rotate)
}

func (s *soak) do(n *node, what string, action func(context.Context) error) {
	n.t.Helper()
	must(n.t, action(n.t.Context()))
	s.note(n.t, n.Name, "%s", what)
}

// podFault creates a pod that cannot start.
func (s *soak) podFault(n *node, pod *corev1.Pod) func(context.Context, *cluster.Worker) (lab.Undo, error) {
	return func(ctx context.Context, _ *cluster.Worker) (lab.Undo, error) {
		return s.podRemoval(n, pod.Name), s.cluster.Create(ctx, pod)
	}
}

func (s *soak) podRemoval(n *node, name string) lab.Undo {
	return func(ctx context.Context) error {
		_, err := s.cluster.Kubectl(ctx, "delete", "pod", "--wait=false", "--namespace", n.Name, name)
		return err
	}
}

// runIncident requires that a fault raises its Event and its condition, that the condition outlasts meanwhile, and that undoing the fault clears both.
func (s *soak) runIncident(n *node, reason diagnose.Reason, cause func(context.Context, *cluster.Worker) (lab.Undo, error), meanwhile func()) {
	t, ctx, began := n.t, n.t.Context(), time.Now()
	t.Helper()
	defer func() {
		s.causes = append(s.causes, soakCause{from: began, to: time.Now(), node: n.Name, reasons: []diagnose.Reason{reason}, isIncident: true})
	}()
	s.note(n.t, n.Name, "cause %s", reason)
	undo, err := cause(ctx, n.Worker)
	must(t, err)
	s.watch.awaitAlarm(n, reason, began)
	s.note(n.t, n.Name, "raised after %.0f s", time.Since(began).Seconds())
	meanwhile()
	if err := isRaised(ctx, n, reason); err != nil {
		t.Error(err)
	}

	repaired := time.Now()
	s.do(n, "undo it", undo)
	s.awaitHealthy(n)
	s.note(n.t, n.Name, "cleared after %.0f s", time.Since(repaired).Seconds())
	await(t, func(ctx context.Context) error {
		events, err := n.events(ctx)
		if slices.ContainsFunc(events["Node/"+n.Name+" Resolved"], func(e corev1.Event) bool {
			return strings.HasPrefix(e.Message, string(reason)+" ") && !e.LastTimestamp.Time.Before(repaired.Truncate(time.Second))
		}) {
			return nil
		}
		return errors.Join(err, fmt.Errorf("no Event says that %s was resolved once it was undone", reason))
	})
}

func isRaised(ctx context.Context, n *node, reason diagnose.Reason) error {
	condition, err := n.Condition(ctx, corev1.NodeConditionType(conditionOf(reason)))
	if err == nil && (condition.Status != corev1.ConditionTrue || condition.Reason != string(reason)) {
		return fmt.Errorf("%s does not have %s, but %+v", n.Name, reason, condition)
	}
	return err
}

// awaitHealthy waits until the Node is Ready, and has each of the agent's conditions as False.
func (s *soak) awaitHealthy(n *node) {
	n.t.Helper()
	await(n.t, func(ctx context.Context) error {
		var node corev1.Node
		if err := s.cluster.Get(ctx, "/api/v1/nodes/"+n.Name, &node); err != nil {
			return err
		}
		for _, name := range diagnose.Conditions() {
			if condition := conditionIn(node, name); condition.Status != corev1.ConditionFalse {
				return fmt.Errorf("%s of %s is %q: %s", name, n.Name, condition.Status, condition.Message)
			}
		}
		return n.Expect(ctx, corev1.NodeReady, corev1.ConditionTrue)
	})
}

// killAgent sends SIGKILL, and waits for the next agent's first heartbeat.
func (s *soak) killAgent(n *node) {
	n.t.Helper()
	s.note(n.t, n.Name, "SIGKILL the agent")
	n.replaceAgent(diagnose.VolumeHealthProblem)
}

// restartAPIServer cuts every kubelet off, because there is only one apiserver. That may cause Events afterwards, but no condition.
func (s *soak) restartAPIServer(t *testing.T) {
	t.Helper()
	const comeback = 30 * time.Second
	began := time.Now()
	must(t, s.cluster.RestartAPIServer(t.Context()))
	s.note(t, s.cluster.Control.Name, "restart the apiserver, in %.0f s", time.Since(began).Seconds())
	s.causes = append(s.causes, soakCause{from: began, to: time.Now().Add(comeback), reasons: []diagnose.Reason{
		"APIServerConnectionRefused", "APIServerConnectionLost", "APIServerSlow",
	}})
}
