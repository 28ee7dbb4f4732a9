package apipath

import (
	"slices"
	"time"

	"github.com/nodesleuth/nodesleuth/bpf"
	"github.com/nodesleuth/nodesleuth/probes/facts"
)

const maxConnects = 1024

// connects holds recent connects, in the order they were first seen.
type connects struct {
	all     []facts.Connect
	evicted uint64
}

// add takes the process and pod from c, and the rest from the event. It returns the connect as it is now recorded.
func (s *connects) add(c facts.Connect, event bpf.Event, now time.Time) facts.Connect {
	c.Source, c.Destination, c.Retransmits = event.Source, event.Destination, event.Retransmits
	c.Began, c.Last, c.Count = now.Add(-event.Elapsed), now, 1
	switch event.Kind {
	case bpf.Connected:
		c.Outcome = facts.DialConnected
	case bpf.ConnectFailed:
		c.Outcome = failureOf(event.Errno)
	}
	// An event continues a known connect if it has retransmits, or if the connect began before the tracer and so has no duration.
	mayHaveWaited := c.Retransmits > 0 || event.Elapsed == 0
	for i, known := range slices.Backward(s.all) {
		switch {
		case known.Destination != c.Destination || known.PodDirUID != c.PodDirUID:
		case mayHaveWaited && known.Outcome == 0 && known.Source == c.Source:
			c.Process, c.Began, c.Retransmits = known.Process, known.Began, max(c.Retransmits, known.Retransmits)
			s.all[i] = c
			return c
		case c.Retransmits == 0 && known.Retransmits == 0 && known.Outcome == c.Outcome &&
			known.Process.Name == c.Process.Name && now.Sub(known.Began) < time.Second:
			c.Began, c.Count = known.Began, known.Count+1
			s.all[i] = c
			return c
		}
	}
	if len(s.all) == maxConnects {
		// A connect that has ended is evicted first, since one that still waits may be the one that hangs.
		oldest := max(0, slices.IndexFunc(s.all[:maxConnects/2], func(known facts.Connect) bool { return known.Outcome != 0 }))
		s.all = slices.Delete(s.all, oldest, oldest+1)
		s.evicted++
	}
	s.all = append(s.all, c)
	return c
}

func (s *connects) recent(now time.Time) []facts.Connect {
	s.all = slices.DeleteFunc(s.all, func(c facts.Connect) bool { return now.Sub(c.Last) > retention })
	return s.all
}
