package rule

import (
	"slices"

	"github.com/nodesleuth/nodesleuth/probes/facts"
)

// StuckCalls returns the runtime's calls whose process has not woken between two searches.
func (v *View) StuckCalls() []facts.RuntimeCall {
	return slices.DeleteFunc(slices.Clone(v.Blocked.Calls), func(call facts.RuntimeCall) bool { return !call.Still || v.PodByDirUID[call.PodDirUID] == nil })
}

// FewPods reports whether the calls are those of one or two pods. More than that is a fault of the whole node.
func FewPods(calls []facts.RuntimeCall) bool {
	var pods []string
	for _, call := range calls {
		pods = append(pods, call.PodDirUID)
	}
	count := len(SortedSet(pods))
	return count == 1 || count == 2
}
