package volumehealth

import (
	"cmp"
	"time"

	"github.com/nodesleuth/nodesleuth/probes/facts"
)

// maxUnconfirmed is how long a hang is believed after the last evidence of it. It is longer than the kubelet's pauses
// between attempts to unmount and between its own statfs calls, and than TCP's pauses between attempts to reach the server.
const maxUnconfirmed = 150 * time.Second

// silence is a filesystem's failure to answer.
type silence struct {
	// unanswered is the start of the first call, the agent's or another's, since the last answer.
	unanswered time.Time
	// progressed is the last time that another process was seen to get an answer.
	progressed time.Time
	// lastEvidence is the last pass that had evidence of the silence.
	lastEvidence time.Time
	// sure is false if the only calls that have waited are of a kind that can be slow on a healthy filesystem.
	sure bool
	// dormant says that nothing shows the hang just now. It may have ended unseen.
	dormant bool
}

func (s *silence) silentSince() time.Time {
	if s.unanswered.IsZero() {
		return s.unanswered
	}
	return later(s.unanswered, s.progressed)
}

func (s *silence) endSilence() { s.unanswered, s.sure, s.dormant = time.Time{}, false, false }

// hangs reports whether the silence has lasted long enough to be a hang. A hang is remembered after the calls that showed it have gone.
func (s *silence) hangs() bool {
	return !s.unanswered.IsZero() && s.lastEvidence.Sub(s.silentSince()) >= facts.HungAfter
}

// watch updates the silence of a filesystem that the agent does not call. unreachable says that a connection to its server gets no answer.
func (s *silence) watch(w waits, unreachable bool, now time.Time) {
	if !s.hangs() {
		s.endSilence() // Short of a hang, a silence is only as old as its oldest waiter.
	}
	switch {
	case !w.since.IsZero():
		s.unanswered, s.lastEvidence, s.sure = cmp.Or(s.unanswered, w.since), now, s.sure || w.sure
	case unreachable:
		s.lastEvidence = now
	case now.Sub(s.lastEvidence) > maxUnconfirmed:
		s.endSilence()
	}
	s.dormant = s.hangs() && !unreachable && (w.since.IsZero() || now.Sub(w.since) < facts.HungAfter)
}
