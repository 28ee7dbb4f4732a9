package runtimelog

import (
	"strings"
	"sync"
	"time"

	"github.com/hashicorp/golang-lru/v2/simplelru"

	"github.com/nodesleuth/nodesleuth/probes/facts"
	"github.com/nodesleuth/nodesleuth/probes/quote"
)

// Units are the runtimes' systemd units. docker.service is left out: with the journald log driver, it also has all that containers print.
var Units = []string{"containerd.service", "crio.service", "cri-docker.service", "snap.microk8s.daemon-containerd.service"}

const (
	// maxSeries is enough for 250 pods with two errors each.
	maxSeries = 512
	// maxLiveIDs is enough for the sandboxes and containers of 250 pods, and CRI-O's latest requests. It takes about 700 kB.
	maxLiveIDs = 2048
)

// Store folds a running runtime's errors into series, and drops a series when its call succeeds. It is safe for concurrent use.
// It is apart from the kubelet's Store, so that the runtime cannot crowd out the kubelet's errors.
type Store struct {
	mu     sync.Mutex
	reader *Reader
	series *simplelru.LRU[seriesKey, facts.Series]
}

type seriesKey struct {
	awaits  Success
	pattern string
}

// NewStore returns an empty Store.
func NewStore(patterns facts.ErrorPatterns) *Store {
	series, _ := simplelru.NewLRU[seriesKey, facts.Series](maxSeries, nil) // Fails only for a size below 1.
	return &Store{reader: NewReader(patterns, maxLiveIDs), series: series}
}

// Add takes the next line of one of the Units, and reports whether it is an error.
func (s *Store) Add(at time.Time, unit, text string) bool {
	line, ok := Decode(text)
	if !ok {
		return false
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	reading := s.reader.Read(ProgramOf(unit), line)
	for _, success := range reading.Reached {
		s.end(success)
	}
	if reading.Kind != facts.OtherError {
		return false
	}
	key, signal := seriesKey{reading.Awaits, reading.Pattern}, reading.Signal
	signal.Time, signal.Error = at, quote.Clean(signal.Error)
	clone(&signal.Error, &signal.Pod.Namespace, &signal.Pod.Name, &signal.Pod.UID, &key.awaits.namespace, &key.awaits.pod, &key.awaits.subject)
	series, known := s.series.Get(key)
	if !known || at.Sub(series.Time).Abs() > signal.Kind.MaxQuiet() || series.Pod != signal.Pod {
		series = facts.Series{First: at}
	}
	series.Signal, series.Count = signal, series.Count+1
	s.series.Add(key, series)
	return true
}

func (s *Store) end(success Success) {
	if s.series.Len() == 0 {
		return
	}
	s.series.Remove(seriesKey{awaits: success})
	for _, pattern := range s.reader.patterns {
		s.series.Remove(seriesKey{success, pattern.Name})
	}
}

// Series returns those that may still be repeated at now, least recently repeated first.
func (s *Store) Series(now time.Time) []facts.Series {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, key := range s.series.Keys() {
		if series, _ := s.series.Peek(key); now.Sub(series.Time).Abs() > series.Kind.MaxQuiet() {
			s.series.Remove(key)
		}
	}
	return s.series.Values()
}

// clone copies strings, so that keeping them does not keep their line.
func clone(texts ...*string) {
	for _, text := range texts {
		*text = strings.Clone(*text)
	}
}
