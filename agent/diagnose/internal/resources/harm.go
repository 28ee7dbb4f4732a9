package resources

import (
	"cmp"
	"slices"
	"time"

	"github.com/nodesleuth/nodesleuth/agent/diagnose/internal/rule"
	"github.com/nodesleuth/nodesleuth/probes/facts"
)

// daemonQuiet is how long after its last error the kubelet or the runtime still counts as failing.
const daemonQuiet = 45 * time.Second

// A failure is an error that may come from a shortage, and whose harm lasts.
type failure struct {
	// pod is nil for an error of the kubelet's or the runtime's own.
	pod         *facts.Pod
	text        string
	first, last time.Time
	// tentative marks a daemon's error that has not lasted, or has stopped.
	tentative bool
}

// isSuspect reports whether the series may come from a shortage. A process that dies for want of a thread often leaves no word of why.
func isSuspect(s facts.Series) bool {
	return s.Pattern == string(limitReason) || s.Pattern == string(diskReason) || (s.Kind == facts.PodSyncFailed && helperDied.MatchString(s.Error))
}

// failures returns those of the pods that no root cause explains, and then those of the daemons.
func failures(v *rule.View) (all []failure) {
	if len(v.Resources.Disks) == 0 && len(v.Resources.Limits) == 0 {
		return nil
	}
	var suspects []facts.Series
	for _, s := range v.Log.Series {
		if isSuspect(s) && v.Now.Sub(s.Time) <= facts.MaxRetryPause && !s.Time.Before(v.Node.Booted) {
			suspects = append(suspects, s)
		}
	}
	for _, pod := range v.Unexplained() {
		all = append(all, podFailures(v, pod, suspects)...)
	}
	for _, s := range suspects {
		if s.Pod == (facts.PodRef{}) && v.IsLive(s) {
			repeats := s.Time.Sub(s.First) >= rule.RaceSpan && v.Now.Sub(s.Time) <= daemonQuiet
			all = append(all, failure{text: s.Error, first: s.First, last: s.Time, tentative: !repeats && !v.Runtime.KubeletStopped})
		}
	}
	return all
}

// podFailures returns the errors that the pod has not got past.
func podFailures(v *rule.View, pod *facts.Pod, suspects []facts.Series) (found []failure) {
	position := v.Position(pod)
	if position.Stage == rule.StageRunning && pod.Next.Name == "" {
		return nil
	}
	since := rule.Latest(pod.Admitted, pod.Deletion.Asked, v.Node.Booted)
	lastSync, _ := v.SyncError(pod)
	for _, s := range suspects {
		if !s.Pod.Matches(facts.PodRef{Namespace: pod.Namespace, Name: pod.Name, UID: pod.DirUID}) || s.Time.Before(since) {
			continue
		}
		var current bool
		switch s.Kind {
		case facts.MountFailed:
			current = slices.ContainsFunc(v.Waiting, func(w *rule.WaitingPod) bool {
				return w.UID == pod.UID && slices.ContainsFunc(w.Failures(v), func(f facts.Series) bool { return f.Volume == s.Volume && f.Time.Equal(s.Time) })
			})
		case facts.UnmountFailed:
			current = position.Stage == rule.StageUnmount && v.IsLive(s)
		case facts.PodSyncFailed:
			current = (isSuspect(lastSync) || isBackOff(lastSync)) && (s.Step != facts.CreatePodSandbox || !position.Since.After(s.Time) || position.MayBeAt(rule.StageSandbox, rule.StageNetwork))
		default: // The kubelet logs the pod's own error within moments, unless the runtime's has none beside it.
			current = position.Stage != rule.StageRunning && v.IsLive(s) && lastSync.Time.Before(s.Time.Add(-time.Second))
		}
		if current {
			found = append(found, failure{pod: pod, text: s.Error, first: rule.Latest(s.First, since), last: s.Time})
		}
	}
	// The status has no time for its error, and keeps it until the next attempt.
	if text := statusError(pod); len(found) == 0 && pod.DeleteBy.IsZero() && (isOfDisk(text) || len(suspectLimits(text)) > 0) {
		found = append(found, failure{pod: pod, text: text, first: rule.Latest(since, position.Since, pod.Next.Exited)})
	}
	return found
}

// statusError returns the error that the pod's status gives for its next container. A back-off's own message has none.
func statusError(pod *facts.Pod) string {
	if pod.Next.Reason == "InvalidImageName" { // That only repeats the name.
		return ""
	}
	return cmp.Or(pod.Next.StartError, pod.Next.Message)
}

// isBackOff is true of a sync that did not try to pull, so that the error before it still stands.
func isBackOff(s facts.Series) bool { return pullBackOff.MatchString(s.Error) }

// wording is what differs between the findings of this subject.
type wording struct {
	// cause is a sentence for the Node. podCause completes "this pod waits because ...", and names no other pod. Each has a detail to follow it.
	cause, detail, podCause, podDetail string
}

// findingOf makes one finding of the failures that a shortage explains. It reports false if none is left.
//
// Once the shortage has eased, the pods still wait for the kubelet's next attempt. The finding then stays, as a tentative
// one, so that no other reason is blamed for their old errors.
func findingOf(shortage facts.Shortage, text wording, explained []failure) (f rule.Finding, ok bool) {
	eased := !shortage.Eased.IsZero()
	explained = slices.DeleteFunc(explained, func(e failure) bool { return eased && (e.pod == nil || e.last.After(shortage.Eased)) })
	if len(explained) == 0 {
		return f, false
	}
	// An error that has stopped must not make the finding older than the harm.
	lasting := slices.DeleteFunc(slices.Clone(explained), func(e failure) bool { return e.tentative })
	if f.Tentative = eased || len(lasting) == 0; len(lasting) > 0 {
		explained = lasting
	}
	for _, e := range explained {
		// The same error may have had another cause before the shortage.
		f.Since = rule.Earliest(f.Since, rule.Latest(e.first, shortage.After))
		if f.Evidence == "" {
			f.Evidence = e.text
		}
		if e.pod == nil {
			continue
		}
		summary := "this pod waits because " + rule.Sentences(text.podCause, text.podDetail)
		if !e.pod.DeleteBy.IsZero() {
			summary = "this pod stays Terminating because " + rule.Sentences(text.podCause, text.podDetail)
		}
		f.Pods = append(f.Pods, rule.AffectedPod{PodRef: e.pod.PodRef, Summary: summary, Brief: rule.Brief{Cause: text.cause, Verdict: text.podDetail}, Evidence: e.text})
	}
	f.Summary = text.cause
	f.Conclude(text.detail)
	if f.Pods = rule.EachPodOnce(f.Pods); len(f.Pods) > 0 {
		f.Elaborate("That holds up " + rule.NamePods(f.Pods) + ".")
	} else {
		f.Elaborate("The kubelet or the runtime fails for it.")
	}
	return f, true
}

// take removes from the failures those that match, and returns them. It takes all of a pod's if it takes one, so that each pod has one cause.
func take(all *[]failure, matches func(failure) bool) (taken []failure) {
	pods := map[*facts.Pod]bool{}
	for _, e := range *all {
		if matches(e) {
			taken, pods[e.pod] = append(taken, e), true
		}
	}
	*all = slices.DeleteFunc(*all, func(e failure) bool { return pods[e.pod] && (e.pod != nil || matches(e)) })
	return taken
}

// currentFirst orders the shortages that last before those that have eased.
func currentFirst(a, b facts.Shortage) int { return a.Eased.Compare(b.Eased) }
