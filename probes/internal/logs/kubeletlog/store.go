package kubeletlog

import (
	"cmp"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/hashicorp/golang-lru/v2/simplelru"

	"github.com/nodesleuth/nodesleuth/probes/facts"
	"github.com/nodesleuth/nodesleuth/probes/quote"
)

const (
	// maxSeries is enough for 250 pods with 16 failing objects each.
	maxSeries = 4096
	// retention outlasts every kind's MaxQuiet.
	retention = 10 * time.Minute
	// maxRaw is the longest message whose error waits to be cleaned, and so keeps the message in memory.
	maxRaw = 1 << 10
	// rosterLife is in signals. It spreads the cost of listing the pods in a flood.
	rosterLife = 512
)

type seriesKey struct {
	kind   facts.SignalKind
	cause  facts.Cause
	pod    facts.PodRef
	volume string
	object facts.Object
}

// entry is a series, with the turn at which it was last repeated.
type entry struct {
	facts.Series
	turn uint64
	// raw says that Error is not yet fit to quote. In a flood, few series last until someone reads them.
	raw bool
}

func (e *entry) clean() {
	if e.raw {
		e.Error, e.raw = strings.Clone(quote.Clean(e.Error)), false
	}
}

// shelf holds series of one kind, the quietest first.
type shelf struct {
	*simplelru.LRU[seriesKey, *entry]
	kind facts.SignalKind
	// local says that each of them was found to concern this node.
	local bool
}

// Store folds repeated signals into series. It is safe for concurrent use.
//
// When it is full, it forgets the quietest series on its fullest shelf. Each kind has a shelf, so that
// a flood of one costs no other its evidence, and a second one for the series that concern this node.
type Store struct {
	// Pods gives this node's pods. It may be set before the first Add, and is called only when the Store is full.
	Pods func() []facts.Pod

	evicted, truncated atomic.Uint64

	mu      sync.Mutex
	shelves []shelf
	turn    uint64
	roster  roster
}

// NewStore returns an empty Store.
func NewStore() *Store { return &Store{} }

// Add records the signal in a whole message, if it has one.
func (s *Store) Add(at time.Time, message string) {
	if len(message) >= maxMessage {
		s.truncated.Add(1)
	}
	signal, ok := parseRaw(at, message)
	if !ok {
		return
	}
	key := seriesKey{signal.Kind, signal.Cause, signal.Pod, signal.Volume, signal.Object}

	s.mu.Lock()
	defer s.mu.Unlock()
	e, known := s.shelf(signal.Kind, true).Get(key)
	if !known {
		e, known = s.shelf(signal.Kind, false).Get(key)
	}
	if !known {
		e = new(entry)
		s.shelf(signal.Kind, false).Add(key, e)
	}
	if !known || at.Sub(e.Time).Abs() > signal.Kind.MaxQuiet() {
		e.Series = facts.Series{First: at}
	}
	s.turn++
	e.Signal, e.turn, e.raw = signal, s.turn, true
	e.Count++
	if len(message) > maxRaw {
		e.clean()
	}
	if !known {
		s.trim()
	}
}

func (s *Store) shelf(kind facts.SignalKind, local bool) shelf {
	for _, found := range s.shelves {
		if found.kind == kind && found.local == local {
			return found
		}
	}
	// Only trim may evict. NewLRU fails only for a size below 1.
	series, _ := simplelru.NewLRU[seriesKey, *entry](maxSeries+1, nil)
	s.shelves = append(s.shelves, shelf{LRU: series, kind: kind, local: local})
	return s.shelves[len(s.shelves)-1]
}

// trim makes up for a series that was added. It asks whose a series is as late as it can,
// because the kubelet may log a new pod before the agent has heard of it.
func (s *Store) trim() {
	for {
		total, fullest := 0, s.shelves[0]
		for _, other := range s.shelves {
			if total += other.Len(); other.Len() > fullest.Len() {
				fullest = other
			}
		}
		if total <= maxSeries {
			return
		}
		key, e, _ := fullest.RemoveOldest()
		if fullest.local || !s.isLocal(e) {
			s.evicted.Add(1)
			return
		}
		s.shelf(fullest.kind, true).Add(key, e)
	}
}

func (s *Store) isLocal(e *entry) bool {
	if s.Pods != nil && (e.turn > s.roster.turn || s.turn-s.roster.turn > rosterLife) {
		s.roster = newRoster(s.Pods(), s.turn)
	}
	return s.roster.isConcernedBy(e.Signal)
}

// Evicted counts the series that were forgotten for want of room.
func (s *Store) Evicted() uint64 { return s.evicted.Load() }

// Truncated counts the messages that were as long as a Joiner allows.
func (s *Store) Truncated() uint64 { return s.truncated.Load() }

// Series returns what is still retained at now, least recently repeated first.
func (s *Store) Series(now time.Time) []facts.Series {
	s.mu.Lock()
	defer s.mu.Unlock()
	var entries []*entry
	for _, shelf := range s.shelves {
		for _, key := range shelf.Keys() {
			if e, _ := shelf.Peek(key); now.Sub(e.Time).Abs() <= retention {
				entries = append(entries, e)
			} else {
				shelf.Remove(key)
			}
		}
	}
	slices.SortFunc(entries, func(a, b *entry) int { return cmp.Compare(a.turn, b.turn) })
	series := make([]facts.Series, len(entries))
	for i, e := range entries {
		e.clean()
		series[i] = e.Series
	}
	return series
}
