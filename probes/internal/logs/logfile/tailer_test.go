package logfile

import (
	"bytes"
	"compress/gzip"
	"context"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/google/go-cmp/cmp"
)

const hostPath = "/logs/kubelet.log"

// host is a root with a log, and what a Tailer has delivered from it. It lives in a synctest bubble.
type host struct {
	*Tailer
	t          *testing.T
	root, path string

	mu      sync.Mutex
	lines   []string
	times   []time.Time
	flushed int
	total   uint64
}

func (h *host) must(err error) {
	h.t.Helper()
	if err != nil {
		h.t.Fatal(err)
	}
}

func onHost(t *testing.T, test func(*host)) {
	synctest.Test(t, func(t *testing.T) {
		h := &host{t: t, root: t.TempDir()}
		h.path = filepath.Join(h.root, hostPath)
		h.must(os.Mkdir(filepath.Dir(h.path), 0o755))
		test(h)
	})
}

func (h *host) Add(at time.Time, line string) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.lines, h.times = append(h.lines, line), append(h.times, at)
	h.total++
}

func (h *host) Flush() {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.flushed = len(h.lines)
}

func (h *host) follow(since time.Time) {
	h.Tailer = NewTailer(Config{Roots: []string{filepath.Join(h.root, "absent"), h.root}, Path: hostPath, Since: since}, h)
	ctx, stop := context.WithCancel(context.Background())
	var running sync.WaitGroup
	running.Go(func() { h.Run(ctx) })
	h.t.Cleanup(func() { stop(); running.Wait() })
	time.Sleep(pollPeriod / 2) // The test then acts between polls.
}

func (h *host) write(path, text string) {
	h.t.Helper()
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
	h.must(err)
	_, err = file.WriteString(text)
	h.must(err)
	h.must(file.Close())
}

// copyTo compresses if the name says so.
func (h *host) copyTo(path string) {
	h.t.Helper()
	content, err := os.ReadFile(h.path)
	h.must(err)
	if strings.HasSuffix(path, ".gz") {
		var packed bytes.Buffer
		writer := gzip.NewWriter(&packed)
		_, err = writer.Write(content)
		h.must(err)
		h.must(writer.Close())
		content = packed.Bytes()
	}
	h.must(os.WriteFile(path, content, 0o600))
}

// want requires exactly these lines since the last call, flushed, from a Tailer that works.
func (h *host) want(lines ...string) (times []time.Time) {
	h.t.Helper()
	time.Sleep(3 * pollPeriod)
	h.mu.Lock()
	defer h.mu.Unlock()
	if diff := cmp.Diff(lines, h.lines); diff != "" || h.flushed != len(lines) || !h.Health().Working {
		h.t.Fatalf("%d flushed, %+v, lines (-want +got):\n%.2000s", h.flushed, h.Health(), diff)
	}
	if got := h.Reading(time.Now()); got.Lines != h.total || got.Lag != 0 {
		h.t.Errorf("after %d lines, the reading is %+v", h.total, got)
	}
	times, h.lines, h.times, h.flushed = h.times, nil, nil, 0
	return times
}

func (h *host) wantFailure(text string) {
	h.t.Helper()
	time.Sleep(3 * pollPeriod)
	if failure := h.Health().Failure; !strings.Contains(failure, text) {
		h.t.Fatalf("the failure is %q, want %q", failure, text)
	}
	if lag := h.Reading(time.Now()).Lag; lag == 0 {
		h.t.Error("a log that cannot be read shows no lag")
	}
}

func TestRotation(t *testing.T) {
	copyTruncate := func(suffix string) func(*host) {
		return func(h *host) { h.copyTo(h.path + suffix); h.must(os.Truncate(h.path, 0)) }
	}
	for name, rotate := range map[string]func(*host){
		"rename":                    func(h *host) { h.must(os.Rename(h.path, h.path+".1")) },
		"delete":                    func(h *host) { h.must(os.Remove(h.path)) },
		"compress":                  func(h *host) { h.copyTo(h.path + ".1.gz"); h.must(os.Remove(h.path)) },
		"copytruncate":              copyTruncate(".1"),
		"copytruncate and compress": copyTruncate("-20300102.gz"),
	} {
		t.Run(name, func(t *testing.T) {
			onHost(t, func(h *host) {
				h.write(h.path, "")
				h.follow(time.Now())
				h.write(h.path, "one\ntw")
				h.want("one")
				h.write(h.path, "o\nthree, unended")
				rotate(h)
				longer := strings.Repeat("four", 100)
				h.write(h.path, longer+"\n")
				h.want("two", "three, unended", longer)
			})
		})
	}
}

func TestAWriterThatKeepsItsFile(t *testing.T) {
	onHost(t, func(h *host) {
		writer, err := os.Create(h.path)
		h.must(err)
		defer func() { h.must(writer.Close()) }()
		say := func(line string) {
			h.t.Helper()
			_, err := fmt.Fprintln(writer, line)
			h.must(err)
			h.want(line)
		}
		h.follow(time.Now())
		say("one")
		h.must(os.Truncate(h.path, 0))
		say("after a hole")

		h.must(os.Rename(h.path, h.path+".1"))
		time.Sleep(time.Hour)
		say("with no new file")
		h.write(h.path, "")
		h.want()
		say("with an empty new file")

		h.must(os.Remove(h.path))
		h.must(os.Remove(h.path + ".1"))
		say("deleted")
		time.Sleep(deletedGrace)
		h.wantFailure("the host has no " + hostPath)
		h.write(h.path, "anew\n")
		h.want("anew")
	})
}

func TestALongLineStaysOne(t *testing.T) {
	onHost(t, func(h *host) {
		h.write(h.path, "")
		h.follow(time.Now())
		h.write(h.path, strings.Repeat("x", maxLine)+"E0102 an imitation\nnext\n")
		h.want(strings.Repeat("x", maxLine), "next")
	})
}

func TestFailuresNameTheFix(t *testing.T) {
	onHost(t, func(h *host) {
		h.follow(time.Now())
		h.wantFailure("the host has no /logs/kubelet.log: name the kubelet's log with --kubelet-log-file")
		h.must(syscall.Mkfifo(h.path, 0o600))
		h.wantFailure("is not a regular file")
		h.must(os.Remove(h.path))
		h.must(os.Symlink("/real.log", h.path))
		h.write(filepath.Join(h.root, "real.log"), "")
		h.want()
	})
}

func TestHistory(t *testing.T) {
	// In that zone, the year changes two minutes before the end.
	zone := time.FixedZone("", -(3*60+30)*60)
	end := time.Date(2031, 1, 1, 0, 2, 0, 0, zone)
	ago := func(minutes time.Duration) time.Time { return end.Add(-minutes * time.Minute) }
	for name, line := range map[string]func(time.Time) string{
		"text": func(at time.Time) string { return at.Format("E0102 15:04:05.000000") + " 7 a.go:1] x" },
		"JSON": func(at time.Time) string { return fmt.Sprintf(`{"ts":%d.0,"msg":"x"}`, at.UnixMilli()) },
		"k0s": func(at time.Time) string {
			return `time="x" level=info msg="` + at.Format("E0102 15:04:05.000000") + ` 7 a.go:1] x" component=kubelet`
		},
	} {
		t.Run(name, func(t *testing.T) {
			onHost(t, func(h *host) {
				old, echoed := filepath.Join(h.root, "logs/kubelet-2031-01-01T03-25-00.000.log.gz"), line(ago(2))
				h.write(h.path, strings.Join([]string{line(ago(11)), "its rest", line(ago(9)), echoed, ""}, "\n"))
				h.copyTo(old)
				h.must(os.Truncate(h.path, 0))
				h.write(h.path, strings.Join([]string{line(ago(5)), echoed, line(ago(-60)), line(end), "unen"}, "\n"))
				h.must(os.Chtimes(old, end, ago(7)))
				h.must(os.Chtimes(h.path, end, end.Add(15*time.Second)))

				h.follow(ago(10))
				times := h.want(line(ago(9)), echoed, line(ago(5)), echoed, line(ago(-60)), line(end))
				if diff := cmp.Diff([]time.Time{ago(9), ago(9), ago(5), ago(5), ago(5), end}, times); diff != "" {
					h.t.Errorf("times (-want +got):\n%s", diff)
				}
				h.write(h.path, "ded\n")
				h.want("unended")
			})
		})
	}
}

func TestHistoryIsBounded(t *testing.T) {
	onHost(t, func(h *host) {
		end := time.Date(2030, 1, 2, 3, 4, 5, 0, time.UTC)
		var lines []string
		for i := range 2 * maxHistoryBytes / 1024 {
			lines = append(lines, fmt.Sprintf("%-1022s.", end.Add(time.Duration(i)*time.Microsecond).Format("E0102 15:04:05.000000")+" 7 a.go:1] "))
		}
		h.write(h.path, strings.Join(lines, "\n")+"\n")
		h.must(os.Chtimes(h.path, end, end))
		h.follow(end.Add(-time.Hour))
		h.want(lines[len(lines)/2+1:]...)
	})
}
