package kubeletlog

import (
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/nodesleuth/nodesleuth/probes/facts"
	"github.com/nodesleuth/nodesleuth/probes/quote"
)

var update = flag.Bool("update", false, "rewrite the .signals files")

var (
	kindNames  = []string{"", "reflector", "lookup", "attach-pending", "mount", "unmount", "wait-timeout", "heartbeat", "orphan", "ownership", "certificate", facts.PodSyncFailed: "sync"}
	causeNames = []string{"other", "no-relationship", "unanswered", "refused", "no-route", "unresolved", "lost", "too-slow", "failing",
		"throttled", "untrusted", "unauthorized", "forbidden", "cache-not-synced", "bad-spec",
		"claim-not-ready", "source-missing", "not-registered", "socket-dead", "timed-out", "still-running"}
)

// describe gives all of a signal but its error, on one line.
func describe(s facts.Signal) string {
	text := kindNames[s.Kind] + " " + causeNames[s.Cause]
	for _, field := range [][2]string{
		{"pod", strings.Trim(s.Pod.Namespace+"/"+s.Pod.Name, "/")}, {"uid", s.Pod.UID}, {"volume", s.Volume}, {"driver", s.Driver}, {"step", s.Step},
		{"unmounted", strings.Join(s.Unmounted, ",")},
		{"object", strings.Trim(string(s.Object.Resource)+"/"+s.Object.Namespace+"/"+s.Object.Name, "/")},
	} {
		if field[1] != "" {
			text += " " + field[0] + "=" + field[1]
		}
	}
	return text
}

func recordings(tb testing.TB) map[string]string {
	tb.Helper()
	paths, err := filepath.Glob("testdata/*.log")
	if err != nil || len(paths) == 0 {
		tb.Fatalf("no recordings: %v", err)
	}
	logs := map[string]string{}
	for _, path := range paths {
		content, err := os.ReadFile(path)
		if err != nil {
			tb.Fatal(err)
		}
		logs[strings.TrimSuffix(path, ".log")] = string(content)
	}
	return logs
}

func TestRecordedKubelets(t *testing.T) {
	for name, log := range recordings(t) {
		t.Run(filepath.Base(name), func(t *testing.T) {
			var got strings.Builder
			joiner := NewJoiner(func(at time.Time, message string) {
				if signal, ok := Parse(at, message); ok {
					fmt.Fprintf(&got, "%s\n\t%s\n", describe(signal), signal.Error)
				}
			})
			for i, line := range strings.Split(strings.TrimSuffix(log, "\n"), "\n") {
				joiner.Add(start.Add(time.Duration(i)*2*restartPause), line)
			}
			joiner.Flush()

			if *update {
				if err := os.WriteFile(name+".signals", []byte(got.String()), 0o644); err != nil {
					t.Fatal(err)
				}
			}
			want, err := os.ReadFile(name + ".signals")
			if diff := cmp.Diff(string(want), got.String()); err != nil || diff != "" {
				t.Errorf("%v (-want +got):\n%s", err, diff)
			}
		})
	}
}

func FuzzParse(f *testing.F) {
	for _, log := range recordings(f) {
		for line := range strings.Lines(log) {
			f.Add(strings.TrimSuffix(line, "\n"))
			f.Add(line[:len(line)*3/4])
		}
	}
	f.Fuzz(func(t *testing.T, message string) {
		signal, ok := Parse(start, message)
		if ok && (signal.Kind == 0 || len([]rune(signal.Error)) > quote.MaxLength || strings.ContainsAny(signal.Error, "\n\r\x00\x1b")) {
			t.Errorf("got %+v", signal)
		}
	})
}

func BenchmarkOrdinaryLine(b *testing.B) {
	joiner := NewJoiner(NewStore().Add)
	for b.Loop() {
		joiner.Add(start, `I0102 03:04:05.678901    1234 kubelet.go:2543] "SyncLoop (PLEG): event for pod" pod="shop/cart-0" event={"Type":"ContainerStarted"}`)
	}
}
