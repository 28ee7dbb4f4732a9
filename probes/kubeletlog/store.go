package kubeletlog

import (
	"cmp"
	"slices"
	"sync"
	"time"

	"github.com/hashicorp/golang-lru/v2/simplelru"

	"github.com/nodesleuth/nodesleuth/probes/facts"
)

const (
	// maxSeries is enough for 250 pods with 16 failing objects each.
	maxSeries = 4096
	// retention outlasts every kind's MaxQuiet.
	retention = 10 * time.Minute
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
}

type shelf = simplelru.LRU[seriesKey, entry]

// Store folds repeated signals into series. When it is full, it forgets the
// quietest series of the kind that has the most, so that a flood of one kind
// costs no other its evidence. It is safe for concurrent use.
type Store struct {
	mu     sync.Mutex
	byKind map[facts.SignalKind]*shelf
	turn   uint64
}

// NewStore returns an empty Store.
func NewStore() *Store { return &Store{byKind: map[facts.SignalKind]*shelf{}} }

// Add records the signal in a whole message, if it has one.
func (s *Store) Add(at time.Time, message string) {
	signal, ok := Parse(at, message)
	if !ok {
		return
	}
	key := seriesKey{signal.Kind, signal.Cause, signal.Pod, signal.Volume, signal.Object}

	s.mu.Lock()
	defer s.mu.Unlock()
	kind := s.byKind[signal.Kind]
	if kind == nil {
		kind, _ = simplelru.NewLRU[seriesKey, entry](maxSeries, nil) // Fails only for a size below 1.
		s.byKind[signal.Kind] = kind
	}
	e, known := kind.Peek(key)
	if !known || at.Sub(e.Time).Abs() > signal.Kind.MaxQuiet() {
		e.Series = facts.Series{First: at}
	}
	s.turn++
	e.Signal, e.turn = signal, s.turn
	e.Count++
	kind.Add(key, e)
	if !known {
		s.trim(kind)
	}
}

// trim makes up for a series that was added to a shelf.
func (s *Store) trim(grown *shelf) {
	total, fullest := 0, grown
	for _, kind := range s.byKind {
		if total += kind.Len(); kind.Len() > fullest.Len() {
			fullest = kind
		}
	}
	if total > maxSeries {
		fullest.RemoveOldest()
	}
}

// Series returns what is still retained at now, least recently repeated first.
func (s *Store) Series(now time.Time) []facts.Series {
	s.mu.Lock()
	defer s.mu.Unlock()
	var entries []entry
	for _, kind := range s.byKind {
		for {
			if _, oldest, ok := kind.GetOldest(); !ok || now.Sub(oldest.Time).Abs() <= retention {
				break
			}
			kind.RemoveOldest()
		}
		entries = append(entries, kind.Values()...)
	}
	slices.SortFunc(entries, func(a, b entry) int { return cmp.Compare(a.turn, b.turn) })
	series := make([]facts.Series, len(entries))
	for i, e := range entries {
		series[i] = e.Series
	}
	return series
}
