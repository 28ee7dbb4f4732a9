package rule

import (
	"slices"
	"time"

	"github.com/nodesleuth/nodesleuth/probes/facts"
)

// A Need is a source of facts that a rule depends on. While it fails, the rule is not run.
type Need int

// The needs.
const (
	// NeedPods is a current list of the node's pods. NeedPodNames is for a rule that takes only names from it, so a stale list will do.
	NeedPods Need = iota
	NeedPodNames
	// NeedAPI is for a rule that cannot make do with the pods that the node's own directories show.
	NeedAPI
	NeedLog
	NeedMounts
	NeedStorage
	NeedVolumeHealth
	NeedMountCalls
	NeedSandboxes
	NeedRBD
	// NeedKernelLogWithRBD is met on a node without rbd devices, whether or not its kernel's log can be read.
	NeedKernelLogWithRBD
	NeedAPIPath
	// NeedTracerOrLog is met by either.
	NeedTracerOrLog
)

// LogNeeds are those of a rule that joins the kubelet's errors to the pods that wait.
var LogNeeds = []Need{NeedLog, NeedPods, NeedMounts}

func (n Need) health(s *facts.Snapshot) facts.Health {
	switch n {
	case NeedPods:
		if s.PodWatch.Failure != "" && s.Pods.Health.Failure == "" {
			return s.PodWatch
		}
		return s.Pods.Health
	case NeedPodNames:
		return s.Pods.Health
	case NeedLog:
		return s.Log.Health
	case NeedMounts:
		return s.Mounts.Health
	case NeedStorage:
		return s.Storage.Health
	case NeedVolumeHealth:
		return s.VolumeHealth.Health
	case NeedMountCalls:
		return s.VolumeHealth.Calls
	case NeedSandboxes:
		return s.Runtime.Health
	case NeedRBD:
		return s.RBD.Health
	case NeedKernelLogWithRBD:
		if len(s.RBD.Devices) > 0 {
			return s.Kernel.Health
		}
	case NeedAPIPath:
		return s.APIPath.Health
	case NeedTracerOrLog:
		return either(s.APIPath.Tracer, s.Log.Health)
	}
	return facts.Healthy()
}

func either(tracer, log facts.Health) facts.Health {
	switch {
	case tracer.Working, log.Off:
		return tracer
	case tracer.Failure != "" && log.Failure != "":
		log.Failure += "; and " + tracer.Failure
	}
	return log
}

// failureGrace lets a probe restart without its conditions going Unknown.
const failureGrace = 15 * time.Second

// Ready reports whether the rule can run. If not, failure is that of a probe that has been failing for a while, or else empty.
func (e Entry) Ready(snapshot *facts.Snapshot, now time.Time) (ready bool, failure string) {
	ready = true
	for _, need := range e.Needs {
		health := need.health(snapshot)
		if health.Failure != "" && now.Sub(health.FailingSince) >= failureGrace {
			return false, health.Failure
		}
		ready = ready && health.Working
	}
	return ready, ""
}

// Lacks says why the rule cannot run, with no grace for a probe that has just failed. It is empty if the rule can.
func (e Entry) Lacks(snapshot *facts.Snapshot) (because string) {
	for _, need := range e.Needs {
		switch health := need.health(snapshot); {
		case health.Failure != "":
			return health.Failure
		case !health.Working:
			because = "a probe has not answered yet"
		}
	}
	return because
}

// SwitchedOff says why the reason is not looked for, if that is by choice.
func (e Entry) SwitchedOff(snapshot *facts.Snapshot) (because string) {
	if e.Off {
		return "the config file switches it off"
	}
	for _, need := range e.Needs {
		if health := need.health(snapshot); health.Off {
			return health.Failure
		}
	}
	return ""
}

// RestsOnPods reports whether the rule needs a current list of pods.
func (e Entry) RestsOnPods() bool { return slices.Contains(e.Needs, NeedPods) }

// RestsOnAPI reports whether the rule needs more than the node's own directories show of its pods.
func (e Entry) RestsOnAPI() bool { return slices.Contains(e.Needs, NeedAPI) }
