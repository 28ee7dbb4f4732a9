// Package journal follows one systemd unit's log, and passes on the lines of a few others that it comes across.
//
// libsystemd maps the journal's files into memory, so a file that shrinks under
// it kills the process with SIGBUS. It therefore runs in a child process, a copy
// of this executable, which is started again after the last line delivered.
//
// A quiet kubelet and a stuck journald leave the journal alike, so journald is also checked from outside: its process must
// not be stopped, and must read the kubelet's socket. The latter needs SYS_PTRACE and unix_diag.
package journal

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"math"
	"sync"
	"time"

	"go.uber.org/zap"
	"k8s.io/apimachinery/pkg/util/wait"

	"github.com/nodesleuth/nodesleuth/probes/facts"
	"github.com/nodesleuth/nodesleuth/probes/internal/logs/journal/reader"
	"github.com/nodesleuth/nodesleuth/probes/resident"
)

const (
	// stuckAfter is how long a reader may be silent before it is killed.
	stuckAfter = 2 * reader.IdlePeriod
	// maxLine bounds a line that is put together from several entries.
	maxLine = 64 << 10
	// A batch of burstSize begins or extends a burst. Otherwise collections would take a tenth of each line's CPU.
	burstSize, burstSpan = 256 << 10, 2 * time.Second
)

var restartBackoff = wait.Backoff{Duration: 250 * time.Millisecond, Factor: 2, Steps: math.MaxInt, Cap: 16 * time.Second}

// Config says what to follow.
type Config struct {
	// HostRoot is where the host's /var/log and /run/log are found.
	HostRoot string
	// Dir is the journal's path on the host. Empty means the one in use.
	Dir string
	// Unit returns the unit to follow. It is called every few seconds.
	Unit func() Unit
	// Writer returns the process whose standard error is the unit's stream to journald, or 0. It is called every few seconds.
	Writer func() int
	// Since is the time of the oldest line wanted.
	Since time.Time
	// Others are more units, whose lines go to AddOther as the Sink's go to Add. They need not exist, and have no part in Health or Reading.
	Others   []string
	AddOther func(at time.Time, unit, line string)
}

// Sink receives lines in order, each once, from the goroutine that called Run.
type Sink interface {
	Add(at time.Time, line string)
	// Flush says that the log has gone quiet.
	Flush()
}

// Tailer follows the journal.
type Tailer struct {
	config Config
	sink   Sink
	log    *zap.Logger
	at     reader.Position
	// cut has the start of each line whose next entry is still to come, by its Other.
	cut map[string]reader.Line

	mu sync.Mutex
	// health is the reader's, and journald is that of the daemon.
	health, journald facts.Health
	reading          facts.LogReading
	// reached is the time up to which the journal has been read. keptUp is true if there was nothing more at that time.
	reached time.Time
	keptUp  bool
	// newest is the time of the last entry read. It is zero until the reader has first caught up.
	newest time.Time
}

// NewTailer returns a Tailer that does nothing until Run.
func NewTailer(config Config, sink Sink, log *zap.Logger) *Tailer {
	return &Tailer{config: config, sink: sink, log: log, cut: map[string]reader.Line{}, reached: config.Since, at: reader.Position{Micros: uint64(config.Since.UnixMicro())}}
}

// Health is warming up until the lines since Config.Since have been delivered, and journald is known to take more.
func (t *Tailer) Health() facts.Health {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.health.Working || t.journald.Failure != "" {
		return t.journald
	}
	return t.health
}

// Reading returns the counts of lines and the lag, which keeps growing while the reader is dead or stuck.
func (t *Tailer) Reading(now time.Time) facts.LogReading {
	t.mu.Lock()
	defer t.mu.Unlock()
	reading := t.reading
	if lag := now.Sub(t.reached); !t.keptUp || !t.health.Working || lag > reader.IdlePeriod+reader.CheckGap {
		reading.Lag = max(0, lag)
	}
	return reading
}

func (t *Tailer) count(b reader.Batch, now time.Time) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.reading.Lines += uint64(b.Own)
	t.reading.Suppressed += b.Suppressed
	if b.CaughtUp || !t.newest.IsZero() {
		t.newest = time.UnixMicro(int64(b.End.Micros))
	}
	if t.reached, t.keptUp = now, b.CaughtUp; !b.CaughtUp {
		t.reached = time.UnixMicro(int64(b.End.Micros))
	}
}

func (t *Tailer) record(err error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.health = t.health.After(err, time.Now())
}

// Run follows the journal until ctx ends. Failures show in Health, and are retried.
func (t *Tailer) Run(ctx context.Context) {
	var watching sync.WaitGroup
	defer watching.Wait()
	watching.Go(func() { t.watchJournald(ctx) })
	for backoff := restartBackoff; ; {
		started := time.Now()
		err := t.follow(ctx)
		if ctx.Err() != nil {
			return
		}
		if err != nil {
			t.record(err)
		}
		if time.Since(started) > backoff.Cap {
			backoff = restartBackoff
		}
		select {
		case <-ctx.Done():
			return
		case <-time.After(backoff.Step()):
		}
	}
}

// follow runs one reader. It returns nil when there is a different source to follow.
func (t *Tailer) follow(ctx context.Context) error {
	from, err := t.locate()
	if err != nil {
		return err
	}
	ctx, kill := context.WithCancel(ctx)
	defer kill()
	child, err := reader.Follow(ctx, reader.Request{Source: from, Others: t.config.Others, After: t.at})
	if err != nil {
		return err
	}
	var crash firstLine
	child.Stderr = &crash
	output, err := child.StdoutPipe()
	if err == nil {
		err = reader.Start(child)
	}
	if err != nil {
		return fmt.Errorf("cannot start the journal reader: %w", err)
	}
	t.log.Debug("started the journal reader", zap.String("dir", from.Dir), zap.String("unit", from.Unit.Name), zap.Int("pid", child.Process.Pid))

	watchdog := time.AfterFunc(stuckAfter, kill)
	defer watchdog.Stop()
	err = t.deliver(reader.Receiver(output), from, watchdog)
	kill()
	exit := child.Wait()
	if errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) {
		return fmt.Errorf("the journal reader died (%w) %s; if this goes on, check the journal with journalctl --verify", exit, crash.text)
	}
	return err
}

func (t *Tailer) deliver(receive func() (reader.Batch, error), from reader.Source, watchdog *time.Timer) error {
	checked := time.Now()
	var burst resident.Burst
	var burstEnd time.Time
	defer burst.Set(false)
	for {
		b, err := receive()
		if err != nil {
			return err
		}
		if b.Failure != "" {
			return errors.New(b.Failure)
		}
		watchdog.Reset(stuckAfter)
		if b.Size >= burstSize {
			burstEnd = time.Now().Add(burstSpan)
		}
		burst.Set(!b.Idle && time.Now().Before(burstEnd))
		for l := range b.Lines() {
			t.add(l)
		}
		if b.Idle {
			t.sink.Flush()
		}
		t.at = b.End
		t.count(b, time.Now())
		if !b.CaughtUp {
			continue
		}
		if !t.health.Working { // Only this goroutine changes it.
			t.sink.Flush() // The last line may be the only evidence.
			t.record(nil)
		}
		if time.Since(checked) >= reader.CheckGap {
			// An error here is most likely a rotation in progress.
			if current, err := t.locate(); err == nil && current != from {
				return nil
			}
			checked = time.Now()
		}
	}
}

// add rejoins the lines that journald cut. Otherwise a pod could pad its text so that a part of it starts a line.
func (t *Tailer) add(l reader.Line) {
	if start, ok := t.cut[l.Other]; ok {
		l.Micros, l.Text = start.Micros, start.Text+l.Text[:min(len(l.Text), max(0, maxLine-len(start.Text)))]
		delete(t.cut, l.Other)
	}
	switch at := time.UnixMicro(int64(l.Micros)); {
	case l.Cut:
		t.cut[l.Other] = l
	case l.Other != "":
		t.config.AddOther(at, l.Other, l.Text)
	default:
		t.sink.Add(at, l.Text)
	}
}

// firstLine keeps the first line that is written to it. In a crash dump, that line names the signal.
type firstLine struct{ text string }

func (f *firstLine) Write(p []byte) (int, error) {
	if f.text == "" {
		_, token, _ := bufio.ScanLines(p[:min(len(p), 200)], true)
		f.text = string(token)
	}
	return len(p), nil
}
