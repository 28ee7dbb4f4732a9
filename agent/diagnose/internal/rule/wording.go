package rule

import (
	"fmt"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/nodesleuth/nodesleuth/agent/internal/words"
	"github.com/nodesleuth/nodesleuth/probes/facts"
)

// CheckAttacher returns the clause that says how to check whatever attaches the volume.
func CheckAttacher(volume facts.BoundVolume) string {
	if volume.Driver == "" {
		return "read the log of kube-controller-manager, which attaches this kind of volume"
	}
	return fmt.Sprintf("check that the external-attacher of %s runs and holds its lease, and read its log", volume.Driver)
}

// KubeletRetries follows a step that mends a volume.
const KubeletRetries = "The kubelet retries within 2 minutes."

// SortedSet returns a sorted copy without repeats.
func SortedSet(items []string) []string { return slices.Compact(slices.Sorted(slices.Values(items))) }

// EachPodOnce sorts the pods and merges repeats. A merged pod has the text of its first entry, and the volumes of all.
func EachPodOnce(pods []AffectedPod) (once []AffectedPod) {
	slices.SortStableFunc(pods, func(a, b AffectedPod) int { return a.Compare(b.PodRef) })
	for _, pod := range pods {
		if last := len(once) - 1; last >= 0 && once[last].PodRef == pod.PodRef {
			once[last].Volumes = slices.Concat(once[last].Volumes, pod.Volumes)
		} else {
			once = append(once, pod)
		}
	}
	return once
}

// maxNamed is how many items a message names.
const maxNamed = 3

// List gives "a", "a and b", "a, b and c" or "a, b, c and 2 more".
func List(items []string) string {
	switch n := len(items); {
	case n <= 1:
		return strings.Join(items, "")
	case n <= maxNamed:
		return strings.Join(items[:n-1], ", ") + " and " + items[n-1]
	default:
		return fmt.Sprintf("%s and %d more", strings.Join(items[:maxNamed], ", "), n-maxNamed)
	}
}

// NamePods gives "pod a/b", or "4 pods (a/b, a/c, a/d and 1 more)".
func NamePods(pods []AffectedPod) string {
	names := make([]string, len(pods))
	for i, pod := range pods {
		names[i] = pod.String()
	}
	if len(pods) == 1 {
		return "pod " + names[0]
	}
	return fmt.Sprintf("%d pods (%s)", len(pods), List(names))
}

// Plural returns one if n is 1, and many otherwise.
func Plural(n int, one, many string) string {
	if n == 1 {
		return one
	}
	return many
}

// Stamp formats a time for a message.
func Stamp(t time.Time) string { return words.Stamp(t) }

// NameDuration formats a duration coarsely, so that a message does not change with each measurement.
func NameDuration(d time.Duration) string {
	switch {
	case d < 2*time.Minute:
		return fmt.Sprintf("%.0f s", d.Seconds())
	case d < 2*time.Hour:
		return fmt.Sprintf("%.0f minutes", d.Minutes())
	case d < 48*time.Hour:
		return fmt.Sprintf("%.0f hours", d.Hours())
	default:
		return fmt.Sprintf("%.0f days", d.Hours()/24)
	}
}

// NameProcess gives a process's name, in quotes since a tenant can choose it, and its pid.
func NameProcess(p facts.Process) string { return fmt.Sprintf("%q (pid %d)", p.Name, p.PID) }

// NameBytes formats a size coarsely.
func NameBytes(bytes uint64) string {
	if bytes < 10<<30 {
		return fmt.Sprintf("%d MiB", (bytes+1<<19)>>20)
	}
	return fmt.Sprintf("%d GiB", (bytes+1<<29)>>30)
}

var cutWords = regexp.MustCompile(`\S* \.\.\. \S*`)

// WholeWords drops the two words at the place where a long error was cut, so that no part of a name is taken for the name.
func WholeWords(text string) string { return cutWords.ReplaceAllString(text, "...") }
