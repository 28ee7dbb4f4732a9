package bundle

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"slices"

	"github.com/nodesleuth/nodesleuth/agent/api"
	"github.com/nodesleuth/nodesleuth/probes/quote"
)

// Replay runs this program's rules on the bundle's facts, as the node's config tuned them. Its errors are like those of Read.
func (b *Bundle) Replay() (api.Replay, error) {
	replay := api.Replay{Bundle: b.Manifest, Recorded: []api.Finding{}, Warnings: []string{}}
	if err := b.decode(findingsName, &replay.Check); err != nil {
		return replay, err
	}
	if _, ok := b.members[historyName]; ok {
		if err := b.decode(historyName, &replay.History); err != nil {
			return replay, err
		}
	}
	if _, ok := b.members[factsName]; !ok {
		replay.Warnings = append(replay.Warnings, "The bundle has no facts to replay, so its findings are shown as it records them.")
		return replay, nil
	}

	var s scene
	var r rules
	if err := errors.Join(b.decode(factsName, &s), b.decode(rulesName, &r)); err != nil {
		return replay, err
	}
	checked, err := safely(func() api.Check { return s.check(r.rulebook()) })
	if err != nil {
		return replay, err
	}
	if b.hasUnknownFacts() {
		checked.Blind, replay.Warnings = true, append(replay.Warnings, "The bundle has facts that this nodesleuth does not know. Use that of release "+b.Manifest.Release+", or a newer one.")
	}
	if recorded := replay.Findings; !slices.EqualFunc(recorded, checked.Findings, isSameFinding) {
		replay.Recorded = append(replay.Recorded, recorded...)
		checked.Blind, replay.Warnings = true, append(replay.Warnings, "These findings differ from those that release "+b.Manifest.Release+" recorded in the bundle.")
	}
	replay.Check = checked
	return replay, nil
}

// safely keeps facts that no probe would give, as in a bundle that someone has edited, from crashing the program.
func safely(check func() api.Check) (checked api.Check, err error) {
	defer func() {
		if cause := recover(); cause != nil {
			err = damaged(fmt.Errorf("the rules cannot read %s: %v", factsName, cause))
		}
	}()
	return check(), nil
}

func (b *Bundle) hasUnknownFacts() bool {
	decoder := json.NewDecoder(bytes.NewReader(b.members[factsName]))
	decoder.DisallowUnknownFields()
	return decoder.Decode(new(scene)) != nil
}

// isSameFinding leaves out the wording, which any release may change.
func isSameFinding(recorded, replayed api.Finding) bool {
	return recorded.Reason == replayed.Reason && recorded.Owner == replayed.Owner &&
		slices.EqualFunc(recorded.Pods, replayed.Pods, func(a, b string) bool { return a == quote.Redact(b) })
}
