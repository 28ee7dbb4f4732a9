package ruletest

import (
	"regexp"
	"strings"
	"testing"
	"unicode/utf8"

	"github.com/nodesleuth/nodesleuth/agent/diagnose/internal/rule"
)

var (
	startsWithPods = regexp.MustCompile(`^(?:Pod \S+/|\d+ pods|Since )`)
	placeholder    = regexp.MustCompile(`\b(?:POOL|IMAGE|DEVICE|ADDRESS|NAMESPACE|NODE|POD|PID)\b`)
)

// PodText gives all that the finding can tell one of its pods.
func PodText(f rule.Finding, pod rule.AffectedPod) string {
	if pod.Next == "" {
		pod.Next, pod.Then = f.Next, f.Then
	}
	return f.PodMessage(pod, f.Since) + " " + rule.Finding{Summary: pod.Summary, Next: pod.Next, Then: pod.Then, Evidence: pod.Evidence}.Whole()
}

// WantBrief fails unless the finding's messages start with the cause, and have room for all of it and for the next step. Run calls it on every finding.
func WantBrief(t *testing.T, f rule.Finding) {
	t.Helper()
	if f.NoEvent {
		return
	}
	want := func(message, next string) {
		t.Helper()
		if utf8.RuneCountInString(message) > rule.MaxMessage || startsWithPods.MatchString(message) || !strings.Contains(message, " Next: "+next) {
			t.Errorf("%s does not give its cause first, and then %q: %s", f.Reason, next, message)
		}
	}
	want(f.Message(f.Since, ""), f.Next)
	for _, pod := range f.Pods {
		if pod.Next == "" {
			pod.Next = f.Next
		}
		want(f.PodMessage(pod, f.Since), pod.Next)
	}
	if step := f.NextStep(); placeholder.MatchString(step.Text) || !strings.Contains(step.Text, step.Command) {
		t.Errorf("%s has the step %q, with the command %q", f.Reason, step.Text, step.Command)
	}
}
