package kernellog

import (
	"bytes"
	"fmt"
	"testing"
	"time"
)

// ringOf answers as syslog(2) does: with the newest whole lines that fit.
func ringOf(ring *[]byte) func([]byte) (int, error) {
	return func(buffer []byte) (int, error) {
		text := *ring
		for len(text) > len(buffer) {
			_, text, _ = bytes.Cut(text, []byte("\n"))
		}
		return copy(buffer, text), nil
	}
}

func TestEachLineOnce(t *testing.T) {
	booted := time.Date(2030, 1, 2, 3, 0, 0, 0, time.UTC)
	var ring []byte
	written := 0
	follower := newFollower(booted, ringOf(&ring))
	for pass, count := range []int{600, 0, 3, 1000, 0} {
		for range count {
			// The log's clock has fallen far behind.
			ring = fmt.Appendf(ring, "<3>[%5d.0] I/O error, dev sdb, sector %[1]d\n<6>[%5[1]d.1] eth0: link is up\n", written)
			written++
		}
		now := booted.Add(time.Duration(pass+1) * time.Hour)
		lines := follower.poll(now).Lines
		last := lines[len(lines)-1]
		if len(lines) != written || last.Text != fmt.Sprint("I/O error, dev sdb, sector ", written-1) {
			t.Fatalf("pass %d: %d lines of %d, ending in %q", pass, len(lines), written, last.Text)
		}
		if pass > 0 && count > 0 && !last.Time.Equal(now) {
			t.Errorf("pass %d: a new line is dated %v", pass, last.Time)
		}
	}
	ring = append(ring, bytes.Repeat([]byte("<3>[9999.0] rbd: flood\n"), 2*maxLines)...)
	if got := follower.poll(booted.Add(24 * time.Hour)); len(got.Lines) != maxLines || got.Dropped != maxLines || got.Overruns != 0 {
		t.Errorf("a flood left %d lines, with %d dropped and %d overruns", len(got.Lines), got.Dropped, got.Overruns)
	}
}

func TestEachOverrunIsCountedOnce(t *testing.T) {
	var ring []byte
	follower := newFollower(time.Now(), ringOf(&ring))
	for i, step := range []struct {
		ring     string
		overruns uint64
	}{
		{"<6>[1.0] a\n", 0},
		{"<6>[1.0] a\n<6>[2.0] b\n", 0},
		{"<6>[4.0] d\n", 1},
		{"", 2},
		{"", 2},
		{"<6>[5.0] e\n", 2},
	} {
		ring = []byte(step.ring)
		if got := follower.poll(time.Now()).Overruns; got != step.overruns {
			t.Errorf("step %d: %d overruns, want %d", i, got, step.overruns)
		}
	}
}

func TestAQuietLogIsReadOnceAMinute(t *testing.T) {
	var reads int
	booted := time.Unix(0, 0)
	f := newFollower(booted, func([]byte) (int, error) { reads++; return 0, nil })
	for _, step := range []struct {
		second int
		quiet  bool
		reads  int
	}{{0, true, 1}, {4, true, 1}, {8, false, 2}, {64, true, 2}, {68, true, 3}} {
		f.isQuiet = func() bool { return step.quiet }
		if f.poll(booted.Add(time.Duration(step.second) * time.Second)); reads != step.reads || !f.health.Working {
			t.Errorf("%+v: got %d reads, and %+v", step, reads, f.health)
		}
	}
}
