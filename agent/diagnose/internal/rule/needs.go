package rule

import (
	"slices"
	"time"

	"github.com/nodesleuth/nodesleuth/probes/facts"
)

// A Need is a probe that a rule depends on. While the probe fails or warms up, the rule is not run. An idle probe meets the need.
// Any probe's name will do, as in Need(facts.RBDProbe).
type Need facts.ProbeName

// The needs that several rules share.
const (
	NeedLog          = Need(facts.KubeletLogProbe)
	NeedMounts       = Need(facts.MountsProbe)
	NeedStorage      = Need(facts.StorageLookupsProbe)
	NeedVolumeHealth = Need(facts.VolumeHealthProbe)
	NeedMountCalls   = Need(facts.MountCallsProbe)
	NeedSandboxes    = Need(facts.RuntimeProbe)
	NeedRBD          = Need(facts.RBDProbe)
	NeedAPIPath      = Need(facts.APIServerPathProbe)
	// NeedPodNames is for a rule that takes only names from the list of pods, so a stale list will do.
	NeedPodNames = Need(facts.PodsProbe)
)

// The needs that are not simply one probe.
const (
	// NeedPods is a current list of the node's pods.
	NeedPods Need = "current pods"
	// NeedAPI is for a rule that needs more than the node's own directories show of its pods.
	NeedAPI Need = "API"
	// NeedKernelLogWithRBD is met on a node without rbd devices, whether or not its kernel's log can be read.
	NeedKernelLogWithRBD Need = "kernel log with rbd"
	// NeedTracerOrLog is met if the eBPF tracer or the kubelet's log works.
	NeedTracerOrLog Need = "tracer or log"
)

// LogNeeds are those of a rule that joins the kubelet's errors to the pods that wait.
var LogNeeds = []Need{NeedLog, NeedPods, NeedMounts}

func (n Need) health(s *facts.Snapshot) facts.Health {
	switch n {
	case NeedPods:
		if watch := s.Health[facts.PodWatchProbe]; watch.Failure != "" && s.Health[facts.PodsProbe].Failure == "" {
			return watch
		}
		return s.Health[facts.PodsProbe]
	case NeedAPI:
		return facts.Healthy()
	case NeedKernelLogWithRBD:
		if len(s.RBD.Devices) == 0 {
			return facts.Healthy()
		}
		return s.Health[facts.KernelLogProbe]
	case NeedTracerOrLog:
		return either(s.Health[facts.EBPFProbe], s.Health[facts.KubeletLogProbe])
	default:
		// A node's snapshot leaves out the probes that are idle. The plugin's leaves out those that it does not have.
		health, listed := s.Health[facts.ProbeName(n)]
		if !listed && s.Cluster == nil {
			return facts.Healthy()
		}
		return health
	}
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

// Ready reports whether the rule can run. If it cannot, failure is the error of a probe that has failed for failureGrace, or else empty.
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

// SwitchedOff says why the reason, or a probe that it needs, is switched off. It is empty if neither is.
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
