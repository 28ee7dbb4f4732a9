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
	// retention is longer than the MaxQuiet of every kind of signal.
	retention = 10 * time.Minute
	// maxRaw is the longest message whose error is stored unredacted. Such an error keeps its whole message in memory.
	maxRaw = 1 << 10
	// relistAfter is the number of signals after which the pods are listed again. It bounds that cost in a flood.
	relistAfter = 512
)

type seriesKey struct {
	kind    facts.SignalKind
	cause   facts.Cause
	pod     facts.PodRef
	volume  string
	object  facts.Object
	pattern string
}

// entry is a stored series. Its sequence is the Store's at the last repeat.
type entry struct {
	facts.Series
	sequence uint64
	// raw is true until Error is redacted. That waits for a reader, because a flood evicts most series before anyone reads them.
	raw bool
}

func (e *entry) clean() {
	if e.raw {
		e.Error, e.raw = strings.Clone(quote.Clean(e.Error)), false
	}
}

// bucket holds series of one kind, with the least recently repeated first.
type bucket struct {
	*simplelru.LRU[seriesKey, *entry]
	kind facts.SignalKind
	// local is true for the bucket whose series were found to concern this node.
	local bool
}

// Store folds repeated signals into series. It is safe for concurrent use.
//
// A full Store evicts the least recently repeated series of its largest bucket. Each kind of signal has
// its own buckets, so a flood of one kind cannot evict another. Within a kind, the series that concern
// this node's pods move to a second bucket, where the others cannot evict them.
type Store struct {
	// Pods returns this node's pods. It may be set before the first Add, and is called only when the Store is full.
	Pods func() []facts.Pod
	// Patterns may be set before the first Add.
	Patterns facts.ErrorPatterns
	// Added may be set before the first Add. It is called for each signal, and must not block.
	Added func()

	evicted, truncated atomic.Uint64

	mu      sync.Mutex
	buckets []bucket
	// sequence counts the signals that were added.
	sequence  uint64
	localPods localPods
}

// NewStore returns an empty Store.
func NewStore() *Store { return &Store{} }

// Add records the signal in a whole message, if it has one.
func (s *Store) Add(at time.Time, message string) {
	if len(message) >= maxMessage {
		s.truncated.Add(1)
	}
	if signal, ok := parseRaw(at, message, s.Patterns); ok {
		s.add(signal, len(message))
	}
	if crash, ok := crashIn(message); ok {
		crash.Time = at
		s.add(crash, len(message))
	}
}

// add takes the size of the message that the signal's Error is part of.
func (s *Store) add(signal facts.Signal, size int) {
	at := signal.Time
	key := seriesKey{signal.Kind, signal.Cause, signal.Pod, signal.Volume, signal.Object, signal.Pattern}

	s.mu.Lock()
	defer s.mu.Unlock()
	e, known := s.bucket(signal.Kind, true).Get(key)
	if !known {
		e, known = s.bucket(signal.Kind, false).Get(key)
	}
	if !known {
		e = new(entry)
		s.bucket(signal.Kind, false).Add(key, e)
	}
	if !known || at.Sub(e.Time).Abs() > signal.Kind.MaxQuiet() {
		e.Series = facts.Series{First: at}
	}
	s.sequence++
	e.Signal, e.sequence, e.raw = signal, s.sequence, true
	e.Count++
	if size > maxRaw {
		e.clean()
	}
	if !known {
		s.trim()
	}
	if s.Added != nil {
		s.Added()
	}
}

func (s *Store) bucket(kind facts.SignalKind, local bool) bucket {
	for _, found := range s.buckets {
		if found.kind == kind && found.local == local {
			return found
		}
	}
	// Only trim may evict. NewLRU fails only for a size below 1.
	series, _ := simplelru.NewLRU[seriesKey, *entry](maxSeries+1, nil)
	s.buckets = append(s.buckets, bucket{LRU: series, kind: kind, local: local})
	return s.buckets[len(s.buckets)-1]
}

// trim evicts one series if the Store is over its limit. Only then does it ask whether a series concerns
// this node, because the kubelet may log a new pod before the agent knows of it.
func (s *Store) trim() {
	for {
		total, largest := 0, s.buckets[0]
		for _, other := range s.buckets {
			if total += other.Len(); other.Len() > largest.Len() {
				largest = other
			}
		}
		if total <= maxSeries {
			return
		}
		key, e, _ := largest.RemoveOldest()
		if largest.local || !s.isLocal(e) {
			s.evicted.Add(1)
			return
		}
		s.bucket(largest.kind, true).Add(key, e)
	}
}

func (s *Store) isLocal(e *entry) bool {
	if s.Pods != nil && (e.sequence > s.localPods.sequence || s.sequence-s.localPods.sequence > relistAfter) {
		s.localPods = newLocalPods(s.Pods(), s.sequence)
	}
	return s.localPods.concernedBy(e.Signal)
}

// Evicted counts the series that were dropped because the Store was full.
func (s *Store) Evicted() uint64 { return s.evicted.Load() }

// Truncated counts the messages that reached the Joiner's length limit.
func (s *Store) Truncated() uint64 { return s.truncated.Load() }

// Series returns what is still retained at now, least recently repeated first.
func (s *Store) Series(now time.Time) []facts.Series {
	s.mu.Lock()
	defer s.mu.Unlock()
	var entries []*entry
	for _, bucket := range s.buckets {
		for _, key := range bucket.Keys() {
			if e, _ := bucket.Peek(key); now.Sub(e.Time).Abs() <= retention {
				entries = append(entries, e)
			} else {
				bucket.Remove(key)
			}
		}
	}
	slices.SortFunc(entries, func(a, b *entry) int { return cmp.Compare(a.sequence, b.sequence) })
	series := make([]facts.Series, len(entries))
	for i, e := range entries {
		e.clean()
		series[i] = e.Series
	}
	return series
}
