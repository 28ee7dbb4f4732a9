package history

import (
	"cmp"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/nodesleuth/nodesleuth/agent/api"
	"github.com/nodesleuth/nodesleuth/agent/diagnose"
)

const (
	keepFor = 30 * 24 * time.Hour
	// maxPodBytes has room for the names of a full node's pods several times over. maxItems is for an entry's other lists.
	maxPodBytes = 32 << 10
	maxItems    = 64
)

// A pool is a share of the history that the findings of the others cannot take.
type pool string

const (
	// conditionPool has the findings that can raise a condition, which no tenant can cause.
	conditionPool pool = "condition"
	// nodePool has the others that give Events on the Node. A tenant may cause some, as by filling its volume.
	nodePool pool = "node"
	podPool  pool = "pod"
)

// pools are in the order of the file, which is cut at its end if it grows too large.
var pools = []pool{conditionPool, nodePool, podPool}

// room is in bytes, for the findings that have ended. The rules bound those that go on.
func (p pool) room() int {
	if p == nodePool {
		return 128 << 10
	}
	return 448 << 10
}

// poolOf goes by the catalogue, so that it is the same with the config's eventsOnly.
func poolOf(f diagnose.Finding) pool {
	switch entry, _ := diagnose.Lookup(f.Reason); {
	case f.PodsOnly():
		return podPool
	case f.EventsOnly || f.NoCondition || entry.Condition == "":
		return nodePool
	default:
		return conditionPool
	}
}

// group names the findings that push each other out first: those of one namespace, or else of one reason.
func (e *entry) group() string {
	if e.pool == podPool && len(e.Pods) > 0 {
		namespace, _, _ := strings.Cut(e.Pods[0], "/")
		return namespace
	}
	return string(e.Reason)
}

// trim drops what is too old. While a pool is too full, it drops the oldest finding of the group that takes the most of it.
func (l *ledger) trim(now time.Time) {
	isExpired := func(ended time.Time) bool { return !ended.IsZero() && now.Sub(ended) > keepFor }
	l.entries = slices.DeleteFunc(l.entries, func(e *entry) bool { return isExpired(e.Ended) })
	l.gaps = slices.DeleteFunc(l.gaps, func(gap api.HistoryGap) bool { return isExpired(gap.Until) })
	dropped := map[*entry]bool{}
	for _, p := range pools {
		groups, sizes, total := map[string][]*entry{}, map[string]int{}, 0
		for _, e := range slices.SortedStableFunc(slices.Values(l.entries), func(a, b *entry) int { return a.Ended.Compare(b.Ended) }) {
			if group := e.group(); e.pool == p && e.IsOver() {
				groups[group], sizes[group], total = append(groups[group], e), sizes[group]+e.size, total+e.size
			}
		}
		for total > p.room() {
			largest := slices.MaxFunc(slices.Collect(maps.Keys(sizes)), func(a, b string) int { return cmp.Or(sizes[a]-sizes[b], cmp.Compare(a, b)) })
			oldest := groups[largest][0]
			groups[largest], sizes[largest], total = groups[largest][1:], sizes[largest]-oldest.size, total-oldest.size
			dropped[oldest] = true
			l.noteDropped(oldest)
		}
	}
	l.entries = slices.DeleteFunc(l.entries, func(e *entry) bool { return dropped[e] })
}

// addPods reports whether that changed the entry.
func (e *entry) addPods(pods []string) (changed bool) {
	size := 0
	for _, pod := range e.Pods {
		size += len(pod)
	}
	kept := slices.Clip(e.Pods)
	for _, pod := range pods {
		switch {
		case slices.Contains(kept, pod):
		case size+len(pod) > maxPodBytes:
			changed, e.PodsLeftOut = changed || !e.PodsLeftOut, true
		default:
			changed, kept, size = true, append(kept, pod), size+len(pod)
		}
	}
	e.Pods = kept
	return changed
}

func firstItems[T any](list []T) []T { return list[:min(len(list), maxItems)] }
