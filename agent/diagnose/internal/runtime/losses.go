package runtime

import (
	"cmp"
	"slices"
	"time"

	"github.com/nodesleuth/nodesleuth/agent/diagnose/internal/rule"
	"github.com/nodesleuth/nodesleuth/probes/facts"
)

const (
	// stampError allows for a pod's status and the time of boot being cut to the second.
	stampError = 2 * time.Second
	// minRun is the least that a container must run to have recovered.
	minRun = time.Minute
	// minSandboxAge is how long its sandbox must last for that. The kubelet checks a pod's cgroup every 60 to 90 s.
	minSandboxAge = 100 * time.Second
	// oneEventSpan is how far apart the new sandboxes can start, after one event has killed all the old ones.
	oneEventSpan = 2 * time.Minute
	// statusLag is how long another pod's status can take to show such an event, on a busy node.
	statusLag = 25 * time.Second
)

// A loss is a pod whose container's last run ended along with its sandbox.
type loss struct {
	*facts.Pod
	stop    facts.Stop
	node    facts.Sandboxes
	history lossHistory
	// isAgent marks the agent's own pod, which no tenant can stop.
	isAgent bool
	// replaced is when its latest sandbox began. It is zero while it has none.
	replaced time.Time
	// since is the first of its recent troubles.
	since time.Time
}

// lossHistory is what is known of a container's stops before the last.
type lossHistory int

const (
	// lostOnce has no earlier stop, or had it inside the same sandbox.
	lostOnce lossHistory = iota
	// lostPerhaps was stopped before, but it is too soon to tell more, or its times disagree.
	lostPerhaps
	// lostAfterStops was stopped before, when no agent was there to see how.
	lostAfterStops
	// lostAgain is known to have lost an earlier sandbox too.
	lostAgain
)

// victims returns the pods that keep being stopped and have not recovered. Only those with a history of lostAfterStops or
// lostAgain count as evidence against the node.
func victims(v *rule.View) []loss {
	var losses []loss
	agentCutShort := isAgentCutShort(v)
	for i := range v.Pods.Items {
		pod := &v.Pods.Items[i]
		node, followed := v.Runtime.Sandboxes[pod.DirUID]
		if !followed || v.Explained[pod.UID] {
			continue
		}
		var own []loss
		for _, stop := range pod.Stops {
			if l, ok := lossOf(v, pod, stop, node, agentCutShort); ok {
				own = append(own, l)
			}
		}
		// The weakest history counts. If one container was stopped only once, the pod has lost only one sandbox.
		if len(own) > 0 {
			losses = append(losses, slices.MinFunc(own, func(a, b loss) int { return cmp.Compare(a.history, b.history) }))
		}
	}

	var victims []loss
	for _, l := range losses {
		if l.history == lostOnce || l.hasRecovered(v.Now) || mayBeOwnDoing(l.Pod, l.stop) {
			continue
		}
		if l.history == lostAfterStops && slices.ContainsFunc(losses, l.isExplainedBy) {
			l.history = lostPerhaps
		}
		victims = append(victims, l)
	}
	return victims
}

// isAgentCutShort reports whether the agent's last run was itself a restart, and was soon stopped from outside. The agent
// never exits by itself, so the node keeps stopping it, and this run may be too short to wait for more evidence.
func isAgentCutShort(v *rule.View) bool {
	pod, node := v.PodByDirUID[v.Runtime.AgentPod], v.Runtime.Sandboxes[v.Runtime.AgentPod]
	return pod != nil && slices.ContainsFunc(pod.Stops, func(stop facts.Stop) bool {
		l, lost := lossOf(v, pod, stop, node, true)
		return lost && l.history >= lostAfterStops && stop.Finished.Sub(stop.Started) < minRun && !l.hasRecovered(v.Now) && !mayBeOwnDoing(pod, stop)
	})
}

// cutoff returns the time before which a run is too old to count, or has already been reported.
func cutoff(v *rule.View) time.Time {
	cutoff := v.Now.Add(-facts.StopWindow)
	if cleared := v.Reported.Cleared[string(rule.PodRuntimeProblem)]; cleared.After(cutoff) && !cleared.After(v.Now) {
		return cleared
	}
	return cutoff
}

// lossOf reports false for a container that ended inside a sandbox that lives on, as after a crash or a failed probe.
func lossOf(v *rule.View, pod *facts.Pod, stop facts.Stop, node facts.Sandboxes, agentCutShort bool) (loss, bool) {
	l := loss{Pod: pod, stop: stop, node: node, since: stop.Finished, isAgent: pod.DirUID == v.Runtime.AgentPod}
	runs, cutoff := node.Runs[stop.Container], cutoff(v)
	firstRun := stop.Started
	if len(runs) > 0 {
		firstRun = rule.Earliest(firstRun, runs[0])
	}
	isRestart := stop.Started.After(cutoff) && stop.Earlier > 0 && (len(runs) > 1 || pod.Admitted.After(v.Node.Booted))
	if isRestart {
		l.since = stop.Started
		if i := slices.IndexFunc(runs, func(run time.Time) bool { return run.After(firstRun) && run.After(cutoff) }); i >= 0 {
			l.since = rule.Earliest(l.since, runs[i])
		}
	}
	first, last := loggedLosses(v, pod)
	loggedAgain := isRestart && first.After(firstRun) && first.Before(stop.Started) && last.After(stop.Started.Add(stampError))

	if !node.Alive {
		// A container that is slow to end runs on after its second sandbox has gone.
		stoppedAgain := isRestart || (!l.isAgent && stop.Resumed.After(cutoff))
		switch {
		case loggedAgain && len(node.Started) == 0:
			l.history, l.replaced = lostAgain, last
		case agentCutShort && stoppedAgain && wasSignalled(stop, l.isAgent):
			l.history = lostAfterStops
		case isRestart:
			l.history = lostPerhaps
		}
		return l, l.history != lostOnce
	}

	l.replaced = node.Started[len(node.Started)-1]
	if !endedWithSandbox(stop, l.replaced) {
		return loss{}, false
	}
	replacements := slices.DeleteFunc(slices.Clone(node.Started), func(started time.Time) bool {
		return !started.After(firstRun.Add(stampError)) || started.Before(cutoff)
	})
	switch {
	case len(replacements) > 1:
		l.history, l.since = lostAgain, rule.Earliest(stop.Finished, replacements[0])
	case loggedAgain:
		l.history, l.since = lostAgain, first
	case !isRestart || len(node.Started) > 1:
		l.history = lostOnce
	case !stop.Resumed.IsZero() && stop.Resumed.Before(l.replaced.Add(-stampError)):
		l.history = lostPerhaps // No container is older than its sandbox: the status is behind, or the clock was set.
	case v.Now.Sub(l.replaced) < statusLag && !agentCutShort && mayHaveRunThrough(v, stop):
		l.history = lostPerhaps
	default:
		l.history = lostAfterStops
	}
	return l, true
}

// mayHaveRunThrough reports whether another pod was running steadily when the run began. Its status may yet show that there was only one loss.
func mayHaveRunThrough(v *rule.View, run facts.Stop) bool {
	return slices.ContainsFunc(v.Pods.Items, func(pod facts.Pod) bool {
		if len(pod.Stops) == 0 {
			return pod.State == facts.PodStarted && pod.Admitted.Before(run.Started)
		}
		return slices.ContainsFunc(pod.Stops, func(stop facts.Stop) bool {
			steady := stop.Earlier == 0 || stop.Started.Before(cutoff(v))
			return (steady && ranThrough(stop, run)) || (!stop.Resumed.IsZero() && stop.Resumed.Before(run.Started))
		})
	})
}

// loggedLosses gives the first and last times that a kubelet at -v=2 found the pod's sandbox dead.
func loggedLosses(v *rule.View, pod *facts.Pod) (first, last time.Time) {
	for _, s := range v.Log.Series {
		if s.Kind == facts.SandboxLost && s.Pod.Matches(facts.PodRef{Namespace: pod.Namespace, Name: pod.Name, UID: pod.DirUID}) {
			first, last = s.First, s.Time
		}
	}
	return first, last
}

// endedWithSandbox reports whether the run ended when its sandbox was replaced. sandbox is the start of the present one.
func endedWithSandbox(stop facts.Stop, sandbox time.Time) bool {
	return sandbox.After(stop.Started.Add(stampError)) && !sandbox.Before(stop.Finished.Add(-stampError))
}

// wasSignalled reports whether a run can have ended by the kubelet's SIGTERM, or by the SIGKILL
// that follows. The agent needs no SIGKILL, so one was sent by someone else.
func wasSignalled(stop facts.Stop, isAgent bool) bool {
	const bySIGKILL, bySIGTERM = 128 + 9, 128 + 15
	return stop.ExitCode == 0 || stop.ExitCode == bySIGTERM || (stop.ExitCode == bySIGKILL && !isAgent)
}

// hasRecovered reports whether the pod has been left alone for twice the time between its last losses.
// The length of its last run understates that time, since it spent the rest in backoff.
func (l loss) hasRecovered(now time.Time) bool {
	if l.stop.Resumed.IsZero() || now.Sub(l.stop.Resumed) <= minRun {
		return false
	}
	starts := l.node.Started
	if len(starts) < 2 {
		starts = l.node.Runs[l.stop.Container]
	}
	period := l.stop.Finished.Sub(l.stop.Started)
	// A first start may be long before any trouble.
	if n := len(starts); n > 1 && !starts[n-2].Before(l.since) {
		period = max(period, starts[n-1].Sub(starts[n-2]))
	}
	return now.Sub(cmp.Or(l.replaced, l.stop.Resumed)) > min(max(minSandboxAge, 2*period), facts.StopWindow/2)
}

// mayBeOwnDoing reports whether the pod can have killed its own sandbox, by a signal or by using up its memory.
func mayBeOwnDoing(pod *facts.Pod, stop facts.Stop) bool {
	return pod.SharesProcesses || stop.OutOfMemory
}

// isExplainedBy reports whether other kept running through l's earlier stop, and then lost its sandbox together with l.
// Then l was crashing anyway, and the node had only one event.
func (l loss) isExplainedBy(other loss) bool {
	return other.history == lostOnce && ranThrough(other.stop, l.stop) && other.replaced.Sub(l.replaced).Abs() <= oneEventSpan
}

// ranThrough reports whether one run was under way when another began.
func ranThrough(long, short facts.Stop) bool {
	return long.Started.Before(short.Started) && long.Finished.After(short.Started.Add(-stampError))
}
