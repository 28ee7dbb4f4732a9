//go:build root

package e2e

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/nodesleuth/nodesleuth/agent/diagnose"
	"github.com/nodesleuth/nodesleuth/deploy/lab/ceph"
	"github.com/nodesleuth/nodesleuth/deploy/lab/cluster"
	"github.com/nodesleuth/nodesleuth/deploy/lab/vm"
)

// cephNode is a guest with the real rbd driver, and a Ceph of its own.
type cephNode struct {
	*node
	guest *vm.Guest
	ceph  *ceph.Storage
	agent string
}

var installCeph = sync.OnceValues(func() (vm.Kernel, error) {
	if err := ceph.Install(context.Background(), os.Stdout); err != nil {
		return vm.Kernel{}, err
	}
	return vm.Install(context.Background(), os.Stdout)
})

func newCephNode(t *testing.T, name string) *cephNode {
	t.Helper()
	leaveOutIf(t, vm.Runnable())
	t.Parallel()
	ctx := t.Context()
	kernel, err := installCeph()
	must(t, err)
	k8s, err := bare()
	must(t, err)

	c := new(cephNode)
	var starting sync.WaitGroup
	var cephErr error
	starting.Go(func() { c.ceph, cephErr = ceph.Start(ctx, k8s, name+"-storage") })
	c.guest, err = vm.Boot(ctx, k8s, name, kernel)
	starting.Wait()
	must(t, errors.Join(err, cephErr))
	c.node = &node{Worker: c.guest.Worker, t: t, cluster: k8s, history: map[diagnose.Condition][]string{}, latest: map[diagnose.Condition]corev1.NodeCondition{}}
	c.agent = strings.Join(append(c.agentArgs(name, "system:masters"), "--kubelet-apiserver", cluster.LoadBalancer), " ")

	stream, err := k8s.Stream(ctx, "/api/v1/nodes?watch=true&resourceVersion=0&fieldSelector=metadata.name="+name)
	must(t, err)
	var watching sync.WaitGroup
	watching.Go(func() { c.record(json.NewDecoder(stream)) })
	t.Cleanup(func() {
		watching.Wait()
		if t.Failed() {
			ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), time.Minute)
			defer cancel()
			t.Log(c.guest.Run(ctx, "cat /run/nodesleuth.log; dmesg | tail -n 40"))
		}
		c.guest.Stop() // An emulated machine uses CPU even when idle.
		c.ceph.Stop()
	})
	return c
}

func (c *cephNode) inGuest(script string) string {
	c.t.Helper()
	output, err := c.guest.Run(c.t.Context(), script)
	must(c.t, err)
	return output
}

// startAgent returns once the agent has logged each of the parts.
func (c *cephNode) startAgent(parts ...string) {
	c.t.Helper()
	must(c.t, c.guest.Spawn(c.t.Context(), "nodesleuth", c.agent))
	await(c.t, func(ctx context.Context) error {
		log, err := c.guest.Run(ctx, "cat /run/nodesleuth.log")
		return errors.Join(err, mentions(log, parts...))
	})
}

func (c *cephNode) mapImage(image string) string {
	c.t.Helper()
	device, err := c.ceph.Map(c.t.Context(), c.guest, image)
	must(c.t, err)
	return device
}

// startPod runs a pod on a new image of the same name.
func (c *cephNode) startPod(name string) (pod *vm.Pod, device string) {
	c.t.Helper()
	ctx := c.t.Context()
	must(c.t, c.ceph.CreateImage(ctx, name))
	pod, err := c.guest.AddPod(ctx, name, name)
	must(c.t, err)
	device = c.mapImage(name)
	must(c.t, pod.Start(ctx, device))
	return pod, device
}

// write starts a write to the pod's volume, and does not wait for it.
func (c *cephNode) write(pod *vm.Pod) {
	c.t.Helper()
	must(c.t, c.guest.Spawn(c.t.Context(), "writer", "dd if=/dev/zero of="+pod.Dir()+"/data bs=4k count=1 conv=fsync"))
}

// awaitNodeEvent waits for an Event on the Node that has each of the parts, and logs how long after began it came.
func (c *cephNode) awaitNodeEvent(reason string, began time.Time, parts ...string) {
	c.t.Helper()
	var event corev1.Event
	await(c.t, func(ctx context.Context) error {
		events, err := c.events(ctx)
		err = errors.Join(err, fmt.Errorf("no Event %s", reason))
		for _, event = range events["Node/"+c.Name+" "+reason] {
			if err = mentions(said(event), parts...); err == nil {
				break
			}
		}
		return err
	})
	c.t.Logf("%s after %.0f s: %s", reason, event.FirstTimestamp.Sub(began).Seconds(), event.Message)
}

func (c *cephNode) awaitFound(reason diagnose.Reason, began time.Time, parts ...string) {
	c.t.Helper()
	c.awaitNodeEvent(string(reason), began, parts...)
}

func (c *cephNode) awaitResolved(ended time.Time, reasons ...diagnose.Reason) {
	c.t.Helper()
	for _, reason := range reasons {
		c.awaitNodeEvent("Resolved", ended, string(reason))
	}
}

// One guest serves for all of the faults, as it is costly to boot. Those whose
// conditions take minutes are judged by their Events.
func TestCeph(t *testing.T) {
	c := newCephNode(t, "ceph")
	ctx := t.Context()
	c.wantRightClock()
	db, dbDevice := c.startPod("db")
	fenced, fencedDevice := c.startPod("fenced")
	gone, goneDevice := c.startPod("gone")
	// The agent must ignore an administrator's image, even one that is mapped twice.
	must(t, c.ceph.CreateImage(ctx, "backup"))
	c.mapImage("backup")
	c.mapImage("backup")
	must(t, c.ceph.CreateImage(ctx, "journaled", "--image-feature=layering,exclusive-lock,journaling"))
	must(t, c.ceph.CreateImage(ctx, "denied"))

	c.startAgent(`"probe works","probe":"ebpf"`)
	await(t, func(context.Context) error {
		return mentions(diagnose.CephAddressIn(c.awaitStatus(diagnose.RBDProblem, corev1.ConditionFalse).Message).String(), c.guest.Worker.IP)
	})

	must(t, c.guest.Spawn(ctx, "backup", "sleep 1000 <"+goneDevice))
	began := time.Now()
	must(t, gone.Remove(ctx))
	spare := c.mapImage(db.Image)
	must(t, c.ceph.Blocklist(ctx, c.guest, fencedDevice))
	c.write(fenced)
	refused, denied := c.refuseMap("journaled", "k8s"), c.refuseMap("denied", "admin")
	c.awaitFound("RBDClientBlocklisted", began, "kube/fenced ("+fencedDevice+", volume "+fenced.Volume+")", "pod ceph/fenced", c.IP+":0/", "-108")
	c.awaitFound("RBDDeviceLeaked", began, "kube/gone ("+goneDevice+", volume "+gone.Volume+")", `an open file of "sleep" (pid `, "backup.service", "pod ceph/gone")
	c.awaitFound("RBDMappedTwice", began, "kube/db (volume "+db.Volume+")", "pod ceph/db", dbDevice+" and "+spare)
	c.awaitFound("RBDMapFailed", began, "lacks a feature", refused.Volume, "pod ceph/journaled", "(6) No such device or address")
	c.awaitFound("RBDMapFailed", began, "rejects the credentials", denied.Volume, "pod ceph/denied")
	c.awaitEvent("Pod/fenced", "RBDClientBlocklisted")
	c.awaitEvent("Pod/db", "RBDMappedTwice")
	c.awaitEvent("Pod/journaled", "RBDMapFailed")
	c.awaitEvent("Pod/denied", "RBDMapFailed")

	c.inGuest("kill -KILL $(cat /run/backup.pid)")
	await(t, func(ctx context.Context) error { return c.ceph.Unmap(ctx, c.guest, goneDevice) })
	ended := time.Now()
	must(t, errors.Join(c.ceph.Unmap(ctx, c.guest, spare), refused.Remove(ctx), denied.Remove(ctx)))
	c.awaitResolved(ended, "RBDDeviceLeaked", "RBDMappedTwice", "RBDMapFailed")

	c.restartAgent("RBDClientBlocklisted")
	ended = time.Now()
	must(t, errors.Join(fenced.Remove(ctx), c.ceph.Unmap(ctx, c.guest, fencedDevice)))
	// The kernel's log still has the errors of the name that this pod's device now takes.
	if _, device := c.startPod("next"); device != fencedDevice {
		t.Errorf("the next device is %s, not %s again", device, fencedDevice)
	}
	c.awaitResolved(ended, "RBDClientBlocklisted")
	c.wantRaisedOnce("RBDClientBlocklisted")

	c.inGuest("sync") // Otherwise the writeback of next's fresh mount could stall too, and be reported.
	c.freezeOSD(db, dbDevice)
	c.cutOff(db)
	c.wantRightClock()
	c.wantOnlyRBDEvents(
		"Node/ceph RBDClientBlocklisted", "Pod/fenced RBDClientBlocklisted", "Node/ceph RBDDeviceLeaked",
		"Node/ceph RBDMappedTwice", "Pod/db RBDMappedTwice", "Node/ceph RBDMapFailed", "Pod/journaled RBDMapFailed", "Pod/denied RBDMapFailed",
		"Node/ceph RBDIOStalled", "Pod/db RBDIOStalled", "Node/ceph CephUnreachable", "Pod/db CephUnreachable")
}

func (c *cephNode) wantRightClock() {
	c.t.Helper()
	const slack = 5 // The kernel sets its clock in whole seconds, some way into its boot.
	before := time.Now().Unix()
	clock, err := strconv.ParseInt(c.inGuest("date +%s"), 10, 64)
	must(c.t, err)
	if after := time.Now().Unix(); clock < before-slack || clock > after+slack {
		c.t.Fatalf("the guest's clock says %d, between %d and %d", clock, before, after)
	}
}

// refuseMap leaves a pod waiting for the image of its name, which user fails to map.
func (c *cephNode) refuseMap(name, user string) *vm.Pod {
	c.t.Helper()
	ctx := c.t.Context()
	pod, err := c.guest.AddPod(ctx, name, name)
	must(c.t, err)
	failure, err := c.ceph.FailToMap(ctx, c.guest, user, name)
	must(c.t, err)
	c.t.Log(failure)
	must(c.t, pod.LogMapFailure(ctx, failure))
	return pod
}

// restartAgent sends SIGKILL while the condition is raised, and waits until the next agent has found the reason too.
func (c *cephNode) restartAgent(reason diagnose.Reason) {
	c.t.Helper()
	c.awaitStatus(diagnose.RBDProblem, corev1.ConditionTrue)
	c.inGuest("kill -KILL $(cat /run/nodesleuth.pid); mv /run/nodesleuth.log /run/killed.log")
	c.startAgent(`"found","reason":"`+string(reason), `"probe works","probe":"rbd"`)
}

// wantRaisedOnce waits for RBDProblem to clear, and requires that nothing else has happened to it.
func (c *cephNode) wantRaisedOnce(reason diagnose.Reason) {
	c.t.Helper()
	want := []string{healthy, "True/" + string(reason), healthy}
	await(c.t, func(context.Context) error {
		c.mu.Lock()
		defer c.mu.Unlock()
		got := c.history[diagnose.RBDProblem]
		if len(got) < len(want) {
			return fmt.Errorf("RBDProblem has been only %v", got)
		}
		if !slices.Equal(got, want) {
			c.t.Errorf("RBDProblem has been %v, want %v", got, want)
		}
		return nil
	})
}

func (c *cephNode) freezeOSD(pod *vm.Pod, device string) {
	c.t.Helper()
	thaw, err := c.ceph.FreezeOSD()
	must(c.t, err)
	began := time.Now()
	c.write(pod)
	c.awaitFound("RBDIOStalled", began, "kube/db ("+device+", volume "+pod.Volume+")", "pod ceph/db", "osd.0 at "+c.ceph.IP+":")
	c.awaitEvent("Pod/"+pod.Name, "RBDIOStalled")
	must(c.t, thaw(c.t.Context()))
	c.awaitResolved(time.Now(), "RBDIOStalled")
}

func (c *cephNode) cutOff(pod *vm.Pod) {
	c.t.Helper()
	undo, err := c.ceph.CutOff(c.t.Context(), c.guest)
	must(c.t, err)
	began := time.Now()
	c.write(pod)
	c.awaitFound("CephUnreachable", began, c.ceph.IP+":6789", "kube/db", "pod ceph/db")
	c.awaitEvent("Pod/"+pod.Name, "CephUnreachable")
	must(c.t, undo(c.t.Context()))
	c.awaitResolved(time.Now(), "CephUnreachable")
}

// wantOnlyRBDEvents requires these Events, no others about rbd, and none about the administrator's image.
func (c *cephNode) wantOnlyRBDEvents(keys ...string) {
	c.t.Helper()
	events, err := c.events(c.t.Context())
	must(c.t, err)
	for key, found := range events {
		for _, event := range found {
			if conditionOf(diagnose.Reason(event.Reason)) == diagnose.RBDProblem && (!slices.Contains(keys, key) || strings.Contains(said(event), "kube/backup")) {
				c.t.Errorf("unwanted Event %s: %s", key, event.Message)
			}
		}
	}
	for _, key := range keys {
		if len(events[key]) == 0 {
			c.t.Errorf("no Event %s", key)
		}
	}
}
