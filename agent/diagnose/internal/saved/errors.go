package saved

import (
	"cmp"
	"slices"
	"strings"

	"github.com/nodesleuth/nodesleuth/agent/diagnose/internal/rule"
	"github.com/nodesleuth/nodesleuth/probes/facts"
)

// readErrors makes a LoggedError of each run that some reason selects, and returns the other runs too.
func readErrors(log facts.SavedLog) (errs []*rule.LoggedError, others []facts.Run) {
	completePod := podCompleter(log)
	for _, run := range log.Runs {
		entry := selectReason(run)
		if entry == nil {
			others = append(others, run)
			continue
		}
		e := newLoggedError(run, entry, completePod(run.Signal.Pod))
		if entry.Saved.Read != nil {
			entry.Saved.Read(e)
		}
		if e.Unexplained {
			others = append(others, run)
		} else if e.Reason != "" {
			errs = append(errs, e)
		}
	}
	return errs, others
}

// selectReason returns the reason that selects the run, or nil.
func selectReason(run facts.Run) *rule.Entry {
	entry, byPattern := selectByKind(run), rule.Rank(rule.Reason(run.Signal.Pattern))
	if byPattern >= 0 && (entry == nil || byPattern < rule.Rank(entry.Reason)) {
		return &rule.Catalogue()[byPattern]
	}
	return entry
}

func selectByKind(run facts.Run) *rule.Entry {
	first := func(selects func(rule.Saved) bool) *rule.Entry {
		entries := rule.Catalogue()
		for i := range entries {
			if selects(entries[i].Saved) {
				return &entries[i]
			}
		}
		return nil
	}
	byCause := first(func(s rule.Saved) bool { return slices.Contains(s.Causes, run.Signal.Cause) })
	if byCause != nil && !byCause.Fallback {
		return byCause
	}
	return cmp.Or(first(func(s rule.Saved) bool { return s.Matches != nil && s.Matches(run) }), byCause,
		first(func(s rule.Saved) bool {
			return slices.Contains(s.Kinds, run.Signal.Kind) || slices.Contains(s.Kernel, run.Kernel.Kind)
		}))
}

func newLoggedError(run facts.Run, entry *rule.Entry, pod facts.PodRef) *rule.LoggedError {
	s := run.Signal
	e := &rule.LoggedError{
		Run: run, Reason: entry.Reason, Pod: pod, Summary: entry.Saved.Summary, TargetKind: "volume", Target: s.Volume, Kind: rule.KindIn(s),
		Lasted: max(run.Length(), run.Backoff, s.Stalled), Tolerance: max(entry.EventAfter, rule.RaceSpan), HiddenBy: entry.HiddenBy,
		FollowsNode: rule.IsFromAPI(facts.Series{Signal: s}) || s.Kind == facts.VolumeWaitTimedOut || s.Kind == facts.AttachPending || s.Cause == facts.SourceNotWatched,
	}
	if len(s.Unmounted) == 1 { // The evidence has a longer list.
		e.Target = s.Unmounted[0]
	}
	if s.Kind == facts.VolumeWaitTimedOut || s.Cause == facts.CallTimedOut { // These are logged only at the end of a wait.
		e.Lasted += rule.CSICallLimit
	}
	if pod != (facts.PodRef{}) {
		e.Links = append(e.Links, "pod "+pod.String())
	}
	switch _, device, namesDevice := strings.Cut(s.Error, "superblock on /dev/"); {
	case run.Kernel.Kind != 0:
		e.TargetKind, e.Target, e.Final, e.LoggedOnce, e.Links = "device", run.Kernel.Subject, true, true, []string{"device " + run.Kernel.Subject}
		if run.Ended {
			e.Lasted = max(e.Lasted, run.EndedAt.Sub(run.First))
		}
	case namesDevice && s.Kind == facts.MountFailed:
		e.Links = append(e.Links, "device "+device[:strings.IndexAny(device+" ", " ,.")])
	case len(e.Links) == 0 && s.Volume != "":
		e.Links = append(e.Links, "volume "+s.Volume)
	}
	return e
}

// podCompleter returns a function that completes a pod's reference from other lines: a mount error has no namespace, and
// an unmount error only the UID. Its result has a UID only if it has no name, so that all of a pod's lines get the same
// reference.
func podCompleter(log facts.SavedLog) func(facts.PodRef) facts.PodRef {
	byUID, namespaces := map[string]facts.PodRef{}, map[string]string{}
	for _, run := range log.Runs {
		pod := run.Signal.Pod
		if pod.UID != "" && pod.Name != "" && byUID[pod.UID].Namespace == "" {
			byUID[pod.UID] = pod
		}
		if other, seen := namespaces[pod.Name]; pod.Namespace != "" && !seen {
			namespaces[pod.Name] = pod.Namespace
		} else if pod.Namespace != "" && other != pod.Namespace {
			namespaces[pod.Name] = "" // It could be either.
		}
	}
	return func(pod facts.PodRef) facts.PodRef {
		if pod.Namespace == "" {
			pod = cmp.Or(byUID[pod.UID], pod)
		}
		if pod.Name == "" {
			return facts.PodRef{UID: pod.UID}
		}
		return facts.PodRef{Namespace: cmp.Or(pod.Namespace, namespaces[pod.Name]), Name: pod.Name}
	}
}
