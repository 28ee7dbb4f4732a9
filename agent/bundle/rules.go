package bundle

import (
	"time"

	"github.com/nodesleuth/nodesleuth/agent/diagnose"
)

// rules is how the config file changes the catalogue. It lacks the patterns of the log rules, as the facts have their matches.
type rules struct {
	EventsOnly bool                         `json:"eventsOnly,omitempty"`
	Reasons    map[diagnose.Reason]override `json:"reasons,omitempty"`
	LogRules   []logRule                    `json:"logRules,omitempty"`
}

// override and logRule have their times in nanoseconds.
type override struct {
	Off            bool           `json:"off,omitempty"`
	EventsOnly     bool           `json:"eventsOnly,omitempty"`
	EventAfter     *time.Duration `json:"eventAfter,omitempty"`
	ConditionAfter *time.Duration `json:"conditionAfter,omitempty"`
	AfterBoot      *time.Duration `json:"afterBoot,omitempty"`
}

type logRule struct {
	Reason     diagnose.Reason `json:"reason"`
	Owner      diagnose.Owner  `json:"owner"`
	Count      int             `json:"count"`
	ClearAfter time.Duration   `json:"clearAfter"`
	Message    string          `json:"message,omitempty"`
	// Next has the name of a step's text, which is never redacted.
	Next string `json:"text,omitempty"`
}

func rulesOf(tuning diagnose.Tuning) rules {
	r := rules{EventsOnly: tuning.EventsOnly, Reasons: map[diagnose.Reason]override{}}
	for reason, o := range tuning.Reasons {
		r.Reasons[reason] = override(o)
	}
	for _, own := range tuning.LogRules {
		r.LogRules = append(r.LogRules, logRule{own.Reason, own.Owner, own.Count, own.ClearAfter, own.Message, own.Next})
	}
	return r
}

func (r rules) rulebook() diagnose.Rulebook {
	tuning := diagnose.Tuning{EventsOnly: r.EventsOnly, Reasons: map[diagnose.Reason]diagnose.Override{}}
	for reason, o := range r.Reasons {
		tuning.Reasons[reason] = diagnose.Override(o)
	}
	for _, own := range r.LogRules {
		tuning.LogRules = append(tuning.LogRules, diagnose.LogRule{
			Reason: own.Reason, Owner: own.Owner, Count: own.Count, ClearAfter: own.ClearAfter, Message: own.Message, Next: own.Next,
		})
	}
	return diagnose.NewRulebook(tuning)
}
