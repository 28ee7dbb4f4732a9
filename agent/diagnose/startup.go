package diagnose

import "slices"

// Newcomer is how long a new agent may need to tell churn from one loss of every sandbox.
const Newcomer = statusLag + 2*stampError

// stopTheAgent are the reasons that can end an agent before its probes have warmed up. No other reason explains them.
var stopTheAgent = []Reason{CgroupDriverMismatch, PodSandboxChurn}

// Urgent returns the part of the diagnosis that must be reported while probes still warm up.
func (d Diagnosis) Urgent() Diagnosis {
	d.Findings = slices.DeleteFunc(slices.Clone(d.Findings), func(f Finding) bool {
		return !slices.Contains(stopTheAgent, f.Reason) || !f.Final || f.Tentative
	})
	d.Unjudged = nil
	for _, entry := range d.Sought() {
		if !slices.ContainsFunc(d.Findings, func(f Finding) bool { return f.Reason == entry.Reason }) {
			d.Unjudged = append(d.Unjudged, Unjudged{Reason: entry.Reason})
		}
	}
	return d
}

// SuspectsChurn reports whether there are signs of churn, but too few to announce.
func (d Diagnosis) SuspectsChurn() bool {
	return slices.ContainsFunc(d.Findings, func(f Finding) bool { return f.Reason == PodSandboxChurn && f.Tentative })
}

// WithChurnUnjudged returns a diagnosis that leaves the condition of churn as it is.
func (d Diagnosis) WithChurnUnjudged() Diagnosis {
	d.Unjudged = append(slices.Clone(d.Unjudged), Unjudged{Reason: PodSandboxChurn})
	return d
}
