package diagnose

import (
	"cmp"
	"net/netip"
	"slices"
	"time"

	"github.com/nodesleuth/nodesleuth/agent/diagnose/internal/rule"
	"github.com/nodesleuth/nodesleuth/agent/diagnose/internal/saved"
	"github.com/nodesleuth/nodesleuth/probes/facts"
)

// Diagnosis is the verdict on one snapshot.
type Diagnosis struct {
	// Findings are in the catalogue's order, and the oldest first within a reason.
	Findings []rule.Finding
	// Positions has the pods that are starting or stopping, by UID.
	Positions map[string]rule.Position
	// Unjudged lists the reasons whose rules could not run. Nothing is known of them.
	Unjudged []Unjudged
	// Off lists the reasons that are switched off, or whose probes are.
	Off []rule.Reason
	// PassedOver counts the error lines of a saved log that were routine, or too brief to have done harm.
	PassedOver int
	// Unexplained has the errors of a saved log that no reason knows.
	Unexplained []saved.Unexplained
	// KubeletStopped says that no kubelet was found running.
	KubeletStopped bool
	// CephAddress is the address by which Ceph knows this node. It is zero unless all the claims' images show the same one.
	CephAddress netip.Addr

	rules Rulebook
}

// Unjudged is a reason whose rule could not run, because a probe that it needs does not work.
type Unjudged struct {
	Reason rule.Reason
	// Failure says what is wrong. It is empty while the probe may yet answer.
	Failure string
}

// minAge is the age from which a command shows a finding. Two samples of a busy disk that are closer together can look like a hang.
const minAge = 2 * time.Second

// Diagnose runs the catalogue as it is, with no config file.
func Diagnose(snapshot *facts.Snapshot, now time.Time) Diagnosis {
	return Rulebook{}.Diagnose(snapshot, now)
}

// Diagnose runs each reason that has its facts, root causes first. For a snapshot of a saved log, now is not used.
func (b Rulebook) Diagnose(snapshot *facts.Snapshot, now time.Time) Diagnosis {
	d := Diagnosis{rules: b, KubeletStopped: snapshot.Runtime.KubeletStopped, CephAddress: cephAddress(snapshot.RBD)}
	v, versions := rule.NewView(snapshot, now), rule.Exactly(snapshot.Node.ServerMinor)
	var logged map[rule.Reason][]rule.Finding
	if log := snapshot.Saved; log != nil {
		verdict := saved.Judge(*log)
		logged, d.PassedOver, d.Unexplained = verdict.Findings, verdict.PassedOver, verdict.Unexplained
		versions = rule.Versions{First: log.LeastMinor}
	}
	for i := range b.all() {
		entry := &b.all()[i]
		findings := logged[entry.Reason]
		if snapshot.Saved == nil {
			findings = d.runRule(entry, v)
		}
		if snapshot.Cluster != nil && entry.ClusterRule != nil {
			findings = append(findings, entry.ClusterRule(v.For(entry, d.Findings))...)
		}
		for i := range findings {
			findings[i].Complete(entry, versions)
		}
		slices.SortFunc(findings, func(a, b rule.Finding) int {
			return cmp.Or(a.Since.Compare(b.Since), cmp.Compare(a.Subject, b.Subject))
		})
		d.Findings = append(d.Findings, findings...)
	}
	// Reasons that are switched off are dropped only now, so that they still hide their symptoms.
	d.Findings = slices.DeleteFunc(d.Findings, func(f rule.Finding) bool { return f.Entry().Off })
	d.Positions = v.Positions()
	d.redact()
	return d
}

// runRule runs one reason's rule. If the rule is switched off or lacks its facts, runRule records that in d.
func (d *Diagnosis) runRule(entry *rule.Entry, v *rule.View) []rule.Finding {
	ready, failure := entry.Ready(v.Snapshot, v.Now)
	if entry.SwitchedOff(v.Snapshot) != "" {
		d.Off = append(d.Off, entry.Reason)
	} else if !ready {
		d.Unjudged = append(d.Unjudged, Unjudged{Reason: entry.Reason, Failure: failure})
	}
	if !ready {
		return nil
	}
	v = v.For(entry, d.Findings)
	findings := entry.Rule(v)
	for i := range findings {
		f := &findings[i]
		for j, pod := range f.Pods {
			f.Pods[j].Stage = cmp.Or(pod.Stage, v.BlamedStage(pod.UID))
		}
		v.QuoteRuntime(f)
		f.ReportedBy(v.Node.Name)
		if entry.EventAfter > 0 && !f.IsDue(entry.EventAfter, v.Now) {
			f.Tentative, f.Young = true, !f.Tentative && v.Now.Sub(f.Since) >= minAge
		}
	}
	return findings
}

// Enabled returns the reasons that are not switched off, whether or not their probes work.
func (d Diagnosis) Enabled() []*rule.Entry {
	all := d.rules.all()
	enabled := make([]*rule.Entry, 0, len(all))
	for i := range all {
		if !slices.Contains(d.Off, all[i].Reason) {
			enabled = append(enabled, &all[i])
		}
	}
	return enabled
}

// Evident returns the findings to show a person who asks.
func (d Diagnosis) Evident() []rule.Finding {
	return slices.DeleteFunc(slices.Clone(d.Findings), func(f rule.Finding) bool { return !f.IsEvident() })
}
