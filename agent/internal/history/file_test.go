package history

import (
	"bytes"
	"context"
	"encoding/json"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/google/go-cmp/cmp"
	"go.uber.org/zap"

	"github.com/nodesleuth/nodesleuth/agent/diagnose"
	"github.com/nodesleuth/nodesleuth/agent/internal/episode"
)

// version1 was written by an agent in the lab, during an API outage. It must never change.
func version1(t *testing.T) (file []byte, c contents) {
	t.Helper()
	file, err := os.ReadFile("testdata/version-1.jsonl")
	must(t, err)
	return file, decode(file, version1Node)
}

const version1Node = "overnight"

func TestAFileOfVersion1IsReadInFull(t *testing.T) {
	file, c := version1(t)
	if c.fault != "" || len(c.entries) == 0 || len(c.pending) == 0 || len(c.gaps) == 0 {
		t.Fatalf("got %+v", c)
	}
	again, err := c.encode()
	must(t, err)
	records := func(file []byte) (all []any) {
		for line := range bytes.Lines(file) {
			var fields map[string]any
			must(t, json.Unmarshal(line, &fields))
			delete(fields, "crc32")
			all = append(all, fields)
		}
		return all
	}
	// A field may be added, but none may be lost.
	isAdded := cmp.FilterPath(func(path cmp.Path) bool {
		index, ok := path.Last().(cmp.MapIndex)
		if ok {
			stored, _ := index.Values()
			return !stored.IsValid()
		}
		return false
	}, cmp.Ignore())
	if diff := cmp.Diff(records(file), records(again), isAdded); diff != "" {
		t.Errorf("what it holds (-stored +read):\n%s", diff)
	}
}

func TestDamageCostsOnlyTheLinesThatItTouches(t *testing.T) {
	file, intact := version1(t)
	count := func(c contents) int { return len(c.entries) + len(c.gaps) + len(c.pending) }
	random := rand.New(rand.NewPCG(1, 2))
	for range 300 {
		at := random.IntN(len(file) - 1)
		cut := decode(file[:at], version1Node)
		if whole := bytes.Count(file[:at+1], []byte("\n")); count(cut) != max(whole-1, 0) || cut.fault == "" {
			t.Fatalf("cut at %d: got %d records and the fault %q", at, count(cut), cut.fault)
		}
		if at <= bytes.IndexByte(file, '\n') {
			continue
		}
		flipped := slices.Clone(file)
		flipped[at] ^= 1 << random.IntN(8)
		got := decode(flipped, version1Node)
		if lost := count(intact) - count(got); lost > 2 || (lost > 0) != (got.fault != "") {
			t.Fatalf("a bit flipped at %d: %d records are lost, with the fault %q", at, lost, got.fault)
		}
		for _, e := range got.entries {
			if !slices.ContainsFunc(intact.entries, func(other *entry) bool { return cmp.Equal(e.PastFinding, other.PastFinding) }) {
				t.Fatalf("a bit flipped at %d gives %+v", at, e)
			}
		}
	}
}

// runOnce starts an agent's store on a directory, and stops it.
func runOnce(t *testing.T, dir string, now time.Time) *Store {
	store := NewStore(dir, version1Node, now, zap.NewNop())
	ctx, stop := context.WithCancel(t.Context())
	stop()
	store.keep(ctx)
	return store
}

func TestNoFileStopsTheAgent(t *testing.T) {
	file, intact := version1(t)
	now, whole := intact.header.Written, len(intact.entries)
	with := func(content []byte) func(string) error {
		return func(path string) error { return os.WriteFile(path, content, 0o644) }
	}
	replaced := func(old, text string) func(string) error {
		return with(bytes.Replace(file, []byte(old), []byte(text), 1))
	}
	for name, c := range map[string]struct {
		make  func(path string) error
		kept  int
		fault string
	}{
		"none":        {func(string) error { return nil }, 0, ""},
		"intact":      {with(file), whole, ""},
		"CRLF":        {with(bytes.ReplaceAll(file, []byte("\n"), []byte("\r\n"))), whole, ""},
		"empty":       {with(nil), 0, "damaged"},
		"zeros":       {with(make([]byte, 4096)), 0, "damaged"},
		"no header":   {with(file[10:]), whole, "damaged"},
		"cut":         {with(file[:len(file)-10]), whole - 1, "damaged"},
		"huge":        {with(append(slices.Clone(file), make([]byte, 4*maxFile)...)), whole, ""},
		"newer":       {replaced(`"version":1,`, `"version":2,"more":{},`), whole, "of version 2"},
		"another's":   {replaced(version1Node, "other"), 0, "that of the node other"},
		"a directory": {func(path string) error { return os.MkdirAll(path+"/inner", 0o700) }, 0, "could not be read"},
		"a pipe":      {func(path string) error { return syscall.Mkfifo(path, 0o600) }, 0, "damaged"},
		"a link":      {func(path string) error { return os.Symlink("elsewhere", path) }, 0, "could not be read"},
	} {
		t.Run(name, func(t *testing.T) {
			dir := t.TempDir()
			path := filepath.Join(dir, fileName)
			must(t, c.make(path))
			runOnce(t, dir, now)
			h, err := Read(dir, version1Node, now)
			must(t, err)
			unseen := strings.Join(h.Unseen(time.Time{}), " ")
			if len(h.Findings) != c.kept || !strings.Contains(unseen, c.fault) || strings.Contains(unseen, "its file") != (c.fault != "") {
				t.Errorf("got %d findings, and %q", len(h.Findings), unseen)
			}
			if info, err := os.Lstat(path); err != nil || info.Mode() != 0o600 {
				t.Errorf("got %v, %v", info, err)
			}
			if _, err := os.Lstat(path + unreadSuffix); (err == nil) != (c.fault != "") {
				t.Errorf("the old file: %v", err)
			}
		})
	}
}

func TestADirectoryThatCannotBeMadeIsToldOf(t *testing.T) {
	blocker := filepath.Join(t.TempDir(), "file")
	must(t, os.WriteFile(blocker, nil, 0o600))
	if h := runOnce(t, blocker+"/history", start).History(all, start); !strings.Contains(h.Unsaved, "not a directory") || len(h.Gaps) > 0 {
		t.Errorf("got %+v", h)
	}
}

// faultyDisk fails with err, and hangs while its gate is open and empty.
type faultyDisk struct {
	gate chan struct{}

	mu      sync.Mutex
	err     error
	content []byte
	writes  int
}

func (d *faultyDisk) read() ([]byte, error) {
	<-d.gate
	return nil, os.ErrNotExist
}

func (d *faultyDisk) write(content []byte, _ bool) error {
	<-d.gate
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.writes++; d.err == nil {
		d.content = content
	}
	return d.err
}

// swap sets the error, and returns the writes since the last call, and the findings in the file.
func (d *faultyDisk) swap(err error) (writes, findings int) {
	d.mu.Lock()
	defer d.mu.Unlock()
	writes, d.writes, d.err = d.writes, 0, err
	return writes, len(decode(d.content, "n1").entries)
}

// startOn runs a store in a bubble. Its stop waits for Run.
func startOn(t *testing.T, d disk) (n *node, stop func()) {
	n = &node{t: t, now: time.Now(), store: NewStore("unused", "n1", time.Now(), zap.NewNop()), episodes: episode.NewTracker(time.Now())}
	n.store.disk = d
	ctx, cancel := context.WithCancel(t.Context())
	var running sync.WaitGroup
	running.Go(func() { n.store.Run(ctx) })
	return n, func() { cancel(); running.Wait() }
}

func TestAHungDiskHoldsUpNothing(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		d := &faultyDisk{gate: make(chan struct{})}
		defer close(d.gate)
		n, stop := startOn(t, d)
		began := time.Now()
		if n.pass(time.Minute, n.finding("MountStale", "nfs")); time.Since(began) > 0 {
			t.Error("the loop waited")
		}
		n.wantUnseen(time.Time{}, "its file has not been read", "would not survive a restart of its agent: the disk does not answer")
		d.gate <- struct{}{} // The read returns, and the first write hangs.
		synctest.Wait()
		n.pass(time.Minute)
		n.wantUnseen(time.Time{}, "the disk does not answer")
		if h := n.store.History(all, n.now); len(h.Findings) != 1 || !h.Findings[0].IsOver() {
			t.Errorf("got %+v", h)
		}
		began = time.Now()
		if stop(); time.Since(began) != diskPatience {
			t.Errorf("it took %v to stop", time.Since(began))
		}
	})
}

func TestAFullDiskIsTriedAgainUntilItHasRoom(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		d := &faultyDisk{gate: make(chan struct{}), err: syscall.ENOSPC}
		close(d.gate)
		n, stop := startOn(t, d)
		defer stop()
		n.pass(time.Minute, n.finding("NodeDiskFull", "/"))
		time.Sleep(time.Hour)
		n.wantUnseen(time.Time{}, "no space left on device")
		if writes, _ := d.swap(nil); writes > 70 {
			t.Errorf("an hour took %d attempts", writes)
		}
		time.Sleep(24 * time.Hour)
		n.wantUnseen(time.Time{})
		if writes, findings := d.swap(nil); writes != 1 || findings != 1 {
			t.Errorf("a day took %d writes, which saved %d findings", writes, findings)
		}

		for i := range 300 {
			n.pass(tick, n.finding("VolumeIOError", string(rune('A'+i))))
			time.Sleep(time.Second)
		}
		if writes, _ := d.swap(syscall.EROFS); writes > writeBurst+int(300*time.Second/writeGap) {
			t.Errorf("five minutes of churn took %d writes", writes)
		}
		n.passWith(time.Minute, diagnose.Diagnosis{})
		time.Sleep(time.Hour)
		d.swap(syscall.EROFS)
		time.Sleep(24 * time.Hour)
		if writes, _ := d.swap(nil); writes > 0 {
			t.Errorf("with no change, a read-only disk was tried %d times", writes)
		}
	})
}
