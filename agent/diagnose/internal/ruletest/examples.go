package ruletest

import (
	"fmt"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/nodesleuth/nodesleuth/agent/diagnose"
	"github.com/nodesleuth/nodesleuth/agent/diagnose/internal/rule"
)

// Example is a scene, and what must be told of it at one time.
type Example struct {
	Name  string
	Build func(*Scene)
	Now   int
	// Want has a line "event|condition|pod-event REASON since N PODS" for each finding that is not tentative.
	Want []string
	// Contains are parts of the first one's message.
	Contains []string
}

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
				WantEachStepOnce(t, f)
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
				got, messages = append(got, line), append(messages, f.Message(f.Since))
			}
			if diff := cmp.Diff(e.Want, got); diff != "" {
				t.Fatalf("(-want +got):\n%s", diff)
			}
			for _, part := range e.Contains {
				if !strings.Contains(messages[0], part) {
					t.Errorf("%q is missing from: %s", part, messages[0])
				}
			}
		})
	}
}

func Lines(want ...string) []string { return want }

var longWord = regexp.MustCompile(`[a-z0-9]{4,}`)

// WantEachStepOnce is applied to the findings of every scene. A step repeats Next if it has half of its words from there.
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
