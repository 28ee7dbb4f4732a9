package diagnose

import (
	"slices"
	"time"

	"github.com/nodesleuth/nodesleuth/agent/diagnose/internal/custom"
	"github.com/nodesleuth/nodesleuth/agent/diagnose/internal/rule"
)

// A Rulebook is the catalogue as one agent applies it. The zero value changes nothing.
type Rulebook struct{ tuned []rule.Entry }

// Tuning is how a Rulebook differs from the catalogue.
type Tuning struct {
	// EventsOnly takes every reason's condition away.
	EventsOnly bool
	Reasons    map[rule.Reason]Override
	LogRules   []custom.LogRule
}

// Override changes one reason. A nil delay stays as it is.
type Override struct {
	// Off silences the reason. It still hides its symptoms, so that no other alarm takes its place.
	Off        bool
	EventsOnly bool
	// If ConditionAfter or AfterBoot is set, it applies to Final findings too.
	EventAfter, ConditionAfter, AfterBoot *time.Duration
}

// NewRulebook ignores an Override of a reason that the catalogue lacks.
func NewRulebook(tuning Tuning) Rulebook {
	entries := slices.Clone(rule.Catalogue())
	for i := range entries {
		entry, override := &entries[i], tuning.Reasons[entries[i].Reason]
		entry.Off = override.Off
		if tuning.EventsOnly || override.EventsOnly {
			entry.Condition = ""
		}
		if override.EventAfter != nil {
			entry.EventAfter = *override.EventAfter
			entry.ConditionAfter = max(entry.ConditionAfter, entry.EventAfter) // It never comes before the Event.
		}
		if override.ConditionAfter != nil {
			entry.ConditionAfter, entry.FinalAfter = *override.ConditionAfter, *override.ConditionAfter
		}
		if override.AfterBoot != nil {
			entry.AfterBoot, entry.FinalAfterBoot = *override.AfterBoot, *override.AfterBoot
		}
	}
	for _, own := range tuning.LogRules {
		entries = append(entries, own.Entry())
	}
	return Rulebook{entries}
}

func (b Rulebook) all() []rule.Entry {
	if b.tuned == nil {
		return rule.Catalogue()
	}
	return b.tuned
}

// Entries returns every reason, root causes before their symptoms.
func (b Rulebook) Entries() []rule.Entry { return slices.Clone(b.all()) }
