package rule

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/nodesleuth/nodesleuth/agent/internal/words"
)

const (
	// MaxMessage is the length, in characters, of the longest message in a condition or an Event.
	MaxMessage = 300
	// errorRoom is what a quoted error may take from the other parts, and errorLeast is the least that is worth quoting.
	errorRoom, errorLeast = 110, 30
	ellipsis              = "..."
	// mountHint ends every error of util-linux's mount.
	mountHint = " dmesg(1) may have more information after failed mount system call."
)

// Brief is the part of a finding's Summary that a condition or an Event has room for.
type Brief struct {
	// Cause is one sentence that starts with the cause, and does not list the pods. If it is empty, the Summary is that sentence.
	Cause string
	// Verdict is an optional sentence that says whose fault it is, or is not.
	Verdict string
	// QuoteError says that only the Evidence tells what is wrong.
	QuoteError bool
}

// Elaborate adds a sentence to the Summary, and leaves it out of the Brief. An empty one is ignored.
func (f *Finding) Elaborate(sentence string) {
	f.Brief.Cause, f.Summary = cmp.Or(f.Brief.Cause, f.Summary), Sentences(f.Summary, sentence)
}

// Conclude adds the Brief's Verdict to the Summary.
func (f *Finding) Conclude(verdict string) {
	f.Elaborate(verdict)
	f.Brief.Verdict = verdict
}

// Sentences joins those that are not empty.
func Sentences(each ...string) string {
	return strings.Join(slices.DeleteFunc(slices.Clone(each), func(s string) bool { return s == "" }), " ")
}

// Message returns the text of the condition and of the Event on the Node, with since as the start. It ends with note, which may be empty.
func (f Finding) Message(since time.Time, note string) string {
	m := message{Brief: f.Brief, summary: f.Summary, evidence: f.Evidence, next: f.Next, then: f.Then, note: note, ask: "nodesleuth check on the node"}
	if f.reporter != "" {
		m.ask = Shell("kubectl", "sleuth", "node", f.reporter)
	}
	m.harm = harmOf(f.Pods, since)
	return m.String()
}

// PodMessage returns the text of the Event on one of the finding's pods.
func (f Finding) PodMessage(pod AffectedPod, since time.Time) string {
	m := message{
		Brief: pod.Brief, summary: pod.Summary, evidence: pod.Evidence, next: pod.Next, then: pod.Then,
		harm: harmOf(nil, since), ask: Shell("kubectl", "sleuth", "pod", pod.String()),
	}
	if pod.Next == "" {
		m.next, m.then = f.Next, f.Then
	}
	return m.String()
}

// harmOf gives the ways to say who is harmed and since when, from the fullest to the shortest.
func harmOf(pods []AffectedPod, since time.Time) []string {
	clock := words.Clock(since)
	if len(pods) == 0 {
		return []string{"Since " + clock + "."}
	}
	verb := "That holds up "
	if slices.ContainsFunc(pods, func(pod AffectedPod) bool { return pod.Stage == StageRunning }) {
		verb = "That affects "
	}
	var ways []string
	for named := min(len(pods), 2); named > 0; named-- {
		var names []string
		for _, pod := range pods[:named] {
			names = append(names, pod.String())
		}
		if more := len(pods) - named; more > 0 {
			names = append(names, fmt.Sprintf("%d more", more))
		}
		ways = append(ways, verb+Plural(len(pods), "pod ", "pods ")+List(names)+", since "+clock+".")
	}
	count := fmt.Sprintf("%s%d %s", verb, len(pods), Plural(len(pods), "pod", "pods"))
	return append(ways, count+", since "+clock+".", count+".")
}

// message has the parts of a text that must fit MaxMessage. Only the cause and the error are ever cut: any other part is whole or absent.
type message struct {
	Brief
	summary, evidence, next, then, note string
	harm                                []string
	// ask is the command that gives the whole finding. It takes the place of a step that does not fit.
	ask string
}

func (m message) String() string {
	left := MaxMessage + 1 // The first part has no space before it.
	// take returns the first of the choices that fits, and sets its room aside.
	take := func(choices ...string) string {
		for _, part := range choices {
			if size := length(part) + 1; part != "" && size <= left {
				left -= size
				return part
			}
		}
		return ""
	}
	release := func(part string) {
		if part != "" {
			left += length(part) + 1
		}
	}
	ask := "Next: run " + m.ask + "."
	note, next := take(m.note), take(ask)
	if length(next) > MaxMessage/2 { // A name can have 253 characters.
		release(next)
		next = ""
	}
	cause := take(Cut(words.Capital(cmp.Or(m.Cause, m.summary)), left-1))
	failure := take(m.failure(min(errorRoom, left-1)))

	if m.next != "" {
		release(next)
		next = take("Next: "+m.next, ask)
	}
	harm := take(m.harm[len(m.harm)-1])
	verdict := take(m.Verdict)
	release(harm)
	harm = take(m.harm...)
	if failure != "" {
		release(failure)
		failure = take(m.failure(left - 1))
	}
	var then string
	if next == "Next: "+m.next {
		then = take(m.then)
	}
	return Sentences(cause, failure, harm, verdict, next, then, note)
}

// failure quotes as much of the error's end as fits, since that is where the tool's own reason is. A quote in the error cannot end ours.
func (m message) failure(room int) string {
	const before, after = `Error: "`, `".`
	room -= len(before + after)
	if !m.QuoteError || m.evidence == "" || room < errorLeast {
		return ""
	}
	text := []rune(strings.ReplaceAll(strings.TrimSuffix(m.evidence, mountHint), `"`, "'"))
	if len(text) <= room {
		return before + string(text) + after
	}
	end := string(text[len(text)-room+len(ellipsis):])
	if space := strings.IndexByte(end, ' '); space >= 0 && space < len(end)/2 {
		end = end[space:]
	}
	return before + ellipsis + end + after
}

// Cut shortens text to that many characters, and marks the cut.
func Cut(text string, most int) string {
	if length(text) <= most {
		return text
	}
	return string([]rune(text)[:max(0, most-len(ellipsis))]) + ellipsis
}

func length(text string) int { return utf8.RuneCountInString(text) }

// Whole gives all that the finding says, in one line of any length.
func (f Finding) Whole() string {
	text := f.Summary + " Next: " + f.NextStep().Text
	if f.Evidence != "" {
		text += " Evidence: " + f.Evidence
	}
	return text
}
