package ruletest

import (
	"fmt"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/nodesleuth/nodesleuth/agent/diagnose"
	"github.com/nodesleuth/nodesleuth/agent/diagnose/internal/rule"
)

// Example is a scene, and the findings that it must give at one time.
type Example struct {
	Name  string
	Build func(*Scene)
	Now   int
	// Want has a line "event|condition|pod-event REASON since N PODS" for each finding that is not tentative.
	Want []string
	// Contains lists parts of the first finding's whole text.
	Contains []string
}

// Run diagnoses each example with the whole catalogue, in a subtest.
func Run(t *testing.T, examples []Example) {
	t.Helper()
	for _, e := range examples {
		t.Run(e.Name, func(t *testing.T) {
			s := NewScene()
			e.Build(s)
			var got, messages []string
			for _, f := range diagnose.Diagnose(&s.Snapshot, At(e.Now)).ForReport().Findings {
				if f.Tentative {
					continue
				}
				if f.Summary == "" || f.Next == "" || f.Since.IsZero() {
					t.Errorf("%s lacks its Summary, Next or Since: %+v", f.Reason, f)
				}
				WantEachStepOnce(t, f)
				WantBrief(t, f)
				level := "event"
				if f.RaisesCondition(f.Since, s.Node.Booted, At(e.Now)) {
					level = "condition"
				} else if f.PodsOnly() {
					level = "pod-event"
				}
				line := fmt.Sprintf("%s %s since %.0f", level, f.Reason, f.Since.Sub(Start).Seconds())
				for _, pod := range f.Pods {
					line += " " + pod.Name
					if !strings.Contains(pod.Summary, "this pod") {
						t.Errorf("pod %s is told %q", pod.Name, pod.Summary)
					}
				}
				got, messages = append(got, line), append(messages, f.Whole())
			}
			if !slices.Equal(e.Want, got) {
				t.Fatalf("\nwant %q\n got %q", e.Want, got)
			}
			for _, part := range e.Contains {
				if !strings.Contains(messages[0], part) {
					t.Errorf("%q is missing from: %s", part, messages[0])
				}
			}
		})
	}
}

// Lines makes an Example's Want.
func Lines(want ...string) []string { return want }

var longWord = regexp.MustCompile(`[a-z0-9]{4,}`)

// WantEachStepOnce fails if a safe step repeats the finding's Next, by taking half of its words from there. Run calls it on every finding.
func WantEachStepOnce(t *testing.T, f rule.Finding) {
	t.Helper()
	said := longWord.FindAllString(strings.ToLower(f.Next), -1)
	safe, _ := rule.Texts(f.Steps())
	for _, step := range safe[1:] {
		words := rule.SortedSet(longWord.FindAllString(strings.ToLower(step), -1))
		fresh := slices.DeleteFunc(slices.Clone(words), func(word string) bool { return slices.Contains(said, word) })
		if 2*len(fresh) <= len(words) {
			t.Errorf("%s says %q, and then again %q", f.Reason, f.Next, step)
		}
	}
}
