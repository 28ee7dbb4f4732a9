package config

import (
	"fmt"
	"regexp"
	"slices"
	"strings"
	"time"
	"unicode/utf8"

	"go.yaml.in/yaml/v3"

	"github.com/nodesleuth/nodesleuth/agent/diagnose"
	"github.com/nodesleuth/nodesleuth/probes/quote"
)

const (
	// maxLogRules bounds the work for each line, and the metrics' labels.
	maxLogRules = 32
	maxSentence = 300

	defaultClearAfter = 5 * time.Minute
	minClearAfter     = 10 * time.Second
	// maxClearAfter is how far a new agent looks back. It could not end a finding whose last line is older.
	maxClearAfter = 10 * time.Minute
)

var (
	reasonShape = regexp.MustCompile(`^[A-Z][A-Za-z0-9]{0,62}$`)
	// The agent's own Events and conditions have these reasons.
	reservedReasons = []diagnose.Reason{"Resolved", "NoProblem", "ProbeFailed"}
	// A rule names no pod, so no workload can own it.
	ruleOwners = []diagnose.Owner{diagnose.OwnerNode, diagnose.OwnerNetwork, diagnose.OwnerControlPlane, diagnose.OwnerStorage}
)

func (r *reader) config(root *yaml.Node) (config Config) {
	r.fields(root, "the config", fields{
		"probes":     func(n *yaml.Node) { config.Disabled = r.disabledProbes(n) },
		"reasons":    func(n *yaml.Node) { config.Tuning.Reasons = r.overrides(n) },
		"eventsOnly": func(n *yaml.Node) { config.Tuning.EventsOnly = r.boolean(n) },
		"logRules":   func(n *yaml.Node) { config.Tuning.LogRules = r.logRules(n) },
	})
	return config
}

func (r *reader) disabledProbes(node *yaml.Node) (disabled []Probe) {
	r.fields(node, "probes", fields{"disable": func(list *yaml.Node) {
		for _, item := range r.items(list, "disable") {
			disabled = append(disabled, oneOf(r, item, "probe", probes))
		}
	}})
	return disabled
}

func (r *reader) overrides(node *yaml.Node) map[diagnose.Reason]diagnose.Override {
	overrides := map[diagnose.Reason]diagnose.Override{}
	for key, value := range r.pairs(node, "reasons") {
		entry, known := lookupInAnyCase(key.Value)
		switch {
		case !known:
			r.fail(key, "there is no reason %q; nodesleuth reasons lists them", key.Value)
		case string(entry.Reason) != key.Value:
			r.fail(key, "there is no reason %q; did you mean %s?", key.Value, entry.Reason)
		default:
			overrides[entry.Reason] = r.override(value, entry)
		}
	}
	return overrides
}

func lookupInAnyCase(name string) (diagnose.Entry, bool) {
	for _, entry := range diagnose.Catalogue() {
		if strings.EqualFold(string(entry.Reason), name) {
			return entry, true
		}
	}
	return diagnose.Entry{}, false
}

func (r *reader) override(node *yaml.Node, entry diagnose.Entry) (override diagnose.Override) {
	var conditionAfter *yaml.Node
	ofCondition := func(n *yaml.Node) *time.Duration {
		if entry.Condition == "" {
			r.fail(n, "%s gives only Events, so it has no condition to delay; use eventAfter", entry.Reason)
			return nil
		}
		return r.duration(n)
	}
	r.fields(node, string(entry.Reason), fields{
		"enabled":        func(n *yaml.Node) { override.Off = !r.boolean(n) },
		"eventsOnly":     func(n *yaml.Node) { override.EventsOnly = r.boolean(n) },
		"eventAfter":     func(n *yaml.Node) { override.EventAfter = r.duration(n) },
		"conditionAfter": func(n *yaml.Node) { conditionAfter, override.ConditionAfter = n, ofCondition(n) },
		"afterBoot":      func(n *yaml.Node) { override.AfterBoot = ofCondition(n) },
	})
	if override.EventAfter != nil {
		entry.EventAfter = *override.EventAfter
	}
	if override.ConditionAfter != nil && *override.ConditionAfter < entry.EventAfter {
		r.fail(conditionAfter, "the condition cannot come before the Event, which comes after %s; lower eventAfter too", entry.EventAfter)
	}
	return override
}

func (r *reader) logRules(node *yaml.Node) (rules []diagnose.LogRule) {
	for i, item := range r.items(node, "logRules") {
		if i == maxLogRules {
			r.fail(item, "there can be at most %d log rules", maxLogRules)
			break
		}
		rule := r.logRule(item)
		if rule.Reason != "" && slices.ContainsFunc(rules, func(earlier diagnose.LogRule) bool { return earlier.Reason == rule.Reason }) {
			r.fail(item, "an earlier rule has the reason %s; join their patterns with |", rule.Reason)
		}
		rules = append(rules, rule)
	}
	return rules
}

func (r *reader) logRule(node *yaml.Node) diagnose.LogRule {
	rule := diagnose.LogRule{Owner: diagnose.OwnerNode, Count: 1, ClearAfter: defaultClearAfter}
	faults := len(r.faults)
	r.fields(node, "a log rule", fields{
		"reason":  func(n *yaml.Node) { rule.Reason = r.ownReason(n) },
		"pattern": func(n *yaml.Node) { rule.Pattern = r.pattern(n) },
		"owner":   func(n *yaml.Node) { rule.Owner = oneOf(r, n, "owner", ruleOwners) },
		"count":   func(n *yaml.Node) { rule.Count = r.count(n) },
		"message": func(n *yaml.Node) { rule.Message = r.sentence(n) },
		"next":    func(n *yaml.Node) { rule.Next = r.sentence(n) },
		"clearAfter": func(n *yaml.Node) {
			if after := r.duration(n); after != nil && (*after < minClearAfter || *after > maxClearAfter) {
				r.fail(n, "clearAfter must be from 10s to 10m")
			} else if after != nil {
				rule.ClearAfter = *after
			}
		},
	})
	if len(r.faults) == faults && (rule.Reason == "" || rule.Pattern == nil) {
		r.fail(node, "a log rule needs a reason and a pattern")
	}
	return rule
}

func (r *reader) ownReason(node *yaml.Node) diagnose.Reason {
	name, ok := r.text(node)
	_, builtIn := lookupInAnyCase(name)
	switch {
	case !ok:
	case builtIn || slices.Contains(reservedReasons, diagnose.Reason(name)):
		r.fail(node, "%s is one of nodesleuth's own reasons; choose another name", name)
	case !reasonShape.MatchString(name):
		r.fail(node, "%q cannot be a reason: give one word of up to 63 letters and digits, such as ImageGCFailing", name)
	}
	return diagnose.Reason(name)
}

func (r *reader) pattern(node *yaml.Node) *regexp.Regexp {
	text, ok := r.text(node)
	if !ok {
		return nil
	}
	if node.Style&(yaml.LiteralStyle|yaml.FoldedStyle) != 0 {
		text = strings.TrimRight(text, "\n") // No message ends in a newline, and a block does.
	}
	// In double quotes, YAML takes a word's boundary for a backspace, which no line has.
	pattern, err := regexp.Compile(strings.ReplaceAll(text, "\b", `\b`))
	if err != nil {
		r.fail(node, "the pattern is not in RE2 syntax: %s", strings.TrimPrefix(err.Error(), "error parsing regexp: "))
	} else if pattern.MatchString("") {
		r.fail(node, "the pattern matches empty text, and so could match any line")
	}
	return pattern
}

// sentence gives text on one line, with a full stop.
func (r *reader) sentence(node *yaml.Node) string {
	text, _ := r.text(node)
	text = strings.Join(strings.Fields(quote.Escape(text)), " ")
	switch {
	case utf8.RuneCountInString(text) > maxSentence:
		r.fail(node, "the text is over %d characters", maxSentence)
	case text != "" && !strings.ContainsAny(text[len(text)-1:], ".!?"):
		return text + "."
	}
	return text
}

func oneOf[T ~string](r *reader, node *yaml.Node, kind string, choices []T) T {
	name, ok := r.text(node)
	if ok && !slices.Contains(choices, T(name)) {
		r.fail(node, "there is no %s %q; %s", kind, name, suggest(name, choices))
	}
	return T(name)
}

// suggest sees through a wrong case, and words joined by _ or -.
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
