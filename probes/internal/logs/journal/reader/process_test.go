//go:build linux && cgo

package reader

import (
	"os/exec"
	"runtime"
	"strconv"
	"strings"
	"testing"

	"golang.org/x/sys/unix"
)

func TestOnlyTheReaderGetsTheTimerSlack(t *testing.T) {
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	ownSlack := func() int {
		slack, err := unix.PrctlRetInt(unix.PR_GET_TIMERSLACK, 0, 0, 0, 0)
		if err != nil {
			t.Fatal(err)
		}
		return slack
	}
	before := ownSlack()

	var shown strings.Builder
	child := exec.Command("cat", "/proc/self/timerslack_ns")
	child.Stdout = &shown
	if err := Start(child); err != nil {
		t.Fatal(err)
	}
	if err := child.Wait(); err != nil {
		t.Fatal(err)
	}

	if got, want := strings.TrimSpace(shown.String()), strconv.FormatInt(timerSlack.Nanoseconds(), 10); got != want {
		t.Errorf("the child's slack is %s ns, want %s", got, want)
	}
	if after := ownSlack(); after != before {
		t.Errorf("the parent's slack went from %d ns to %d", before, after)
	}
}
