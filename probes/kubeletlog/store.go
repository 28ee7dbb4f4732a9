package kubeletlog

import (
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

// Store folds repeated signals into series. When it is full, it forgets the
// series that has been quiet the longest. It is safe for concurrent use.
type Store struct {
	mu     sync.Mutex
	series *simplelru.LRU[seriesKey, facts.Series]
}

// NewStore returns an empty Store.
func NewStore() *Store {
	series, _ := simplelru.NewLRU[seriesKey, facts.Series](maxSeries, nil) // Fails only for a size below 1.
	return &Store{series: series}
}

// Add records the signal in a whole message, if it has one.
func (s *Store) Add(at time.Time, message string) {
	signal, ok := Parse(at, message)
	if !ok {
		return
	}
	key := seriesKey{signal.Kind, signal.Cause, signal.Pod, signal.Volume, signal.Object}

	s.mu.Lock()
	defer s.mu.Unlock()
	series, known := s.series.Peek(key)
	if !known || at.Sub(series.Time).Abs() > signal.Kind.MaxQuiet() {
		series = facts.Series{First: at}
	}
	series.Signal = signal
	series.Count++
	s.series.Add(key, series)
}

// Series returns what is still retained at now, least recently repeated first.
func (s *Store) Series(now time.Time) []facts.Series {
	s.mu.Lock()
	defer s.mu.Unlock()
	for {
		_, oldest, ok := s.series.GetOldest()
		if !ok || now.Sub(oldest.Time).Abs() <= retention {
			return s.series.Values()
		}
		s.series.RemoveOldest()
	}
}
