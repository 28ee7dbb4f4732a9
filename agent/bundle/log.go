package bundle

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/nodesleuth/nodesleuth/agent/internal/words"
	"github.com/nodesleuth/nodesleuth/probes/facts"
	"github.com/nodesleuth/nodesleuth/probes/quote"
)

// logLines gives the errors that the probes have kept of the kubelet's, the runtime's and the kernel's logs, the oldest first.
// A raw log would be unsafe, since the kubelet prints a container's whole spec in some of its lines.
func logLines(snapshot *facts.Snapshot) []string {
	type line struct {
		at   time.Time
		text string
	}
	var lines []line
	add := func(at time.Time, about []string, text string) {
		about = slices.DeleteFunc(about, func(part string) bool { return part == "" })
		lines = append(lines, line{at, fmt.Sprintf("%s %s | %s\n", words.Stamp(at), quote.Escape(strings.Join(about, ", ")), quote.Redact(text))})
	}
	// Many of the kubelet's lines give only a UID.
	pods := snapshot.Pods.ByDirUID()
	for _, series := range snapshot.Log.Series {
		if pod := pods[series.Pod.UID]; pod != nil {
			series.Pod = pod.PodRef
		}
		add(series.Time, []string{
			cmp.Or(series.Runtime, "kubelet"), series.Step, named("pod", series.Pod.String()), named("volume", series.Volume), repeats(series.Count, series.First),
		}, series.Error)
	}
	for _, kernel := range snapshot.Kernel.Lines {
		add(kernel.Time, []string{"kernel"}, kernel.Text)
	}
	for name, run := range snapshot.Matches {
		if run.Count > 0 {
			add(run.Last, []string{"kubelet", named("log rule", name), repeats(run.Count, run.First)}, run.Text)
		}
	}
	slices.SortFunc(lines, func(a, b line) int { return cmp.Or(a.at.Compare(b.at), cmp.Compare(a.text, b.text)) })
	texts := make([]string, len(lines))
	for i, l := range lines {
		texts[i] = l.text
	}
	return texts
}

func named(kind, name string) string {
	if name == "" {
		return ""
	}
	return kind + " " + name
}

func repeats(count int, first time.Time) string {
	if count < 2 {
		return ""
	}
	return fmt.Sprintf("%d times since %s", count, words.Stamp(first))
}
