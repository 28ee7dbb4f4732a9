// Package custom makes reasons of the config file's log rules.
package custom

import (
	"cmp"
	"fmt"
	"regexp"
	"time"

	"github.com/nodesleuth/nodesleuth/agent/diagnose/internal/rule"
)

// A LogRule is a user's own reason. It rests on log lines alone, which a pod's
// text can get into, so it gives Events on the Node and never a condition.
type LogRule struct {
	Reason  rule.Reason
	Owner   rule.Owner
	Pattern *regexp.Regexp
	// A finding takes Count matches with no gap longer than ClearAfter, and ends at the first such gap.
	Count      int
	ClearAfter time.Duration
	// Message and Next are sentences. Either may be empty.
	Message, Next string
}

// Entry makes a reason of the rule.
func (r LogRule) Entry() rule.Entry {
	summary := cmp.Or(r.Message, "the kubelet has logged what the rule "+string(r.Reason)+" looks for.")
	next := cmp.Or(r.Next, "read the kubelet's log from that time on.")
	// A later release may have given the name to a reason of its own. Both then report, and the subject tells them apart.
	var subject string
	if _, builtIn := rule.Lookup(r.Reason); builtIn {
		subject = "log rule"
	}
	return rule.Entry{
		Reason:    r.Reason,
		Owner:     r.Owner,
		Meaning:   fmt.Sprintf("A rule of the config file: the kubelet's log matches `%s` %s.", r.Pattern, rule.Plural(r.Count, "once", fmt.Sprint(r.Count, " times"))),
		ClearedBy: "No line has matched for " + rule.NameDuration(r.ClearAfter) + ".",
		Steps:     []rule.Step{{ID: rule.NextStep, Text: next}},
		Needs:     []rule.Need{rule.NeedLog},
		Rule: func(v *rule.View) []rule.Finding {
			run := v.Matches[string(r.Reason)]
			if run.Count == 0 || v.Now.Sub(run.Last) > r.ClearAfter {
				return nil
			}
			return []rule.Finding{{Subject: subject, Since: run.First, Tentative: run.Count < r.Count, Summary: summary, Brief: rule.Brief{QuoteError: true}, Evidence: run.Text, Next: next}}
		},
	}
}
