package analyze

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/nodesleuth/nodesleuth/agent/diagnose"
	"github.com/nodesleuth/nodesleuth/agent/internal/words"
	"github.com/nodesleuth/nodesleuth/agent/render"
	"github.com/nodesleuth/nodesleuth/probes/facts"
)

// maxUnexplained is how many different errors a report shows.
const maxUnexplained = 10

var errUnexplained = errors.New("cannot tell: the input has errors that no reason explains")

// unexplainedError stands for all the lines that differ from its Example only in names and numbers.
type unexplainedError struct {
	Example string    `json:"example"`
	Count   int       `json:"count"`
	Since   time.Time `json:"since,omitzero"`
	Last    time.Time `json:"last,omitzero"`
	Nodes   []string  `json:"nodes"`
	// MayHarm is false for an error that is brief, is a container's own, or comes together with a finding.
	MayHarm bool `json:"mayHarm"`

	lines facts.Span
}

// errorTally has the errors by their wording.
type errorTally map[string]*unexplainedError

func (t errorTally) add(node string, diagnosis diagnose.Diagnosis) {
	for _, run := range diagnosis.Unexplained {
		e := t[run.Wording]
		if e == nil {
			e = &unexplainedError{Example: run.Example, Nodes: []string{}}
			t[run.Wording] = e
		}
		e.lines.Add(run.Span)
		if e.MayHarm = e.MayHarm || run.MayHarm; node != "" && !slices.Contains(e.Nodes, node) {
			e.Nodes = append(e.Nodes, node)
		}
	}
}

// commonest puts first those that may harm. lines counts those of the errors that it leaves out, too.
func (t errorTally) commonest() (top []unexplainedError, lines int) {
	top = []unexplainedError{}
	for e := range maps.Values(t) {
		if e.Count = e.lines.Count; facts.IsDated(e.lines.First) {
			e.Since, e.Last = e.lines.First.UTC().Truncate(time.Second), e.lines.Last.UTC().Truncate(time.Second)
		}
		top, lines = append(top, *e), lines+e.Count
	}
	slices.SortFunc(top, func(a, b unexplainedError) int {
		switch {
		case a.MayHarm == b.MayHarm:
			return cmp.Or(cmp.Compare(b.Count, a.Count), cmp.Compare(a.Example, b.Example))
		case a.MayHarm:
			return -1
		default:
			return 1
		}
	})
	return top[:min(len(top), maxUnexplained)], lines
}

func (a *Report) hasDoubt() bool { return len(a.Unexplained) > 0 && a.Unexplained[0].MayHarm }

// printUnexplained leaves out the lesser errors if there is a finding, since most are its symptoms.
func (a *Report) printUnexplained(page *render.Page) {
	var items []string
	for _, e := range a.Unexplained {
		if !e.MayHarm && len(a.Findings) > 0 {
			break
		}
		where := "once"
		if e.Count > 1 {
			where = fmt.Sprintf("%d times", e.Count)
		}
		if len(e.Nodes) > 0 && len(a.Nodes) > 1 {
			where += " on " + words.Some(e.Nodes, 3)
		}
		items = append(items, fmt.Sprintf("(%s) %s", where, e.Example))
	}
	page.List(render.Careful, "The commonest errors that are not explained", items)
}
