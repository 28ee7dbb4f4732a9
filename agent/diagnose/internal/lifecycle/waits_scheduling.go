package lifecycle

import (
	"fmt"
	"regexp"
	"strings"

	"github.com/nodesleuth/nodesleuth/agent/diagnose/internal/rule"
	"github.com/nodesleuth/nodesleuth/probes/facts"
)

// exclusions finds the scheduler's list of what rules the nodes out, which it follows with a sentence on preemption.
var exclusions = regexp.MustCompile(`^0/(\d+) nodes are available: (.+?)\.?(?:\. .*)?$`)

func schedulingWait(pod *facts.Pod) wait {
	switch scheduling := pod.Scheduling; {
	case len(scheduling.Gates) > 0:
		return wait{
			plain: true, patience: rule.RaceSpan, what: fmt.Sprintf("it has the scheduling %s %s.", rule.Plural(len(scheduling.Gates), "gate", "gates"), rule.List(scheduling.Gates)),
			next: "find the controller that should remove that, and read its log.",
		}
	case scheduling.Refusal != "":
		what := "no node can take it (" + strings.TrimSuffix(scheduling.Refusal, ".") + ")."
		if m := exclusions.FindStringSubmatch(scheduling.Refusal); m != nil {
			what = fmt.Sprintf("no node can take it (of %s: %s).", m[1], m[2])
		}
		return wait{plain: true, what: what, evidence: scheduling.Refusal, next: "add a node that fits, or change the pod's requests, selectors or tolerations."}
	default:
		return wait{plain: true, patience: ordinaryWait, what: "no scheduler has looked at it.", next: "check that the scheduler which the pod's schedulerName names is running."}
	}
}
