package diagnose

import (
	"cmp"
	"slices"
	"time"

	"github.com/nodesleuth/nodesleuth/probes/facts"
)

const (
	// stampError allows for a pod's status and the time of boot being cut to the second.
	stampError = 2 * time.Second
	// minCalm is the least that a container must run to have recovered.
	minCalm = time.Minute
	// oneWave is how far apart the new sandboxes can be, after one event that took them all.
	oneWave = 2 * time.Minute
	// statusLag is how long it can take the status of some other pod to show such an event, on a busy node.
	statusLag = 25 * time.Second
)

// A loss is a pod whose container's last run ended along with its sandbox.
type loss struct {
	*facts.Pod
	stop  facts.Stop
	node  facts.Sandboxes
	proof lossProof
	// replaced is when its latest sandbox began. It is zero while it has none.
	replaced time.Time
	// since is the first of its recent troubles.
	since time.Time
}

// lossProof is how much is known of the stops before the last.
type lossProof int

const (
	// lostOnce has no earlier stop, or had it inside the same sandbox.
	lostOnce lossProof = iota
	// lostPerhaps was stopped before, but it is too soon to tell more, or its times disagree.
	lostPerhaps
	// lostAfterStops was stopped before, when no agent was there to see how.
	lostAfterStops
	// lostAgain is known to have lost an earlier sandbox too.
	lostAgain
)

// victims returns the pods that keep being stopped and have not recovered. Those
// whose proof is lostAfterStops or better bear witness against the node.
func (v *view) victims() []loss {
	var losses []loss
	for i := range v.Pods.Items {
		pod := &v.Pods.Items[i]
		node, followed := v.Runtime.Sandboxes[pod.DirUID]
		if !followed || v.explained[pod.UID] {
			continue
		}
		var own []loss
		for _, stop := range pod.Stops {
			if l, ok := v.lossOf(pod, stop, node); ok {
				own = append(own, l)
			}
		}
		// A container that was stopped only once shows that its neighbour's other stops were not the sandbox's.
		if len(own) > 0 {
			losses = append(losses, slices.MinFunc(own, func(a, b loss) int { return cmp.Compare(a.proof, b.proof) }))
		}
	}

	var victims []loss
	for _, l := range losses {
		if l.proof == lostOnce || l.hasRecovered(v.now) || l.mayBeOwnDoing() {
			continue
		}
		if l.proof == lostAfterStops && slices.ContainsFunc(losses, l.isExplainedBy) {
			l.proof = lostPerhaps
		}
		victims = append(victims, l)
	}
	return victims
}

// lossOf reports false for a container that ended inside a sandbox that lives on, as after a crash or a failed probe.
func (v *view) lossOf(pod *facts.Pod, stop facts.Stop, node facts.Sandboxes) (loss, bool) {
	l := loss{Pod: pod, stop: stop, node: node, since: stop.Finished}
	runs, horizon := node.Runs[stop.Container], v.now.Add(-facts.StopWindow)
	firstRun := stop.Started
	if len(runs) > 0 {
		firstRun = earliest(firstRun, runs[0])
	}
	isRestart := stop.Started.After(horizon) && stop.Earlier > 0 && (len(runs) > 1 || pod.Admitted.After(v.Node.Booted))
	if isRestart {
		l.since = stop.Started
		if i := slices.IndexFunc(runs, func(run time.Time) bool { return run.After(firstRun) && run.After(horizon) }); i >= 0 {
			l.since = earliest(l.since, runs[i])
		}
	}
	first, last := v.loggedLosses(pod)
	loggedAgain := isRestart && first.After(firstRun) && first.Before(stop.Started) && last.After(stop.Started.Add(stampError))

	if !node.Alive {
		switch {
		case loggedAgain && len(node.Started) == 0:
			l.proof, l.replaced = lostAgain, last
		case isRestart:
			l.proof = lostPerhaps
		}
		return l, l.proof != lostOnce
	}

	l.replaced = node.Started[len(node.Started)-1]
	if !l.replaced.After(stop.Started.Add(stampError)) || l.replaced.Before(stop.Finished.Add(-stampError)) {
		return loss{}, false
	}
	replacements := slices.DeleteFunc(slices.Clone(node.Started), func(started time.Time) bool {
		return !started.After(firstRun.Add(stampError)) || started.Before(horizon)
	})
	switch {
	case len(replacements) > 1:
		l.proof, l.since = lostAgain, earliest(stop.Finished, replacements[0])
	case loggedAgain:
		l.proof, l.since = lostAgain, first
	case !isRestart || len(node.Started) > 1:
		l.proof = lostOnce
	case !stop.Resumed.IsZero() && stop.Resumed.Before(l.replaced.Add(-stampError)):
		l.proof = lostPerhaps // No container is older than its sandbox: the status is behind, or the clock was set.
	case v.now.Sub(l.replaced) < statusLag:
		l.proof = lostPerhaps
	default:
		l.proof = lostAfterStops
	}
	return l, true
}

// loggedLosses gives the first and last times that a kubelet at -v=2 found the pod's sandbox dead.
func (v *view) loggedLosses(pod *facts.Pod) (first, last time.Time) {
	for _, s := range v.Log.Series {
		if s.Kind == facts.SandboxLost && s.Pod.Matches(facts.PodRef{Namespace: pod.Namespace, Name: pod.Name, UID: pod.DirUID}) {
			first, last = s.First, s.Time
		}
	}
	return first, last
}

func (l loss) hasRecovered(now time.Time) bool {
	if l.stop.Resumed.IsZero() {
		return false
	}
	calm := min(max(minCalm, 2*l.stop.Finished.Sub(l.stop.Started)), facts.StopWindow/2)
	return now.Sub(latest(l.stop.Resumed, l.replaced)) > calm
}

// mayBeOwnDoing reports whether the pod can have killed its own sandbox, by a signal or by using up its memory.
func (l loss) mayBeOwnDoing() bool { return l.SharesProcesses || l.stop.OutOfMemory }

// isExplainedBy reports whether other ran through l's earlier stop, and then lost its sandbox along with l.
// That is one event on the node, and a pod that was crashing anyway.
func (l loss) isExplainedBy(other loss) bool {
	return other.proof == lostOnce && other.stop.Started.Before(l.stop.Started) && other.replaced.Sub(l.replaced).Abs() <= oneWave
}
