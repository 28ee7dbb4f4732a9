package diagnose

import (
	"github.com/nodesleuth/nodesleuth/agent/diagnose/internal/rule"
	"github.com/nodesleuth/nodesleuth/probes/quote"
)

// redact makes every sentence fit for a condition or an Event. The probes have cleaned the errors
// that they quote, but not the names beside them, nor their own failures.
func (d *Diagnosis) redact() {
	for i := range d.Findings {
		f := &d.Findings[i]
		f.Summary, f.Evidence, f.Next = quote.Redact(f.Summary), quote.Redact(f.Evidence), quote.Escape(f.Next)
		f.Then, f.Command, f.Brief = quote.Escape(f.Then), quote.Escape(f.Command), redactBrief(f.Brief)
		for j := range f.Pods {
			pod := &f.Pods[j]
			pod.Summary, pod.Evidence, pod.Next = quote.Redact(pod.Summary), quote.Redact(pod.Evidence), quote.Escape(pod.Next)
			pod.Then, pod.Brief = quote.Escape(pod.Then), redactBrief(pod.Brief)
		}
	}
	for i := range d.Unjudged {
		d.Unjudged[i].Failure = quote.Redact(d.Unjudged[i].Failure)
	}
}

func redactBrief(b rule.Brief) rule.Brief {
	b.Cause, b.Verdict = quote.Redact(b.Cause), quote.Redact(b.Verdict)
	return b
}
