package history

import (
	"slices"
	"time"

	"github.com/nodesleuth/nodesleuth/agent/api"
	"github.com/nodesleuth/nodesleuth/agent/diagnose"
)

const (
	// maxGaps applies to each kind. Past it, the two oldest become one.
	maxGaps = 8
	// handover is longer than one agent takes to follow another in an upgrade, and shorter than a finding that matters.
	handover = 20 * time.Second
)

func (l *ledger) addGap(gap api.HistoryGap) {
	l.gaps, l.changed = append(l.gaps, gap), true
	var same []int
	for i, other := range l.gaps {
		if other.Kind == gap.Kind {
			same = append(same, i)
		}
	}
	if len(same) > maxGaps {
		second := &l.gaps[same[1]]
		second.Since, second.Merged = l.gaps[same[0]].Since, true
		l.gaps = slices.Delete(l.gaps, same[0], same[0]+1)
	}
}

// lastGap is nil if there is none of that kind.
func (l *ledger) lastGap(kind api.GapKind) *api.HistoryGap {
	for i := range slices.Backward(l.gaps) {
		if l.gaps[i].Kind == kind {
			return &l.gaps[i]
		}
	}
	return nil
}

// noteBlindness follows the periods in which a failed probe keeps some rule from running.
func (l *ledger) noteBlindness(diagnosis diagnose.Diagnosis, now time.Time) {
	i := slices.IndexFunc(diagnosis.Unjudged, func(u diagnose.Unjudged) bool { return u.Failure != "" })
	last := l.lastGap(api.GapBlind)
	switch isOpen := last != nil && last.Until.IsZero(); {
	case isOpen == (i >= 0):
	case isOpen:
		last.Until, l.changed = whole(now), true
	case last != nil && now.Sub(last.Until) <= returnWithin && last.Because == diagnosis.Unjudged[i].Failure:
		last.Until, last.Merged, l.changed = time.Time{}, true, true
	default:
		l.addGap(api.HistoryGap{Kind: api.GapBlind, Since: whole(now), Because: diagnosis.Unjudged[i].Failure})
	}
}

func (l *ledger) noteDropped(e *entry) {
	last := l.lastGap(api.GapFull)
	if last == nil {
		l.addGap(api.HistoryGap{Kind: api.GapFull, Since: e.Since, Until: e.Ended})
		return
	}
	if e.Since.Before(last.Since) {
		last.Since = e.Since
	}
	if e.Ended.After(last.Until) {
		last.Until = e.Ended
	}
}

// noteRestart records what may have been lost between the agent that wrote a file and the one that started at a time.
func (l *ledger) noteRestart(old contents, started time.Time) {
	switch written := old.header.Written; {
	case written.IsZero():
	case !old.header.Stopped:
		l.addGap(api.HistoryGap{Kind: api.GapKilled, Since: written, Until: started})
	case started.Sub(written) > handover:
		l.addGap(api.HistoryGap{Kind: api.GapStopped, Since: written, Until: started})
	}
	if old.fault != "" {
		l.addGap(api.HistoryGap{Kind: api.GapDamaged, Since: l.began, Until: started, Because: old.fault})
	}
}
