//go:build linux

package main

import (
	"context"
	"slices"
	"time"

	"github.com/nodesleuth/nodesleuth/deploy/lab"
	"github.com/nodesleuth/nodesleuth/deploy/lab/cluster"
)

// An incident is one of the lab's faults, and the reason that must explain it.
type incident struct {
	// name is also that of its worker.
	name, reason string
	due          time.Duration
	// play sets the scene and causes the harm.
	play func(*scene)
}

// The time within which each kind of incident must have its Event.
const (
	// plainDue is for evidence that says exactly what is wrong.
	plainDue = 12 * time.Second
	// pullDue is for a silent pull, since a registry can take half a minute to answer.
	pullDue = time.Minute
	// medianDue is for all of them.
	medianDue = 10 * time.Second
)

func incidents() []incident {
	return slices.Concat(volumeIncidents, healthIncidents, podIncidents, nodeIncidents, pathIncidents)
}

type workerFault = func(context.Context, *cluster.Worker) (lab.Undo, error)

// ofNode is for a fault that does harm from its start. A pod runs meanwhile, so that Kubernetes has one to warn about.
func ofNode(fault workerFault) func(*scene) {
	return func(s *scene) {
		s.start(s.plainPod())
		s.harm(func() { s.causeUntilEnd(fault) })
	}
}

// ofStart is for a fault that does no harm until a pod has to start.
func ofStart(fault workerFault) func(*scene) {
	return func(s *scene) {
		s.causeUntilEnd(fault)
		s.blockStart(s.plainPod())
	}
}

// ofStop is for a fault that does no harm until a pod has to stop.
func ofStop(fault workerFault) func(*scene) {
	return func(s *scene) {
		s.start(s.plainPod())
		s.causeUntilEnd(fault)
		s.blockStop()
	}
}

func atOnce(fault func(*cluster.Worker) (lab.Undo, error)) workerFault {
	return func(_ context.Context, w *cluster.Worker) (lab.Undo, error) { return fault(w) }
}
