package diagnose

import (
	"cmp"
	"slices"
	"sync"

	"github.com/nodesleuth/nodesleuth/agent/diagnose/internal/apiserver"
	"github.com/nodesleuth/nodesleuth/agent/diagnose/internal/attach"
	"github.com/nodesleuth/nodesleuth/agent/diagnose/internal/auth"
	"github.com/nodesleuth/nodesleuth/agent/diagnose/internal/capacity"
	"github.com/nodesleuth/nodesleuth/agent/diagnose/internal/container"
	"github.com/nodesleuth/nodesleuth/agent/diagnose/internal/controller"
	"github.com/nodesleuth/nodesleuth/agent/diagnose/internal/health"
	"github.com/nodesleuth/nodesleuth/agent/diagnose/internal/kubelet"
	"github.com/nodesleuth/nodesleuth/agent/diagnose/internal/lifecycle"
	"github.com/nodesleuth/nodesleuth/agent/diagnose/internal/mount"
	"github.com/nodesleuth/nodesleuth/agent/diagnose/internal/network"
	"github.com/nodesleuth/nodesleuth/agent/diagnose/internal/rbd"
	"github.com/nodesleuth/nodesleuth/agent/diagnose/internal/resources"
	"github.com/nodesleuth/nodesleuth/agent/diagnose/internal/rule"
	"github.com/nodesleuth/nodesleuth/agent/diagnose/internal/runtime"
	"github.com/nodesleuth/nodesleuth/agent/diagnose/internal/unmount"
	"github.com/nodesleuth/nodesleuth/probes/facts"
)

// The subjects are in order from root causes to symptoms, and so are the reasons in each.
func init() {
	rule.Register(slices.Concat(
		apiserver.Reasons,
		auth.Reasons,
		resources.Reasons,
		runtime.Reasons,
		kubelet.Reasons,
		rbd.Reasons,
		health.Reasons,
		capacity.Reasons,
		attach.Reasons,
		mount.Reasons,
		network.Reasons,
		lifecycle.Reasons,
		container.Reasons,
		unmount.Reasons,
		mount.Fallbacks,
		lifecycle.Fallbacks,
		controller.Reasons,
	))
}

// CompareReasons orders root causes first, and last the reasons that the catalogue lacks.
func CompareReasons(a, b rule.Reason) int { return cmp.Compare(uint(rule.Rank(a)), uint(rule.Rank(b))) }

// Conditions returns the condition types that some reason can raise.
func Conditions() (conditions []rule.Condition) {
	for i := range rule.Catalogue() {
		conditions = append(conditions, rule.Catalogue()[i].Condition)
	}
	return rule.WithoutRepeats(conditions)
}

// Patterns returns those of every reason, for the readers of live logs.
func Patterns() facts.ErrorPatterns {
	return patternsOf(func(entry rule.Entry) []facts.ErrorPattern { return entry.Patterns })
}

// SavedPatterns adds those that are only for saved logs.
var SavedPatterns = sync.OnceValue(func() facts.ErrorPatterns {
	return patternsOf(func(entry rule.Entry) []facts.ErrorPattern {
		if entry.Saved.Patterns == nil {
			return entry.Patterns
		}
		return slices.Concat(entry.Patterns, entry.Saved.Patterns())
	})
})

func patternsOf(each func(rule.Entry) []facts.ErrorPattern) (patterns facts.ErrorPatterns) {
	for _, entry := range rule.Catalogue() {
		for _, pattern := range each(entry) {
			pattern.Name = string(entry.Reason)
			patterns = append(patterns, pattern)
		}
	}
	return patterns
}
