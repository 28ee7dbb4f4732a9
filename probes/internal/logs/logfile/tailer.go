// Package logfile follows a log file across rotation, on a host that has no journal for it.
//
// It reads a renamed file to its end, and takes the lines that it missed from the copy of a truncated one. It reads a
// deleted file until that has been quiet for a minute. At the start it looks back 10 minutes, into the last rotated file
// too.
package logfile

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	securejoin "github.com/cyphar/filepath-securejoin"
	"k8s.io/apimachinery/pkg/util/wait"

	"github.com/nodesleuth/nodesleuth/probes/facts"
)

const (
	pollPeriod = time.Second
	// deletedGrace is how long a deleted file stays open after its last line, if no new file takes its name.
	deletedGrace = time.Minute
)

// Config says what to follow.
type Config struct {
	// Roots are the places where the host's / may be seen. The first that has the file is used.
	Roots []string
	// Path is the file's path on the host.
	Path string
	// Since is the time of the oldest line wanted.
	Since time.Time
}

// Sink receives lines in order, each once, from the goroutine that called Run.
type Sink interface {
	// Add gets the file's modification time. For a line that was there at the start, it gets the line's own time.
	Add(at time.Time, line string)
	// Flush says that the log has gone quiet.
	Flush()
}

// Tailer follows a file. It keeps that file open, and no directory.
type Tailer struct {
	config Config
	sink   Sink

	file     *os.File
	position cursor
	// grew is when the file last had something new.
	grew       time.Time
	hasHistory bool
	lines      atomic.Uint64

	mu     sync.Mutex
	health facts.Health
	// reached is when the last poll that read to the end of the file began.
	reached time.Time
}

// NewTailer returns a Tailer that does nothing until Run.
func NewTailer(config Config, sink Sink) *Tailer {
	return &Tailer{config: config, sink: sink, reached: config.Since}
}

// Health is warming up until the lines since Config.Since have been delivered.
func (t *Tailer) Health() facts.Health {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.health
}

// Reading returns the count of lines and the lag, which keeps growing while the file cannot be read.
func (t *Tailer) Reading(now time.Time) facts.LogReading {
	t.mu.Lock()
	defer t.mu.Unlock()
	reading := facts.LogReading{Lines: t.lines.Load()}
	if lag := now.Sub(t.reached); lag > 2*pollPeriod {
		reading.Lag = lag
	}
	return reading
}

// Run follows the file until ctx ends. Failures show in Health, and are retried.
func (t *Tailer) Run(ctx context.Context) {
	defer t.close()
	wait.NonSlidingUntilWithContext(ctx, func(context.Context) {
		began := time.Now()
		err := t.poll()
		if t.grew.Before(began) || !t.Health().Working {
			t.sink.Flush()
		}
		t.mu.Lock()
		if t.health = t.health.After(t.explain(err), time.Now()); err == nil {
			t.reached = began
		}
		t.mu.Unlock()
	}, pollPeriod)
}

func (t *Tailer) poll() error {
	// The name is looked up first, so that all that was written before a rotation is read from the old file.
	path, named, missing := t.locate()
	if t.file != nil {
		held, err := t.drain(path)
		switch {
		case err != nil:
			t.close()
			t.hasHistory, t.config.Since = false, t.grew
			return err
		case missing == nil && !os.SameFile(held, named) && (named.Size() > 0 || isDeleted(held)):
			// Until the new file has a line, the writer may still have the old one open.
			t.position.finish(t.deliverAt(held.ModTime()))
			t.close()
		case missing != nil && isDeleted(held) && time.Since(t.grew) > deletedGrace:
			t.close()
		case errors.Is(missing, fs.ErrNotExist): // Talos makes the next file only for the next line.
			return nil
		default:
			return missing
		}
	}
	if missing != nil {
		return missing
	}
	return t.open(path)
}

func (t *Tailer) open(path string) (err error) {
	if t.file, err = openFile(path); err != nil {
		return err
	}
	t.position, t.grew = cursor{}, time.Now()
	if t.hasHistory {
		_, err = t.drain(path)
		return err
	}
	if err = t.readHistory(path); err != nil {
		t.close()
	}
	t.hasHistory = err == nil
	return err
}

// drain delivers what is new in the open file.
func (t *Tailer) drain(path string) (fs.FileInfo, error) {
	for {
		info, err := t.file.Stat()
		if err != nil {
			return nil, err
		}
		if !t.position.isIn(t.file) {
			t.finishInCopy(path)
			t.position = cursor{}
		}
		if info.Size() <= t.position.offset {
			return info, nil
		}
		t.grew = time.Now()
		// If a truncation cuts this read short, the loop finds the rest in the copy.
		if whole, err := t.position.readTo(t.file, info.Size(), t.deliverAt(info.ModTime())); whole || err != nil {
			return info, err
		}
	}
}

func (t *Tailer) deliverAt(at time.Time) func(string) {
	return func(line string) { t.deliver(at, line) }
}

func (t *Tailer) deliver(at time.Time, line string) {
	t.lines.Add(1)
	t.sink.Add(at, line)
}

func (t *Tailer) close() {
	if t.file != nil {
		_ = t.file.Close() // It was only read.
		t.file = nil
	}
}

var errNotRegular = errors.New("it is not a regular file")

// locate finds the file under the first root that has it. If none has, any other error is preferred to "not found".
func (t *Tailer) locate() (string, fs.FileInfo, error) {
	var first error
	for _, root := range t.config.Roots {
		path, err := securejoin.SecureJoin(root, t.config.Path)
		var info fs.FileInfo
		if err == nil {
			info, err = os.Stat(path)
		}
		if err == nil && !info.Mode().IsRegular() {
			err = errNotRegular
		}
		if err == nil {
			return path, info, nil
		}
		if first == nil || errors.Is(first, fs.ErrNotExist) {
			first = err
		}
	}
	return "", nil, first
}

// openFile does not block, even if a named pipe has just replaced the file.
func openFile(path string) (*os.File, error) {
	return os.OpenFile(path, os.O_RDONLY|syscall.O_NONBLOCK, 0)
}

func isDeleted(info fs.FileInfo) bool {
	stat, ok := info.Sys().(*syscall.Stat_t)
	return ok && stat.Nlink == 0
}

func (t *Tailer) explain(err error) error {
	switch {
	case err == nil:
		return nil
	case errors.Is(err, fs.ErrNotExist):
		return fmt.Errorf("the host has no %s: name the kubelet's log with --kubelet-log-file", t.config.Path)
	case errors.Is(err, errNotRegular):
		return fmt.Errorf("%s is not a regular file: name the kubelet's log with --kubelet-log-file", t.config.Path)
	case errors.Is(err, fs.ErrPermission):
		return fmt.Errorf("cannot read %s: run as root with SYS_PTRACE, unconfined by AppArmor and SELinux: %w", t.config.Path, err)
	default:
		return fmt.Errorf("cannot read %s: %w", t.config.Path, err)
	}
}
