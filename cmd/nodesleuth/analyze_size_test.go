package main

import (
	"bufio"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"syscall"
	"testing"
	"time"
)

// writeIncident writes that many bytes of journalctl's output. A third of the lines are errors, which go round the pods.
func writeIncident(to io.Writer, size, pods int) error {
	out, at := bufio.NewWriter(to), time.Date(2024, 3, 1, 0, 0, 0, 0, time.UTC)
	for i := 0; size > 0; i++ {
		at = at.Add(time.Millisecond)
		pod := fmt.Sprint("db-", i/3%pods)
		message := [...]string{
			strings.Replace(denied, "db-0", pod, 1),
			fmt.Sprintf(`I"SyncLoop (PLEG): event for pod" pod="shop/web-%d" event={"ID":"%032x","Type":"ContainerStarted","Data":"%064x"}`, i, i, i),
			fmt.Sprintf(`I"operationExecutor.MountVolume started for volume \"conf\" (UniqueName: \"kubernetes.io/configmap/%032x-conf\") pod \"web-%d\" (UID: \"%032x\") " pod="shop/web-%d"`, i, i, i, i),
		}[i%3]
		n, _ := fmt.Fprintf(out, "%s n1 kubelet[7]: %s%s       7 reconciler.go:120] %s\n", at.Format(time.Stamp), message[:1], at.Format("0102 15:04:05.000000"), message[1:])
		size -= max(n, 1) // Flush gives any error.
	}
	return out.Flush()
}

// heapWatcher notes the most memory that is live while it is read.
type heapWatcher struct {
	io.Reader
	unwatched int
	most      uint64
}

func (w *heapWatcher) Read(buffer []byte) (int, error) {
	n, err := w.Reader.Read(buffer)
	if w.unwatched += n; w.unwatched > 4<<20 {
		var stats runtime.MemStats
		runtime.GC()
		runtime.ReadMemStats(&stats)
		w.most, w.unwatched = max(w.most, stats.HeapAlloc), 0
	}
	return n, err
}

func TestAnalyzeCountsAllPodsInBoundedMemory(t *testing.T) {
	var log strings.Builder
	// One pod's refusals last. Tens of thousands of others are refused once.
	log.WriteString(day("n1", during(0, 1200, denied)))
	r, w := io.Pipe()
	go func() { w.CloseWithError(writeIncident(w, 24<<20, 1e6)) }()
	in := &heapWatcher{Reader: io.MultiReader(strings.NewReader(log.String()), r)}
	report := analyzeJSON(t, in)
	if len(report.Findings) != 1 || report.Findings[0].Reason != "NodeAuthorizerLag" || in.most > 25<<20 {
		t.Fatalf("got %v in %d MiB", reasonsIn(report), in.most>>20)
	}
	if got, want := report.Findings[0].Count+report.PassedOver, 120+(report.Lines-240+2)/3; got != want || want < 20000 {
		t.Errorf("counted %d refusals of %d", got, want)
	}
}

// BenchmarkAnalyze reads a file of 1 GB. Its memory is all that the process has had from the system.
func BenchmarkAnalyze(b *testing.B) {
	const size = 1e9
	for want, pods := range []int{1e6, 100} { // Of a million pods, none is refused for long.
		b.Run(fmt.Sprint(pods, " pods"), func(b *testing.B) {
			file, err := os.Create(filepath.Join(b.TempDir(), "kubelet.log"))
			if err != nil || writeIncident(file, size, pods) != nil || file.Close() != nil {
				b.Fatal("cannot write the log: ", err)
			}
			b.SetBytes(size)
			before := cpuTime(b)
			for b.Loop() {
				if report := analyzeJSON(b, nil, file.Name()); len(report.Findings) != want || report.Recognised != report.Lines {
					b.Fatalf("got %v, and %d of %d lines", reasonsIn(report), report.Recognised, report.Lines)
				}
			}
			b.ReportMetric((cpuTime(b)-before).Seconds()/float64(b.N), "cpu-s/op")
			var stats runtime.MemStats
			runtime.ReadMemStats(&stats)
			b.ReportMetric(float64(stats.Sys)/1e6, "MB")
		})
	}
}

func cpuTime(b *testing.B) time.Duration {
	var usage syscall.Rusage
	if err := syscall.Getrusage(syscall.RUSAGE_SELF, &usage); err != nil {
		b.Fatal(err)
	}
	return time.Duration(usage.Utime.Nano() + usage.Stime.Nano())
}
