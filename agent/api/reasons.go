package api

import "github.com/nodesleuth/nodesleuth/agent/diagnose"

// Reasons is the answer of nodesleuth reasons.
type Reasons struct {
	Reasons []Reason `json:"reasons"`
}

// Reason is one entry of the catalogue.
type Reason struct {
	Reason                diagnose.Reason    `json:"reason"`
	Condition             diagnose.Condition `json:"condition"`
	Off                   bool               `json:"off,omitempty"`
	Owner                 diagnose.Owner     `json:"owner"`
	EventAfterSeconds     float64            `json:"eventAfterSeconds"`
	ConditionAfterSeconds float64            `json:"conditionAfterSeconds"`
	AfterBootSeconds      float64            `json:"afterBootSeconds"`
	HiddenBy              []diagnose.Reason  `json:"hiddenBy"`
	Meaning               string             `json:"meaning"`
	ClearedBy             string             `json:"clearedBy"`
	SafeSteps             []string           `json:"safeSteps"`
	RiskySteps            []string           `json:"riskySteps"`
	Steps                 []Step             `json:"steps"`
	Stages                []diagnose.Stage   `json:"stages"`
}

// NewReasons keeps the order of the entries.
func NewReasons(entries []diagnose.Entry) (page Reasons) {
	for _, e := range entries {
		safe, risky := diagnose.Texts(e.Steps)
		page.Reasons = append(page.Reasons, Reason{
			Reason: e.Reason, Condition: e.Condition, Off: e.Off, Owner: e.Owner,
			EventAfterSeconds: e.EventAfter.Seconds(), ConditionAfterSeconds: e.ConditionAfter.Seconds(), AfterBootSeconds: e.AfterBoot.Seconds(),
			HiddenBy: append([]diagnose.Reason{}, e.HiddenBy...),
			Meaning:  e.Meaning, ClearedBy: e.ClearedBy, SafeSteps: safe, RiskySteps: risky, Steps: NewSteps(e.Steps), Stages: append([]diagnose.Stage{}, e.Stages...),
		})
	}
	return page
}
