package diagnose

import (
	"cmp"
	"fmt"
	"strings"
	"time"

	"github.com/nodesleuth/nodesleuth/probes/facts"
)

// maxNamed is how many items a message spells out.
const maxNamed = 3

// list gives "a", "a and b", "a, b and c" or "a, b, c and 2 more".
func list(items []string) string {
	switch n := len(items); {
	case n <= 1:
		return strings.Join(items, "")
	case n <= maxNamed:
		return strings.Join(items[:n-1], ", ") + " and " + items[n-1]
	default:
		return fmt.Sprintf("%s and %d more", strings.Join(items[:maxNamed], ", "), n-maxNamed)
	}
}

// namePods gives "pod a/b", or "4 pods (a/b, a/c, a/d and 1 more)".
func namePods(pods []AffectedPod) string {
	names := make([]string, len(pods))
	for i, pod := range pods {
		names[i] = pod.String()
	}
	if len(pods) == 1 {
		return "pod " + names[0]
	}
	return fmt.Sprintf("%d pods (%s)", len(pods), list(names))
}

// agree picks the wording for a subject of n items.
func agree(n int, one, many string) string {
	if n == 1 {
		return one
	}
	return many
}

func comparePods(a, b facts.PodRef) int {
	return cmp.Or(cmp.Compare(a.Namespace, b.Namespace), cmp.Compare(a.Name, b.Name))
}

func stamp(t time.Time) string { return t.UTC().Format(time.RFC3339) }

// nameDuration rounds, so that a message does not change with each measurement.
func nameDuration(d time.Duration) string {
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
