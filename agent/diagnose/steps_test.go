package diagnose

import (
	"regexp"
	"slices"
	"strings"
	"testing"
)

var longWord = regexp.MustCompile(`[a-z0-9]{4,}`)

// wantEachStepOnce is applied to the findings of every scene. A step repeats Next if it has half of its words from there.
func wantEachStepOnce(t *testing.T, f Finding) {
	t.Helper()
	said := longWord.FindAllString(strings.ToLower(f.Next), -1)
	for _, step := range f.SafeSteps()[1:] {
		words := sortedSet(longWord.FindAllString(strings.ToLower(step), -1))
		fresh := slices.DeleteFunc(slices.Clone(words), func(word string) bool { return slices.Contains(said, word) })
		if 2*len(fresh) <= len(words) {
			t.Errorf("%s says %q, and then again %q", f.Reason, f.Next, step)
		}
	}
}

func TestNextTakesThePlaceOfTheRunbooksSteps(t *testing.T) {
	for _, entry := range Catalogue() {
		if got := (Finding{Reason: entry.Reason}).SafeSteps(); !slices.Equal(got, entry.SafeSteps) {
			t.Errorf("%s, with no Next, has the steps %q", entry.Reason, got)
		}
		restated := Finding{Reason: entry.Reason, Next: strings.ToLower(entry.SafeSteps[0])}
		if wantEachStepOnce(t, restated); restated.SafeSteps()[0] != restated.Next {
			t.Errorf("%s starts with %q", entry.Reason, restated.SafeSteps()[0])
		}
	}
}

func TestNoNodeAdvisesFencingAnother(t *testing.T) {
	for _, entry := range Catalogue() {
		f := Finding{Reason: entry.Reason}
		for _, step := range slices.Concat(f.SafeSteps(), f.RiskySteps()) {
			if strings.Contains(step, "powered off") || strings.Contains(step, "out-of-service") {
				t.Errorf("%s: %s", entry.Reason, step)
			}
		}
	}
}
