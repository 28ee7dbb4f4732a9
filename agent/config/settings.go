package config

import (
	"cmp"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/nodesleuth/nodesleuth/agent/diagnose"
	"github.com/nodesleuth/nodesleuth/probes/facts"
	"github.com/nodesleuth/nodesleuth/probes/quote"
)

const (
	// maxLogRules bounds the work for each line, and the number of label values in the metrics.
	maxLogRules = 32
	maxSentence = 300

	defaultClearAfter = 5 * time.Minute
	minClearAfter     = 10 * time.Second
	// maxClearAfter is how much of the log a new agent reads. It could not end a finding whose last line is older.
	maxClearAfter = 10 * time.Minute
)

var (
	reasonShape = regexp.MustCompile(`^[A-Z][A-Za-z0-9]{0,62}$`)
	// The agent's own Events and conditions have these reasons.
	reservedReasons = []diagnose.Reason{"Resolved", "NoProblem", "ProbeFailed"}
	// A rule names no pod, so no workload can own it.
	ruleOwners = []diagnose.Owner{diagnose.OwnerNode, diagnose.OwnerNetwork, diagnose.OwnerControlPlane, diagnose.OwnerStorage}
)

func (c *checker) config(f file) Config {
	config := Config{Tuning: diagnose.Tuning{EventsOnly: f.EventsOnly, LogRules: c.logRules(f.LogRules)}}
	for _, probe := range f.Probes.Disable {
		config.Disabled = append(config.Disabled, oneOf(c, probe, "probe", facts.OptionalProbes))
	}
	if len(f.Reasons) > 0 {
		config.Tuning.Reasons = map[diagnose.Reason]diagnose.Override{}
	}
	for name, settings := range f.Reasons {
		entry, known := lookupInAnyCase(name.value)
		switch {
		case !known:
			c.fail(name.line, "there is no reason %q; nodesleuth reasons lists them", name.value)
		case string(entry.Reason) != name.value:
			c.fail(name.line, "there is no reason %q; did you mean %s?", name.value, entry.Reason)
		default:
			config.Tuning.Reasons[entry.Reason] = c.override(settings, entry)
		}
	}
	return config
}

func lookupInAnyCase(name string) (diagnose.Entry, bool) {
	for _, entry := range diagnose.Catalogue() {
		if strings.EqualFold(string(entry.Reason), name) {
			return entry, true
		}
	}
	return diagnose.Entry{}, false
}

func (c *checker) override(o override, entry diagnose.Entry) diagnose.Override {
	if o.EventAfter.line > 0 {
		entry.EventAfter = time.Duration(o.EventAfter.value)
	}
	if at := cmp.Or(o.ConditionAfter.line, o.AfterBoot.line); at > 0 && entry.Condition == "" {
		c.fail(at, "%s gives only Events, so it has no condition to delay; use eventAfter", entry.Reason)
	} else if o.ConditionAfter.line > 0 && time.Duration(o.ConditionAfter.value) < entry.EventAfter {
		c.fail(o.ConditionAfter.line, "the condition cannot come before the Event, which comes after %s; lower eventAfter too", entry.EventAfter)
	}
	return diagnose.Override{
		Off: o.Enabled != nil && !*o.Enabled, EventsOnly: o.EventsOnly,
		EventAfter: ifSet(o.EventAfter), ConditionAfter: ifSet(o.ConditionAfter), AfterBoot: ifSet(o.AfterBoot),
	}
}

func ifSet(d located[duration]) *time.Duration {
	if d.line == 0 {
		return nil
	}
	return new(time.Duration(d.value))
}

func (c *checker) logRules(items []located[logRule]) (rules []diagnose.LogRule) {
	for i, item := range items {
		switch reason := diagnose.Reason(item.value.Reason.value); {
		case i == maxLogRules:
			c.fail(item.line, "there can be at most %d log rules", maxLogRules)
		case item.value.Reason.line == 0 || item.value.Pattern.line == 0:
			c.fail(item.line, "a log rule needs a reason and a pattern")
		case slices.ContainsFunc(rules, func(earlier diagnose.LogRule) bool { return earlier.Reason == reason }):
			c.fail(item.line, "an earlier rule has the reason %s; join their patterns with |", reason)
		default:
			rules = append(rules, c.logRule(item.value))
		}
	}
	return rules
}

func (c *checker) logRule(r logRule) diagnose.LogRule {
	rule := diagnose.LogRule{
		Reason: c.newReason(r.Reason), Pattern: c.pattern(r.Pattern), Message: c.sentence(r.Message), Next: c.sentence(r.Next),
		Owner: diagnose.OwnerNode, Count: max(1, int(r.Count)), ClearAfter: defaultClearAfter,
	}
	if r.Owner.line > 0 {
		rule.Owner = oneOf(c, r.Owner, "owner", ruleOwners)
	}
	if r.ClearAfter.line > 0 {
		rule.ClearAfter = time.Duration(r.ClearAfter.value)
	}
	if rule.ClearAfter < minClearAfter || rule.ClearAfter > maxClearAfter {
		c.fail(r.ClearAfter.line, "clearAfter must be from 10s to 10m")
	}
	return rule
}

func (c *checker) newReason(name located[string]) diagnose.Reason {
	reason := diagnose.Reason(name.value)
	if slices.Contains(reservedReasons, reason) {
		c.fail(name.line, "%s is one of nodesleuth's own reasons; choose another name", reason)
	} else if !reasonShape.MatchString(name.value) {
		c.fail(name.line, "%q cannot be a reason: give one word of up to 63 letters and digits, such as ImageGCFailing", reason)
	}
	return reason
}

func (c *checker) pattern(text located[string]) *regexp.Regexp {
	// No message has a backspace or a final newline. YAML reads \b in double quotes as a backspace, and ends a block with a newline.
	pattern, err := regexp.Compile(strings.ReplaceAll(strings.TrimRight(text.value, "\n"), "\b", `\b`))
	if err != nil {
		c.fail(text.line, "the pattern is not in RE2 syntax: %s", strings.TrimPrefix(err.Error(), "error parsing regexp: "))
	} else if pattern.MatchString("") {
		c.fail(text.line, "the pattern matches empty text, and so could match any line")
	}
	return pattern
}

// sentence returns the text on one line, with a full stop.
func (c *checker) sentence(given located[string]) string {
	text := strings.Join(strings.Fields(quote.Escape(given.value)), " ")
	switch {
	case utf8.RuneCountInString(text) > maxSentence:
		c.fail(given.line, "the text is over %d characters", maxSentence)
	case text != "" && !strings.ContainsAny(text[len(text)-1:], ".!?"):
		return text + "."
	}
	return text
}

func oneOf[T ~string](c *checker, name located[T], kind string, choices []T) T {
	if !slices.Contains(choices, name.value) {
		c.fail(name.line, "there is no %s %q; %s", kind, name.value, suggest(string(name.value), choices))
	}
	return name.value
}

// suggest names the choice that differs from wrong only in case or separators, or else lists them all.
func suggest[T ~string](wrong string, choices []T) string {
	bare := strings.NewReplacer("_", "", "-", "", " ", "").Replace
	names := make([]string, len(choices))
	for i, choice := range choices {
		if names[i] = string(choice); strings.EqualFold(bare(wrong), bare(names[i])) {
			return fmt.Sprintf("did you mean %s?", choice)
		}
	}
	return "use one of: " + strings.Join(names, ", ")
}
