//go:build root && long

package e2e

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/nodesleuth/nodesleuth/agent/diagnose"
	"github.com/nodesleuth/nodesleuth/deploy/lab/cluster"
	"github.com/nodesleuth/nodesleuth/deploy/lab/fault"
)

// reportedWithin is what remains of the 30 s goal after a rule's 20 s delay. How soon the kubelet meets the fault depends on the machine.
const reportedWithin = 10 * time.Second

// awaitPrompt requires that the Event was stored soon after the agent found its cause.
func (n *node) awaitPrompt(object string, reason diagnose.Reason, began time.Time) {
	n.t.Helper()
	event := n.awaitEvent(object, string(reason))
	waited := event.CreationTimestamp.Sub(event.FirstTimestamp.Time)
	n.t.Logf("%s on %s: after %v, of which it waited %v", reason, object, event.CreationTimestamp.Sub(began.Truncate(time.Second)), waited)
	if waited > reportedWithin {
		n.t.Error("that is too long")
	}
}

// podEvents returns those of one reason on the pods whose names start with prefix.
func (n *node) podEvents(prefix string, reason diagnose.Reason) (found []corev1.Event) {
	events, _ := n.events(n.t.Context()) // A watch that has ended starts again.
	for key, list := range events {
		if strings.HasPrefix(key, "Pod/"+prefix) && strings.HasSuffix(key, " "+string(reason)) {
			found = append(found, list[0])
		}
	}
	return found
}

func (n *node) awaitPodEvents(prefix string, reason diagnose.Reason, count int) (found []corev1.Event) {
	n.t.Helper()
	await(n.t, func(context.Context) error {
		if found = n.podEvents(prefix, reason); len(found) < count {
			return fmt.Errorf("only %d pods have the Event %s", len(found), reason)
		}
		return nil
	})
	return found
}

// One tenant's broken pods use up the Event budget for workloads. Then another tenant has a broken pod, and thirty more wait for a dead attacher.
func TestAFloodDelaysNoOtherEvents(t *testing.T) {
	const typos, stuck = 50, 30
	n, ctx := newNode(t, current, "flooded"), t.Context()
	driver := n.startDriver()
	driver.StopAttacher()
	var flood, behindAttacher []runtime.Object
	var names []string
	for i := range stuck {
		name := fmt.Sprint("stuck-", i)
		source := corev1.PersistentVolumeSource{CSI: &corev1.CSIPersistentVolumeSource{Driver: driver.Name, VolumeHandle: name}}
		claim, err := n.ClaimWith(ctx, name, source, cluster.ClaimOptions{})
		must(t, err)
		behindAttacher, names = append(behindAttacher, n.Pod(name, claim)), append(names, name)
	}
	for i := range typos {
		_, absent := n.ConfigMap(fmt.Sprint("absent-", i))
		flood = append(flood, n.Pod(fmt.Sprint("typo-", i), absent))
	}
	must(t, n.cluster.Create(ctx, flood...))
	n.awaitPodEvents("typo-", "VolumeSourceMissing", 30)

	_, absent := n.ConfigMap("absent")
	quiet := n.Pod("neighbour", absent)
	quiet.Namespace = metav1.NamespaceDefault
	must(t, n.cluster.Create(ctx, quiet))
	n.awaitPrompt("Pod/neighbour", "VolumeSourceMissing", time.Now())
	if reported := len(n.podEvents("typo-", "VolumeSourceMissing")); reported == typos {
		t.Error("the flood was reported in full, so it had not spent the budget")
	}
	_, err := n.cluster.Kubectl(ctx, "delete", "pod", "--wait=false", "--namespace", quiet.Namespace, quiet.Name)
	must(t, err)

	began := time.Now()
	must(t, n.cluster.Create(ctx, behindAttacher...))
	n.awaitPrompt("Node/flooded", "VolumeNotAttached", began)
	var last, longestWait time.Duration
	for _, event := range n.awaitPodEvents("stuck-", "VolumeNotAttached", stuck) {
		last, longestWait = max(last, event.CreationTimestamp.Sub(began)), max(longestWait, event.CreationTimestamp.Sub(event.FirstTimestamp.Time))
	}
	// The finding has them all in the first half of the minute.
	if t.Logf("all %d pods had their cause after %.0f s, and no Event waited over %v", stuck, last.Seconds(), longestWait); longestWait > 30*time.Second {
		t.Error("that is too long")
	}

	n.deletePods(names...)
	for _, event := range n.awaitPodEvents("stuck-", "Resolved", stuck) {
		must(t, mentions(said(event), "VolumeNotAttached ended at ", "this pod waits because volume pv-flooded-"+event.InvolvedObject.Name+" "))
	}
	n.awaitEvent("Pod/neighbour", "Resolved")
}

func TestAFlappingFaultIsBoundedAndDelaysNoOther(t *testing.T) {
	const reason, flaps = "APIServerConnectTimeout", 5
	n, ctx := newNode(t, current, "flapping"), t.Context()
	disk := n.startOnDisk("db")
	for range flaps {
		undo, err := fault.DropKubeletTraffic(ctx, n.Worker)
		must(t, err)
		n.awaitStatus(diagnose.APIServerProblem, corev1.ConditionTrue)
		must(t, undo(ctx))
		n.awaitStatus(diagnose.APIServerProblem, corev1.ConditionFalse)
	}

	must(t, disk.Fail())
	began := time.Now()
	n.awaitPrompt("Node/flapping", "FilesystemReadOnly", began)
	n.awaitPrompt("Pod/db", "FilesystemReadOnly", began)

	var warning, end corev1.Event
	await(t, func(context.Context) error {
		warning, end = n.awaitEvent("Node/flapping", string(reason)), n.awaitEvent("Node/flapping", "Resolved")
		if warning.Count < flaps || end.LastTimestamp.Before(&warning.LastTimestamp) {
			return errors.New("the last return has not been counted and resolved")
		}
		return nil
	})
	must(t, mentions(said(end), string(reason)+" ended at ", cluster.LoadBalancer))
	if warning.Count != flaps || end.Count >= flaps {
		t.Errorf("%d returns gave a count of %d, and %d times Resolved", flaps, warning.Count, end.Count)
	}

	log, err := os.ReadFile(n.cluster.AuditLog())
	must(t, err)
	patches := 0
	for line := range bytes.Lines(log) {
		var entry auditEntry
		if json.Unmarshal(line, &entry) != nil || !strings.Contains(entry.RequestURI, "/events/flapping.nodesleuth-") {
			continue
		}
		if patches++; entry.Verb != "patch" {
			t.Errorf("to repeat an Event, it took a %s of %s", entry.Verb, entry.RequestURI)
		}
	}
	if patches == 0 {
		t.Error("the audit log has no repeat of an Event")
	}
}
