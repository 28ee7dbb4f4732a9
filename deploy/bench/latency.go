//go:build linux

package main

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/nodesleuth/nodesleuth/agent/diagnose"
	"github.com/nodesleuth/nodesleuth/deploy/lab"
	"github.com/nodesleuth/nodesleuth/deploy/lab/cluster"
)

const (
	// restAfter is longer than the agent stays watchful after a change, so each harm has to wake it.
	restAfter = 25 * time.Second
	// warningWait is longer than the kubelet's timeout of 2 minutes.
	warningWait = 135 * time.Second
	// sideBySide is how many workers run at once. They mostly wait.
	sideBySide = 14
)

// A latency is how long after its harm an incident was first reported. Each is 0 if that never came.
type latency struct {
	incident
	ours, theirs time.Duration
	// got is the reason of the agent's first Warning.
	got string
}

// warning is an Event, and when the watch delivered it.
type warning struct {
	corev1.Event
	seen time.Time
}

type warnings struct {
	mu  sync.Mutex
	all []warning
}

func (w *warnings) record(stream io.Reader) {
	for watch := json.NewDecoder(stream); ; {
		var change struct{ Object corev1.Event }
		if watch.Decode(&change) != nil {
			return // Each incident after this goes without its Event.
		}
		w.mu.Lock()
		w.all = append(w.all, warning{change.Object, time.Now()})
		w.mu.Unlock()
	}
}

// fill sets the first Warnings on the worker or in its namespace, from a little before the harm, since a fault takes a moment to cause.
func (w *warnings) fill(l *latency, harmed time.Time) {
	w.mu.Lock()
	defer w.mu.Unlock()
	for _, e := range w.all {
		object, took := e.InvolvedObject, e.seen.Sub(harmed)
		switch isOurs := e.Source.Component == "nodesleuth"; {
		case took < -2*time.Second, object.Namespace != l.name && (object.Kind != "Node" || object.Name != l.name):
		case isOurs && l.ours == 0:
			l.ours, l.got = max(took, time.Millisecond), e.Reason
		// A kubelet in the lab warns of its disk at each start.
		case !isOurs && l.theirs == 0 && e.Reason != "InvalidDiskCapacity" && e.Reason != "CgroupV1":
			l.theirs = max(took, time.Millisecond)
		}
	}
}

// measureLatencies causes each incident on a worker of its own.
func measureLatencies(ctx context.Context, o options, all []incident) (_ []latency, err error) {
	k8s, err := startCluster(ctx, o)
	if err != nil {
		return nil, err
	}
	defer func() { err = errors.Join(err, k8s.Close()) }()
	stream, err := k8s.Stream(ctx, "/api/v1/events?watch=true&fieldSelector=type=Warning&timeoutSeconds=7200")
	if err != nil {
		return nil, err
	}
	var seen warnings
	go seen.record(stream)

	results, errs := make([]latency, len(all)), make([]error, len(all))
	room := make(chan struct{}, sideBySide)
	var playing sync.WaitGroup
	for i, next := range all {
		room <- struct{}{}
		// Workers start one at a time, or they would starve those whose incidents are being timed.
		worker, err := addWorker(ctx, k8s, next.name)
		if errs[i] = err; err != nil {
			break
		}
		playing.Go(func() {
			defer func() { <-room }()
			if results[i], errs[i] = play(ctx, worker, next, &seen); errs[i] != nil {
				errs[i] = fmt.Errorf("%s: %w", next.name, errs[i])
			}
			say("%s: %s", next.name, cmp.Or(results[i].got, "no Event"))
		})
	}
	playing.Wait()
	return results, errors.Join(errs...)
}

func addWorker(ctx context.Context, k8s *cluster.Cluster, name string) (*cluster.Worker, error) {
	worker, err := k8s.AddWorker(ctx, name)
	if err != nil {
		return nil, err
	}
	return worker, lab.Await(ctx, func(ctx context.Context) error {
		return worker.Expect(ctx, corev1.NodeConditionType(diagnose.VolumeMountProblem), corev1.ConditionFalse)
	})
}

func play(ctx context.Context, worker *cluster.Worker, i incident, seen *warnings) (latency, error) {
	s, result := &scene{Worker: worker, ctx: ctx}, latency{incident: i}
	i.play(s)
	for s.err == nil && (result.ours == 0 || result.theirs == 0) && time.Since(s.harmed) < warningWait {
		s.err = sleep(ctx, time.Second)
		seen.fill(&result, s.harmed)
	}
	for _, repair := range s.repairs {
		repair()
	}
	return result, errors.Join(s.err, worker.PowerOff())
}
