package savedlog

import (
	"cmp"
	"slices"

	"github.com/nodesleuth/nodesleuth/probes/facts"
	"github.com/nodesleuth/nodesleuth/probes/internal/logs/kubeletlog"
	"github.com/nodesleuth/nodesleuth/probes/quote"
)

const (
	maxRuns = 8192
	// maxName is the longest that Kubernetes allows.
	maxName = 253
	// maxUncleaned is the longest error that is stored unredacted. Redaction costs more than parsing, so it waits until a run is reported.
	maxUncleaned = 1024
	maxUnmounted = 8
)

// bounded returns a signal of limited size that shares no memory with its line.
func bounded(s facts.Signal) facts.Signal {
	if len(s.Error) > maxUncleaned {
		s.Error = quote.Clean(s.Error)
	}
	s.Unmounted = slices.Clone(s.Unmounted[:min(len(s.Unmounted), maxUnmounted)])
	names := []*string{&s.Pod.Namespace, &s.Pod.Name, &s.Pod.UID, &s.Volume, &s.Driver, &s.Step, &s.User, &s.Socket, &s.Object.Namespace, &s.Object.Name, (*string)(&s.Object.Resource)}
	for i := range s.Unmounted {
		names = append(names, &s.Unmounted[i])
	}
	for _, name := range names {
		*name = (*name)[:min(len(*name), maxName)]
	}
	return kubeletlog.Detach(s)
}

// prune keeps the longest runs, the newest runs, and the longest run of each kind and cause on each node.
// The lines of a dropped run are counted in the longest run of its kind and cause.
func (t *runTable) prune() {
	type class struct {
		node    *node
		kind    facts.SignalKind
		cause   facts.Cause
		kernel  facts.KernelKind
		pattern string
	}
	byWeight := slices.Clone(t.runs[:len(t.runs)-maxRuns/4])
	slices.SortStableFunc(byWeight, func(a, b *run) int {
		return cmp.Or(cmp.Compare(max(b.Length(), b.Backoff), max(a.Length(), a.Backoff)), cmp.Compare(b.Count, a.Count))
	})
	longest, dropped := map[class]*run{}, map[*run]bool{}
	for i, r := range byWeight {
		c := class{r.node, r.Signal.Kind, r.Signal.Cause, r.Kernel.Kind, r.Signal.Pattern}
		if kept := longest[c]; kept == nil {
			longest[c] = r
		} else if i >= maxRuns/4 {
			kept.Unlisted.Add(r.Span)
			kept.Unlisted.Add(r.Unlisted)
			dropped[r] = true
		}
	}
	t.runs = slices.DeleteFunc(t.runs, func(r *run) bool { return dropped[r] })
	t.pruneAt = max(maxRuns, len(t.runs)+maxRuns/4)
	clear(t.latest)
	clear(t.byMessage)
	clear(t.milestones)
	for _, r := range t.runs {
		t.latest[r.key] = r
		for _, m := range r.awaits {
			if !m.reached {
				t.milestones[m.key] = m
			}
		}
	}
}
