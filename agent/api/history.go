package api

import (
	"crypto/sha256"
	"fmt"
	"net/url"
	"slices"
	"strings"
	"time"

	"github.com/nodesleuth/nodesleuth/agent/diagnose"
	"github.com/nodesleuth/nodesleuth/agent/internal/words"
)

// HistoryPath gives a History, for the parameters of a HistoryQuery.
const HistoryPath = "/v1/history"

// History is what one agent has recorded. No list is null.
type History struct {
	Node string    `json:"node"`
	Time time.Time `json:"time"`
	// Began is when the record begins. Nothing is known of the time before.
	Began time.Time `json:"began"`
	// Findings has the oldest first.
	Findings []PastFinding `json:"findings"`
	Gaps     []HistoryGap  `json:"gaps"`
	// Unsaved says why the history would not survive a restart. It is empty if it would.
	Unsaved string `json:"unsaved,omitempty"`
}

// PastFinding is a finding from its start to its end. Its Pods are all that it had at any time.
type PastFinding struct {
	Finding
	// ID is as in the finding's Events. It is empty if only a condition or a pod's status shows the finding.
	ID string `json:"id,omitempty"`
	// LastSeen is the last time at which it is known to have been there.
	LastSeen time.Time `json:"lastSeen"`
	// Ended is zero unless it is known to be over.
	Ended time.Time `json:"ended,omitzero"`
	// EndUnseen says that no agent saw it end, so that it ended at some time from LastSeen to Ended.
	EndUnseen bool `json:"endUnseen,omitempty"`
	// Returns counts the times that it came back unchanged, soon after it had gone.
	Returns int `json:"returns,omitempty"`
	// PodsLeftOut says that it had too many pods to keep them all.
	PodsLeftOut bool `json:"podsLeftOut,omitempty"`
}

// FindingID is the same for all the episodes of one finding. The subject is hashed, as it can name another tenant's pod or volume.
func FindingID(f diagnose.Finding) string {
	sum := sha256.Sum256([]byte(string(f.Reason) + "\x00" + f.Subject))
	return fmt.Sprintf("%x", sum[:8])
}

// IsOver reports whether the finding is known to have ended.
func (f PastFinding) IsOver() bool { return !f.Ended.IsZero() }

// HistoryGap is a period for which a history may lack findings.
type HistoryGap struct {
	Kind  GapKind   `json:"kind"`
	Since time.Time `json:"since"`
	// Until is zero while the gap lasts.
	Until time.Time `json:"until,omitzero"`
	// Because is given for GapBlind and GapDamaged.
	Because string `json:"because,omitempty"`
	// Merged says that it spans several gaps of its kind, and the time between them.
	Merged bool `json:"merged,omitempty"`
}

// HidesFindings reports whether findings were lost in the gap, or no agent ran for longer than a reboot takes.
func (g HistoryGap) HidesFindings() bool {
	const reboot = 10 * time.Minute
	return g.Kind == GapDamaged || g.Kind == GapFull || (g.Kind == GapStopped && !g.Merged && g.Until.Sub(g.Since) > reboot)
}

// GapKind says what made a gap.
type GapKind string

// The kinds of gap.
const (
	// GapStopped is a time in which no agent ran.
	GapStopped GapKind = "stopped"
	// GapKilled is the same, but the agent ran on for an unknown time after Since.
	GapKilled GapKind = "killed"
	// GapBlind is a time in which some reasons could not be checked.
	GapBlind GapKind = "blind"
	// GapFull covers the findings that were dropped for want of room.
	GapFull GapKind = "full"
	// GapDamaged covers a file that could not be read whole.
	GapDamaged GapKind = "damaged"
)

// HistoryQuery selects from a history. The zero value selects all of it.
type HistoryQuery struct {
	// Since leaves out what had ended by then.
	Since time.Time
	// Pod is NAMESPACE/NAME.
	Pod string
}

// Values gives the query as the parameters of a URL.
func (q HistoryQuery) Values() url.Values {
	values := url.Values{}
	if !q.Since.IsZero() {
		values.Set("since", q.Since.UTC().Format(time.RFC3339))
	}
	if q.Pod != "" {
		values.Set("pod", q.Pod)
	}
	return values
}

// ParseHistoryQuery is the inverse of Values.
func ParseHistoryQuery(values url.Values) (q HistoryQuery, err error) {
	if q.Pod = values.Get("pod"); q.Pod != "" && strings.Count(q.Pod, "/") != 1 {
		return q, fmt.Errorf("give the parameter pod as NAMESPACE/NAME, not %q", q.Pod)
	}
	if since := values.Get("since"); since != "" {
		if q.Since, err = time.Parse(time.RFC3339, since); err != nil {
			return q, fmt.Errorf("give the parameter since as a time such as 2030-01-02T03:04:05Z, not %q", since)
		}
	}
	return q, nil
}

// Covers reports whether something that ended at a time, or has not ended if that is zero, is in the query's period.
func (q HistoryQuery) Covers(ended time.Time) bool { return ended.IsZero() || !ended.Before(q.Since) }

// Selects also accepts a finding whose pods that were left out may include the query's.
func (q HistoryQuery) Selects(f PastFinding) bool {
	return q.Covers(f.Ended) && (q.Pod == "" || f.PodsLeftOut || slices.Contains(f.Pods, q.Pod))
}

// Unseen has a sentence for each way in which the history may lack findings from a time on. A zero time asks about all that it spans.
func (h History) Unseen(since time.Time) (sentences []string) {
	add := func(format string, args ...any) {
		sentences = append(sentences, "The history of "+h.Node+" "+fmt.Sprintf(format, args...)+".")
	}
	if !since.IsZero() && h.Began.After(since) {
		add("begins only at %s", words.Stamp(h.Began))
	}
	for _, gap := range h.Gaps {
		period, because := "since "+words.Stamp(gap.Since), strings.TrimSuffix(gap.Because, ".")
		if !gap.Until.IsZero() {
			period = "from " + words.Stamp(gap.Since) + " to " + words.Stamp(gap.Until)
		}
		if gap.Merged {
			period = "at times " + period
		}
		switch gap.Kind {
		case GapStopped:
			add("has a gap: no agent ran %s", period)
		case GapKilled:
			add("may have a gap before %s, when an agent started: the last one was killed, or lost power, after %s", words.Stamp(gap.Until), words.Stamp(gap.Since))
		case GapBlind:
			add("may lack findings %s, as the agent could not check every reason: %s", period, because)
		case GapFull:
			add("was full, and has dropped some findings %s", period)
		default:
			add("may lack findings from before %s: %s", words.Stamp(gap.Until), because)
		}
	}
	if h.Unsaved != "" {
		add("would not survive a restart of its agent: %s", strings.TrimSuffix(h.Unsaved, "."))
	}
	return sentences
}
