//go:build linux && cgo

package reader

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"syscall"
	"time"

	"github.com/coreos/go-systemd/v22/sdjournal"
)

// open returns a reader at the requested position. Its handle stays open until the process ends.
func open(req Request) (*follower, error) {
	if err := checkFormat(filepath.Join(req.Source.Dir, ActiveFile)); err != nil {
		return nil, err
	}
	journal, err := sdjournal.NewJournalFromDir(req.Source.Dir)
	if err != nil {
		return nil, Unreadable(err)
	}
	r := &follower{journal: journal, dir: req.Source.Dir, at: req.After, others: req.Others, unitField: unitPrefix + req.Source.Unit.Name}
	// The first wait makes libsystemd watch for new and deleted files.
	if err := r.wait(0); err != nil {
		return nil, err
	}
	if !req.Source.Unit.Certain && !r.unitHasLogged() {
		return nil, fmt.Errorf("the journal in %s has no line from %s: name the kubelet's unit with --kubelet-unit, or its log with --kubelet-log-file",
			req.Source.Dir, req.Source.Unit.Name)
	}
	return r, r.seek()
}

// checkFormat opens one file by name. When libsystemd opens a directory, it silently skips the files that it cannot read.
func checkFormat(path string) error {
	journal, err := sdjournal.NewJournalFromFiles(path)
	var errno syscall.Errno
	switch {
	case err == nil:
		return journal.Close()
	case !errors.As(err, &errno):
		return fmt.Errorf("cannot load libsystemd.so.0; install libsystemd: %w", err)
	case errno == syscall.EPROTONOSUPPORT:
		return fmt.Errorf("%s is in a format newer than the agent's libsystemd: build the image on a newer base", path)
	case errors.Is(errno, os.ErrPermission):
		return Unreadable(err)
	default:
		return nil // The file is damaged or was just rotated. The others are still worth reading.
	}
}

func (r *follower) unitHasLogged() bool {
	defer r.journal.FlushMatches()
	if r.journal.AddMatch(r.unitField) != nil {
		return false
	}
	return hasNext(r.journal)
}

// seek goes to r.at.
func (r *follower) seek() (err error) {
	r.replaying, r.replayed = true, 0
	switch {
	case !canBisect(r.dir, r.at.Micros):
		err = r.journal.SeekHead()
	case r.at.Cursor != "" && r.journal.SeekCursor(r.at.Cursor) == nil && hasNext(r.journal) && r.journal.TestCursor(r.at.Cursor) == nil:
		r.replaying = false
	default:
		err = r.journal.SeekRealtimeUsec(r.at.Micros)
	}
	if err != nil {
		return Unreadable(err)
	}
	return nil
}

// canBisect reports whether a seek to that time works in every file that has later entries.
// A seek that lands on a damaged entry skips the rest of the file.
func canBisect(dir string, micros uint64) bool {
	files, _ := os.ReadDir(dir) // It was opened a moment ago.
	for _, file := range files {
		if info, err := file.Info(); err != nil || info.ModTime().Add(time.Minute).Before(time.UnixMicro(int64(micros))) {
			continue
		}
		if path := filepath.Join(dir, file.Name()); newestIn(path) >= micros && !seekFinds(path, micros) {
			return false
		}
	}
	return true
}

func seekFinds(path string, micros uint64) bool {
	journal, err := sdjournal.NewJournalFromFiles(path)
	if err != nil {
		return false
	}
	defer func() { _ = journal.Close() }()
	return journal.SeekRealtimeUsec(micros) == nil && hasNext(journal)
}

// lastEntry caches the result of newestIn until the file changes.
type lastEntry struct {
	file   os.FileInfo
	micros uint64
}

func (l *lastEntry) of(path string) uint64 {
	file, err := os.Stat(path)
	if err != nil {
		return 0
	}
	if l.file == nil || !os.SameFile(file, l.file) || !file.ModTime().Equal(l.file.ModTime()) {
		l.file, l.micros = file, newestIn(path)
	}
	return l.micros
}

// newestIn returns the time of a file's last entry, or 0 if it has none that can be read.
func newestIn(path string) uint64 {
	journal, err := sdjournal.NewJournalFromFiles(path)
	if err != nil {
		return 0
	}
	defer func() { _ = journal.Close() }()
	if journal.SeekTail() != nil {
		return 0
	}
	if moved, err := journal.Previous(); err != nil || moved == 0 {
		return 0
	}
	micros, _ := journal.GetRealtimeUsec()
	return micros
}

func hasNext(journal *sdjournal.Journal) bool {
	moved, err := journal.Next()
	return err == nil && moved > 0
}
