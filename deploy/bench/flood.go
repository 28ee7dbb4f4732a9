//go:build linux

package main

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/nodesleuth/nodesleuth/agent/diagnose"
	"github.com/nodesleuth/nodesleuth/deploy/lab"
	"github.com/nodesleuth/nodesleuth/deploy/lab/fault"
)

const (
	floodLines = 1_000_000
	// floodPerSecond makes the flood outlast the incident's delays.
	floodPerSecond = 12_500
	// keptSeries is as many as the agent may hold. It must have evicted the rest of the flood.
	keptSeries = 4096
	// giveUpAfter is how long a report is waited for.
	giveUpAfter = 2 * conditionDue
)

type flood struct {
	// peak and limit are in bytes.
	peak, limit float64
	died        bool
	// event and condition count from the creation of the incident's pods. Each is 0 if it never came.
	event, condition time.Duration
	lasted, lag      time.Duration
	perLine          time.Duration
}

// refusal has the kind, the cause and the wording of the incident's own lines, for a pod that does not exist.
func refusal(i int) (byte, string) {
	return 'E', fmt.Sprintf(`desired_state_of_world_populator.go:302] "Error processing volume" err="error processing PVC bench/data-%[1]d: `+
		`failed to fetch PVC from API server: persistentvolumeclaims \"data-%[1]d\" is forbidden: User \"system:node:bench\" cannot get resource `+
		`\"persistentvolumeclaims\" in API group \"\" in the namespace \"bench\": no relationship found between node 'bench' and this object" `+
		`pod="bench/ghost-%[1]d" volumeName="data"`, i)
}

// measureFlood makes an authorizer lag, and starts an affected pod once the flood has filled the agent's store.
func (n *node) measureFlood(ctx context.Context) (f flood, err error) {
	victim, err := n.prepareIncident(ctx)
	if err != nil {
		return f, err
	}
	say("Logging %d errors, each about another pod, and causing an incident meanwhile", floodLines)
	if f.limit, err = n.agent.memoryLimit(); err != nil {
		return f, err
	}
	pids, err := n.agent.pids()
	if err != nil {
		return f, err
	}
	used, err := n.cpuDuring(func() error { return n.flood(ctx, victim, &f) })
	if after, _ := n.agent.pids(); !slices.Equal(pids, after) && ctx.Err() == nil {
		f.died = true // That counts as a result, and it explains any error.
		return f, nil
	}
	if err != nil {
		return f, err
	}
	f.perLine = used[0] / floodLines
	f.peak, err = n.agent.peakMemory()
	return f, err
}

// prepareIncident returns a pod whose only evidence will be lines like the flood's.
func (n *node) prepareIncident(ctx context.Context) (*corev1.Pod, error) {
	if n.peer != nil { // It would write an Event for each line.
		if _, err := n.cluster.Kubectl(ctx, "delete", "pod", "--namespace="+n.Name, "peer"); err != nil {
			return nil, err
		}
		n.peer = nil
	}
	claim, err := n.Claim(ctx, "victim", corev1.PersistentVolumeSource{HostPath: &corev1.HostPathVolumeSource{Path: "/var/lib"}})
	if err != nil {
		return nil, err
	}
	if _, err := fault.LagAuthorizer(ctx, n.Worker); err != nil {
		return nil, err
	}
	if err := n.log.restartKubelet(); err != nil {
		return nil, err
	}
	victim := n.Pod("victim", claim)
	victim.Spec.AutomountServiceAccountToken = new(false)
	// A new kubelet goes over every volume before it takes on another.
	return victim, errors.Join(sleep(ctx, settleTime), n.Expect(ctx, authProblem, corev1.ConditionFalse))
}

const authProblem = corev1.NodeConditionType(diagnose.KubeletAuthProblem)

func (n *node) flood(ctx context.Context, victim *corev1.Pod, f *flood) error {
	before, err := n.reading(ctx)
	if err != nil {
		return err
	}
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	written, began := make(chan error, 1), time.Now()
	var lasted time.Duration
	go func() {
		err := n.log.write(ctx, floodLines, floodPerSecond, refusal)
		lasted = time.Since(began)
		written <- err
	}()

	if err := lab.Await(ctx, func(ctx context.Context) error { return n.requireEvicted(ctx, before, keptSeries) }); err != nil {
		return err
	}
	if err := n.cluster.Create(ctx, victim); err != nil {
		return err
	}
	for created := time.Now(); len(written) == 0 || ((f.event == 0 || f.condition == 0) && time.Since(created) < giveUpAfter); {
		if err := errors.Join(sleep(ctx, time.Second), n.watchIncident(ctx, victim, created, f)); err != nil {
			return err
		}
	}
	if err := <-written; err != nil {
		return err
	}
	f.lasted = lasted
	return lab.Await(ctx, func(ctx context.Context) error {
		return errors.Join(n.requireRead(ctx, before, floodLines), n.requireEvicted(ctx, before, floodLines-keptSeries))
	})
}

// watchIncident checks once for the incident's Event and condition.
func (n *node) watchIncident(ctx context.Context, victim *corev1.Pod, created time.Time, f *flood) error {
	const reason = "NodeAuthorizerLag"
	var events corev1.EventList
	if err := n.cluster.Get(ctx, "/api/v1/namespaces/"+victim.Namespace+"/events?fieldSelector=reason="+reason+",involvedObject.name="+victim.Name, &events); err != nil {
		return err
	}
	if f.event == 0 && len(events.Items) > 0 {
		f.event = time.Since(created)
	}
	condition, err := n.Condition(ctx, authProblem)
	if err != nil {
		return err
	}
	if f.condition == 0 && condition.Status == corev1.ConditionTrue && condition.Reason == reason {
		f.condition = time.Since(created)
	}
	now, err := n.reading(ctx)
	f.lag = max(f.lag, now.lag)
	return err
}
