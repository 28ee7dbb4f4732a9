package resident

import (
	"bytes"
	"errors"
	"os"
	"path/filepath"
	"runtime/debug"
	"strings"
	"testing"

	"golang.org/x/sys/unix"
)

// mapFile maps a file of ones, and reads it all.
func mapFile(t *testing.T, name string, protection, flags int) []byte {
	t.Helper()
	path, content := filepath.Join(t.TempDir(), name), bytes.Repeat([]byte{1}, 1<<20)
	writeErr := os.WriteFile(path, content, 0o600)
	file, openErr := os.Open(path)
	mapped, err := unix.Mmap(int(file.Fd()), 0, len(content), protection, flags)
	if err := errors.Join(writeErr, openErr, err, file.Close()); err != nil || !bytes.Equal(mapped, content) {
		t.Fatal("cannot map a file: ", err)
	}
	t.Cleanup(func() { _ = unix.Munmap(mapped) })
	return mapped
}

func isResident(t *testing.T, name string) bool {
	t.Helper()
	smaps, err := os.ReadFile("/proc/self/smaps")
	_, rest, found := strings.Cut(string(smaps), name+"\n")
	if _, rest, _ = strings.Cut(rest, "Rss:"); err != nil || !found {
		t.Fatalf("%s is not mapped: %v", name, err)
	}
	return strings.Fields(rest)[0] != "0"
}

func TestReleaseLosesNothing(t *testing.T) {
	journal := mapFile(t, "system.journal", unix.PROT_READ, unix.MAP_SHARED)
	mapFile(t, "library.so", unix.PROT_READ, unix.MAP_PRIVATE)
	relocated := mapFile(t, "changed.journal", unix.PROT_READ|unix.PROT_WRITE, unix.MAP_PRIVATE)
	relocated[0] = 2
	if err := unix.Mprotect(relocated, unix.PROT_READ); err != nil {
		t.Fatal(err)
	}
	if Release(); isResident(t, "system.journal") || !isResident(t, "library.so") {
		t.Error("the journal's pages must go, and another file's must stay")
	}
	if journal[0] != 1 || relocated[0] != 2 {
		t.Errorf("the mappings now begin with %d and %d", journal[0], relocated[0])
	}
}

func TestABurstEndsWithTheUsualSetting(t *testing.T) {
	defer debug.SetGCPercent(debug.SetGCPercent(37))
	var burst Burst
	for _, step := range []struct {
		on   bool
		want int
	}{{false, 37}, {true, burstPercent}, {true, burstPercent}, {false, 37}} {
		burst.Set(step.on)
		if got := debug.SetGCPercent(step.want); got != step.want {
			t.Errorf("GOGC is %d after %+v", got, step)
		}
	}
}
