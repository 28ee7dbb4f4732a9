// Package history keeps a node's findings, and the Events that are yet to be written, in one bounded file.
//
// The history lives in memory, and one goroutine copies it to the disk after each change. So a disk that is full or hung
// holds up neither the loop nor an answer, and an agent at rest neither writes nor wakes for it.
package history

import (
	"cmp"
	"context"
	"errors"
	"io/fs"
	"reflect"
	"slices"
	"sync"
	"syscall"
	"time"

	"go.uber.org/zap"
	"golang.org/x/time/rate"

	"github.com/nodesleuth/nodesleuth/agent/api"
	"github.com/nodesleuth/nodesleuth/agent/diagnose"
	"github.com/nodesleuth/nodesleuth/agent/internal/episode"
	"github.com/nodesleuth/nodesleuth/probes/retry"
)

const (
	// After a burst, writes are writeGap apart, however fast findings come.
	writeBurst, writeGap = 12, 15 * time.Second
	// The pause after a failed write doubles.
	minPause, maxPause = 10 * time.Second, time.Minute
	// diskPatience is how long anyone waits for the disk. The pod's grace period has room for it.
	diskPatience = 1500 * time.Millisecond
	// hungAfter is how long a write must have taken for an answer to mention it.
	hungAfter = 10 * time.Second
)

// Store is one agent's history. It is safe for concurrent use.
type Store struct {
	// disk is nil if the history is kept only in memory.
	disk    disk
	log     *zap.Logger
	started time.Time
	// changed wakes the writer. loaded is closed once the file has been read.
	changed, loaded chan struct{}

	mu     sync.Mutex
	ledger ledger
	// pending is as of the last Record, and restored is what the loop has yet to take of the file's.
	pending, restored []episode.Saved
	// saved is when Record last asked for a write.
	saved time.Time
	// writing is when the write that is under way began. failure is why the last one failed.
	writing time.Time
	failure error
}

// NewStore opens nothing. If dir is empty, the history is kept only in memory.
func NewStore(dir, node string, now time.Time, log *zap.Logger) *Store {
	s := &Store{log: log, started: whole(now), changed: make(chan struct{}, 1), loaded: make(chan struct{}), ledger: ledger{node: node, began: whole(now)}}
	if dir == "" {
		s.failure = errors.New("it is kept only in memory")
		close(s.loaded)
	} else {
		s.disk = directory(dir)
	}
	return s
}

// Run keeps the file until ctx ends, and then waits a moment for a last write. Only the agent that holds the node's lock may call it.
func (s *Store) Run(ctx context.Context) {
	if s.disk == nil {
		return
	}
	done := make(chan struct{})
	go func() {
		defer close(done)
		s.keep(ctx)
	}()
	<-ctx.Done()
	select {
	case <-done:
	case <-time.After(diskPatience):
		s.log.Warn("the disk does not answer, so the latest of the history may be lost")
	}
}

// keep is all that touches the disk.
func (s *Store) keep(ctx context.Context) {
	keepOld := s.inherit(load(s.disk, s.ledger.node))
	limiter, backoff := rate.NewLimiter(rate.Every(writeGap), writeBurst), retry.Doubling(minPause, maxPause)
	for limiter.Wait(ctx) == nil {
		var again <-chan time.Time
		switch err := s.write(keepOld, false); {
		case err == nil:
			keepOld, backoff = false, retry.Doubling(minPause, maxPause)
		case !errors.Is(err, syscall.EROFS) && !errors.Is(err, fs.ErrPermission): // These do not pass with time.
			again = time.After(backoff.Step())
		}
		select {
		case <-ctx.Done():
		case <-s.changed:
		case <-again:
		}
	}
	_ = s.write(keepOld, true) // It logs its failure.
}

// inherit reports whether the file should be kept, because some of it could not be read.
func (s *Store) inherit(old contents) bool {
	defer close(s.loaded)
	if old.fault != "" {
		s.log.Warn("the history may lack findings; the agent goes on with what it could read", zap.String("cause", old.fault))
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.ledger.inherit(old, s.started)
	s.ledger.noteRestart(old, s.started)
	s.restored = old.pending
	return old.fault != ""
}

// contents returns a copy.
func (s *Store) contents(now time.Time, stopping bool) contents {
	s.mu.Lock()
	defer s.mu.Unlock()
	c := contents{
		header: header{Node: s.ledger.node, Began: s.ledger.began, Written: whole(now), Stopped: stopping},
		gaps:   slices.Clone(s.ledger.gaps), pending: slices.Concat(s.pending, s.restored),
	}
	for _, e := range s.ledger.entries {
		c.entries = append(c.entries, new(*e))
	}
	return c
}

func (s *Store) write(keepOld, stopping bool) error {
	s.mu.Lock()
	s.writing = time.Now()
	s.mu.Unlock()

	content, err := s.contents(time.Now(), stopping).encode()
	if err == nil {
		err = s.disk.write(content, keepOld)
	}

	s.mu.Lock()
	failedBefore := s.failure != nil
	s.writing, s.failure = time.Time{}, err
	s.mu.Unlock()
	if err != nil && !failedBefore {
		s.log.Warn("cannot save the history, so it would not survive a restart; see --history-dir", zap.Error(err))
	} else if err == nil && failedBefore {
		s.log.Info("the history is saved again")
	}
	return err
}

// Restored implements report.Store.
func (s *Store) Restored() []episode.Saved {
	s.mu.Lock()
	defer s.mu.Unlock()
	restored := s.restored
	s.pending, s.restored = slices.Concat(s.pending, restored), nil
	return restored
}

// Record implements report.Store.
func (s *Store) Record(episodes *episode.Tracker, diagnosis diagnose.Diagnosis, now time.Time) {
	pending := episodes.Save()
	s.mu.Lock()
	defer s.mu.Unlock()
	s.ledger.record(episodes, diagnosis, now)
	isStale := now.Sub(s.saved) >= episode.SaveEvery && len(episodes.Active()) > 0
	if s.ledger.changed || isStale || !slices.EqualFunc(pending, s.pending, isSameButSeen) {
		s.ledger.changed, s.saved = false, now
		select {
		case s.changed <- struct{}{}:
		default:
		}
	}
	s.pending = pending
}

func isSameButSeen(a, b episode.Saved) bool {
	a.Seen = b.Seen
	return reflect.DeepEqual(a, b)
}

// History answers from memory. An agent that has only just started first waits a moment for its file.
func (s *Store) History(query api.HistoryQuery, now time.Time) api.History {
	isLoaded := true
	select {
	case <-s.loaded:
	case <-time.After(diskPatience):
		isLoaded = false
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	h := s.ledger.history(query, now)
	switch {
	case !isLoaded:
		h.Gaps = append(h.Gaps, api.HistoryGap{Kind: api.GapDamaged, Since: h.Began, Until: h.Began, Because: "its file has not been read, as the disk does not answer"})
		h.Unsaved = "the disk does not answer"
	case !s.writing.IsZero() && now.Sub(s.writing) >= hungAfter:
		h.Unsaved = "the disk does not answer"
	case s.failure != nil:
		h.Unsaved = s.failure.Error()
	}
	return h
}

// Read returns the history in a directory without an agent, and changes nothing there. The file's own name for the node
// comes first, as the caller's may be a guess. Its errors are for a file that is missing, or a disk that is hung.
func Read(dir, node string, now time.Time) (api.History, error) {
	read := make(chan contents, 1)
	go func() { read <- load(directory(dir), "") }()
	select {
	case <-time.After(diskPatience):
		return api.History{}, errors.New("the disk with " + dir + " does not answer")
	case old := <-read:
		if old.header.Version == 0 && len(old.entries) == 0 {
			return api.History{}, errors.New(cmp.Or(old.fault, "no agent has left a file in "+dir))
		}
		l := ledger{node: cmp.Or(old.header.Node, node), began: whole(now)}
		l.inherit(old, now)
		// Whether an agent still runs is not known here.
		if old.header.Stopped {
			l.addGap(api.HistoryGap{Kind: api.GapStopped, Since: old.header.Written})
		}
		l.noteRestart(contents{fault: old.fault}, whole(now))
		return l.history(api.HistoryQuery{}, now), nil
	}
}
