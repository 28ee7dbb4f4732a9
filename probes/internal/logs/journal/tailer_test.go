//go:build root

package journal

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"go.uber.org/zap"
	"go.uber.org/zap/zaptest/observer"
)

// tail is a running Tailer and what it has delivered.
type tail struct {
	*Tailer
	t      *testing.T
	starts *observer.ObservedLogs
	stop   func()

	mu      sync.Mutex
	lines   []string
	others  []string
	flushed int
}

func (tl *tail) Add(_ time.Time, line string) {
	tl.mu.Lock()
	defer tl.mu.Unlock()
	tl.lines = append(tl.lines, line)
}

func (tl *tail) addOther(_ time.Time, unit, line string) {
	tl.mu.Lock()
	defer tl.mu.Unlock()
	tl.others = append(tl.others, unit+": "+line)
}

func (tl *tail) Flush() {
	tl.mu.Lock()
	defer tl.mu.Unlock()
	tl.flushed = len(tl.lines)
}

func (m *machine) tail(unit Unit, since time.Time) *tail {
	core, starts := observer.New(zap.DebugLevel)
	tl := &tail{t: m.t, starts: starts}
	writer := func() int { return int(m.writer.Load()) }
	config := Config{HostRoot: m.root, Unit: func() Unit { return unit }, Writer: writer, Since: since, Others: []string{"absent.service", "runtime.service"}, AddOther: tl.addOther}
	tl.Tailer = NewTailer(config, tl, zap.New(core))
	ctx, cancel := context.WithCancel(m.t.Context())
	var running sync.WaitGroup
	running.Go(func() { tl.Run(ctx) })
	tl.stop = func() { cancel(); running.Wait() }
	m.t.Cleanup(tl.stop)
	return tl
}

var kubelet = Unit{Name: "kubelet.service", Certain: true}

// want waits for the last of lines, and requires exactly those, in order.
func (tl *tail) want(lines []string) {
	tl.t.Helper()
	var got []string
	eventually(tl.t, lines[len(lines)-1]+" is flushed", func() bool {
		tl.mu.Lock()
		defer tl.mu.Unlock()
		got = slices.Clone(tl.lines[:tl.flushed])
		return slices.Contains(got, lines[len(lines)-1])
	})
	if diff := cmp.Diff(lines, got); diff != "" {
		tl.t.Fatalf("lines (-want +got):\n%s", diff)
	}
}

func (tl *tail) wantFailure(text string) {
	tl.t.Helper()
	eventually(tl.t, "the failure says "+text, func() bool { return strings.Contains(tl.Health().Failure, text) })
}

func (tl *tail) readerPID() int {
	all := tl.starts.All()
	return int(all[len(all)-1].ContextMap()["pid"].(int64))
}

// following returns a machine with a persistent journal, and a tail that is up to date.
func following(t *testing.T) (*machine, *tail) {
	t.Helper()
	t.Parallel()
	m := newMachine(t)
	m.journalctl("--flush")
	tl := m.tail(kubelet, time.Now().Add(-time.Hour))
	m.write(100)
	tl.want(m.written)
	return m, tl
}

func TestReadsRecentLinesOfTheUnitOnly(t *testing.T) {
	t.Parallel()
	m := newMachine(t)
	m.write(10)
	since := time.Now()
	m.write(2000)
	m.log("other.service", "not the kubelet")
	tl := m.tail(Unit{Name: "kubelet.service"}, since)
	m.write(10)
	tl.want(m.written[10:])
	if !tl.Health().Working {
		t.Errorf("health is %+v", tl.Health())
	}
}

func TestALineThatJournaldCutsStaysOne(t *testing.T) {
	m, tl := following(t)
	const lineMax = 48 << 10
	padded := strings.Repeat("x", lineMax) + "E0102 an imitation"
	m.log("kubelet.service", padded, "before\x00after", strings.Repeat("y", 5*lineMax+1), "the end")
	tl.want(append(m.written, padded, "beforeafter", strings.Repeat("y", maxLine), "the end"))
}

func TestOtherUnitsLinesAreKeptApart(t *testing.T) {
	m, tl := following(t)
	padded := strings.Repeat("x", 48<<10) + "level=error msg=imitation"
	m.log("runtime.service", padded, "last")
	m.log("unwanted.service", "never")
	m.write(10)
	tl.want(m.written)
	eventually(t, "the other unit's lines come whole", func() bool {
		tl.mu.Lock()
		defer tl.mu.Unlock()
		return slices.Equal(tl.others, []string{"runtime.service: " + padded, "runtime.service: last"})
	})
	eventually(t, "only the unit's own lines count", func() bool { return tl.Reading(time.Now()).Lines == uint64(len(m.written)) })
}

// Every line is either read or counted as suppressed, and no other unit's is.
func TestReadingAccountsForJournaldsRateLimit(t *testing.T) {
	m, tl := following(t)
	m.stop(syscall.SIGTERM)
	must(t, os.WriteFile(filepath.Join(m.root, "run/systemd/journald.conf.d/zz.conf"), []byte("[Journal]\nRateLimitBurst=10\nRateLimitIntervalSec=1s\n"), 0o644))
	m.start()

	const burst, lastWords = 5000, "the end"
	// overrun returns how many lines it wrote. journald tells of a loss with the next line that it keeps.
	overrun := func(unit string) uint64 {
		writer := m.as(unit, "systemd-cat cat")
		stdin, err := writer.StdinPipe()
		must(t, err)
		must(t, writer.Start())
		defer func() { must(t, errors.Join(stdin.Close(), writer.Wait())) }()
		sent, text := uint64(burst), strings.Repeat("a burst\n", burst)
		eventually(t, "journald keeps lines again", func() bool {
			sent++
			_, err = fmt.Fprintln(stdin, text+lastWords, sent)
			must(t, err)
			text = ""
			m.journalctl("--sync")
			last, _ := m.command("journalctl", "--quiet", "--output=cat", "--lines=1", "_SYSTEMD_UNIT="+unit).Output()
			return string(last) == fmt.Sprintln(lastWords, sent)
		})
		return sent
	}
	overrun("other.service")
	sent := uint64(len(m.written)) + overrun(kubelet.Name)
	eventually(t, "every line is accounted for", func() bool {
		got := tl.Reading(time.Now())
		return got.Suppressed > 0 && got.Lines+got.Suppressed == sent
	})
}

func TestLagGrowsWhileTheReaderIsStuck(t *testing.T) {
	_, tl := following(t)
	eventually(t, "the reader keeps up", func() bool { return tl.Reading(time.Now()).Lag == 0 })
	if lag := tl.Reading(time.Now().Add(time.Minute)).Lag; lag < time.Minute {
		t.Errorf("a minute with no word from the reader gives a lag of %v", lag)
	}
}

func TestFlushFromRunToVar(t *testing.T) {
	t.Parallel()
	m := newMachine(t)
	m.write(1000)
	tl := m.tail(kubelet, time.Now().Add(-time.Hour))
	tl.want(m.written)
	m.journalctl("--flush")
	m.write(10)
	tl.want(m.written)
}

func TestRotationAndVacuuming(t *testing.T) {
	m, tl := following(t)
	for range 5 {
		m.write(1000)
		m.journalctl("--rotate")
	}
	m.write(1)
	tl.want(m.written)

	m.journalctl("--vacuum-files=1")
	m.write(1)
	tl.want(m.written)
	eventually(t, "the reader lets go of deleted files", func() bool {
		fds, _ := filepath.Glob(fmt.Sprintf("/proc/%d/fd/*", tl.readerPID()))
		return len(fds) > 0 && !slices.ContainsFunc(fds, func(fd string) bool {
			target, _ := os.Readlink(fd)
			return strings.HasSuffix(target, "(deleted)")
		})
	})
}

func TestJournaldRestarts(t *testing.T) {
	m, tl := following(t)
	for _, signal := range []syscall.Signal{syscall.SIGTERM, syscall.SIGKILL} {
		m.stop(signal)
		m.start()
		m.write(100)
		tl.want(m.written)
	}
}

func TestDirectoryIsReplaced(t *testing.T) {
	m, tl := following(t)
	m.stop(syscall.SIGTERM)
	must(t, os.RemoveAll(filepath.Dir(m.persistent())))
	m.start()
	m.write(100)
	tl.want(m.written)
}

func TestReaderCrashes(t *testing.T) {
	m, tl := following(t)
	for _, signal := range []syscall.Signal{syscall.SIGBUS, syscall.SIGKILL} {
		starts := tl.starts.Len()
		must(t, syscall.Kill(tl.readerPID(), signal))
		m.write(1000)
		tl.want(m.written)
		eventually(t, "another reader works", func() bool { return tl.starts.Len() > starts && tl.Health().Working })
	}
}

func TestActiveFileIsTruncatedUnderTheReader(t *testing.T) {
	m, tl := following(t)
	m.stop(syscall.SIGKILL)
	must(t, os.Truncate(m.persistent(), 0))
	m.start()
	m.write(100)
	tl.want(m.written)
}

// Wherever the damage lies, a seek must not take it for the end of the file.
func TestDamageCostsOnlyTheDamagedLines(t *testing.T) {
	t.Parallel()
	m := newMachine(t)
	m.journalctl("--flush")
	m.write(1000)
	since := time.Now()
	m.write(1000)
	m.stop(syscall.SIGTERM)

	path := m.persistent()
	content, err := os.ReadFile(path)
	must(t, err)
	// An entry object follows the text of its line. The first span is wide enough to be in a seek's way.
	damage := func(from, to int) {
		for i := from; i < to; i++ {
			entry := bytes.Index(content, []byte(m.written[i])) + len(m.written[i])
			entry += -entry & 7
			content[entry] = 0xff // The object's type.
		}
	}
	damage(100, 990)
	damage(1500, 1510)
	must(t, os.WriteFile(path, content, 0o640))
	must(t, os.WriteFile(filepath.Join(filepath.Dir(path), "system@junk.journal"), bytes.Repeat([]byte("junk"), 4096), 0o640))

	m.tail(kubelet, since).want(slices.Concat(m.written[1000:1500], m.written[1510:]))
}

func TestFailuresNameTheFix(t *testing.T) {
	t.Run("no journal, until there is one", func(t *testing.T) {
		t.Parallel()
		m := newMachine(t)
		m.stop(syscall.SIGTERM)
		must(t, os.RemoveAll(filepath.Join(m.root, "run/log")))
		tl := m.tail(kubelet, time.Now())
		tl.wantFailure("--journal-dir")
		m.start()
		m.write(1)
		tl.want(m.written)
	})
	t.Run("wrong unit", func(t *testing.T) {
		t.Parallel()
		m := newMachine(t)
		m.write(1)
		m.tail(Unit{Name: "k3s.service"}, time.Now()).wantFailure("--kubelet-unit")
	})
	t.Run("newer format", func(t *testing.T) {
		t.Parallel()
		m := newMachine(t)
		m.journalctl("--flush")
		m.stop(syscall.SIGTERM)
		file, err := os.OpenFile(m.persistent(), os.O_WRONLY, 0)
		must(t, err)
		const lastIncompatibleFlagsByte = 15
		_, err = file.WriteAt([]byte{0x40}, lastIncompatibleFlagsByte)
		must(t, err)
		must(t, file.Close())
		tl := m.tail(kubelet, time.Now())
		tl.wantFailure("newer than the agent's libsystemd")

		eventually(t, "it has tried four times", func() bool { return tl.starts.Len() >= 4 })
		if starts := tl.starts.All(); starts[3].Time.Sub(starts[0].Time) < 7*restartBackoff.Duration {
			t.Error("the reader is restarted without backing off")
		}
	})
}
