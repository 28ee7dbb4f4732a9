// Package diagnose says why pods on a node are in trouble.
//
// Its rules are pure functions of a snapshot and a time. A new reason takes an
// entry in catalogue.go, a rule and a test.
package diagnose

import (
	"cmp"
	"net/netip"
	"slices"
	"time"

	"github.com/nodesleuth/nodesleuth/probes/facts"
)

// Diagnosis is the verdict on one snapshot.
type Diagnosis struct {
	// Findings are in the Catalogue's order, and the oldest first within a reason.
	Findings []Finding
	// Unjudged lists the reasons whose rules could not run. Nothing is known of them.
	Unjudged []Unjudged
	// Off lists the reasons that are switched off, or whose probes are.
	Off []Reason
	// KubeletStopped says that no kubelet was found running.
	KubeletStopped bool
	// CephAddress is the one by which Ceph knows this node. It is zero unless the claims' images show exactly one.
	CephAddress netip.Addr

	rules Rulebook
}

// Sought returns the reasons that were looked for, or would have been had their probes worked.
func (d Diagnosis) Sought() []Entry {
	return slices.DeleteFunc(slices.Clone(d.rules.all()), func(entry Entry) bool { return slices.Contains(d.Off, entry.Reason) })
}

// Unjudged is a reason that lacks a probe.
type Unjudged struct {
	Reason Reason
	// Failure says what is wrong. It is empty while the probe may yet answer.
	Failure string
}

// blink is too short to be evidence: two samples of a busy disk that are this close can look like a hang.
const blink = 2 * time.Second

// Diagnose runs every rule of the catalogue that has its probes.
func Diagnose(snapshot *facts.Snapshot, now time.Time) Diagnosis {
	return Rulebook{}.Diagnose(snapshot, now)
}

// Diagnose runs every rule that has its probes.
func (b Rulebook) Diagnose(snapshot *facts.Snapshot, now time.Time) Diagnosis {
	diagnosis := Diagnosis{rules: b, KubeletStopped: snapshot.Runtime.KubeletStopped, CephAddress: cephAddress(snapshot.RBD)}
	shared := newView(snapshot, now)
	for i := range b.all() {
		entry := &b.all()[i]
		ready, failure := check(entry.needsIn(snapshot), snapshot, now)
		if entry.SwitchedOff(snapshot) != "" {
			diagnosis.Off = append(diagnosis.Off, entry.Reason)
		} else if !ready {
			diagnosis.Unjudged = append(diagnosis.Unjudged, Unjudged{Reason: entry.Reason, Failure: failure})
		}
		if !ready {
			continue
		}
		findings := entry.rule(shared.without(diagnosis.Findings, entry.HiddenBy))
		for i := range findings {
			f := &findings[i]
			f.Reason, f.entry = entry.Reason, entry.forVersion(snapshot.Node.ServerMinor)
			f.Owner = cmp.Or(f.Owner, entry.Owner)
			if age := now.Sub(f.Since); entry.EventAfter > 0 && age < entry.EventAfter {
				f.Tentative, f.Young = true, !f.Tentative && age >= blink
			}
		}
		slices.SortFunc(findings, func(a, b Finding) int {
			return cmp.Or(a.Since.Compare(b.Since), cmp.Compare(a.Subject, b.Subject))
		})
		diagnosis.Findings = append(diagnosis.Findings, findings...)
	}
	// Until here they have hidden their symptoms.
	diagnosis.Findings = slices.DeleteFunc(diagnosis.Findings, func(f Finding) bool { return f.entry.Off })
	diagnosis.redact()
	return diagnosis
}

// Evident returns the findings to show a person who asks: they wait for no delay, but their evidence is not thin.
func (d Diagnosis) Evident() []Finding {
	return slices.DeleteFunc(slices.Clone(d.Findings), func(f Finding) bool { return f.Tentative && !f.Young })
}

// A need gives the health of a probe that a rule depends on.
type need func(*facts.Snapshot) facts.Health

func needPods(s *facts.Snapshot) facts.Health    { return s.Pods.Health }
func needLog(s *facts.Snapshot) facts.Health     { return s.Log.Health }
func needMounts(s *facts.Snapshot) facts.Health  { return s.Mounts.Health }
func needRBD(s *facts.Snapshot) facts.Health     { return s.RBD.Health }
func needAPIPath(s *facts.Snapshot) facts.Health { return s.APIPath.Health }
func needStorage(s *facts.Snapshot) facts.Health { return s.Storage.Health }

// logNeeds are those of a rule that joins the kubelet's errors to the pods that wait.
var logNeeds = []need{needLog, needPods, needMounts}

func needTracerOrLog(s *facts.Snapshot) facts.Health {
	tracer, log := s.APIPath.Tracer, s.Log.Health
	switch {
	case tracer.Working, log.Off:
		return tracer
	case tracer.Failure != "" && log.Failure != "":
		log.Failure += "; and " + tracer.Failure
	}
	return log
}

// failureGrace lets a probe restart without its conditions going Unknown.
const failureGrace = 15 * time.Second

func check(needs []need, snapshot *facts.Snapshot, now time.Time) (ready bool, failure string) {
	ready = true
	for _, need := range needs {
		health := need(snapshot)
		if health.Failure != "" && now.Sub(health.FailingSince) >= failureGrace {
			return false, health.Failure
		}
		ready = ready && health.Working
	}
	return ready, ""
}

// SwitchedOff says why the reason is not looked for, if that is by choice.
func (e Entry) SwitchedOff(snapshot *facts.Snapshot) (because string) {
	if e.Off {
		return "the config file switches it off"
	}
	for _, need := range e.needs {
		if health := need(snapshot); health.Off {
			return health.Failure
		}
	}
	return ""
}

// Lacks says why the reason cannot be judged on the snapshot, with no grace for a probe that has just failed. It is empty if it can.
func (e Entry) Lacks(snapshot *facts.Snapshot) (because string) {
	for _, need := range e.needsIn(snapshot) {
		switch health := need(snapshot); {
		case health.Failure != "":
			return health.Failure
		case !health.Working:
			because = "a probe has not answered yet"
		}
	}
	return because
}
