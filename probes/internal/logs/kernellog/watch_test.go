//go:build root

package kernellog

import (
	"os"
	"testing"
	"time"
)

func TestTheWatchNoticesEachRecord(t *testing.T) {
	isQuiet := watchRing("/proc")
	isQuiet()
	if err := os.WriteFile("/dev/kmsg", []byte("<7>nodesleuth: a test of the watch on this log\n"), 0); err != nil {
		t.Fatal(err)
	}
	// The kernel wakes its readers a moment later.
	for began := time.Now(); isQuiet(); time.Sleep(time.Millisecond) {
		if time.Since(began) > time.Minute {
			t.Fatal("the record was not noticed")
		}
	}
	if watchRing(t.TempDir())() {
		t.Error("it is sure, with no file to watch")
	}
}
