package diagnose

import (
	"testing"

	"github.com/nodesleuth/nodesleuth/probes/facts"
)

func TestVolumeIOError(t *testing.T) {
	failing := func(first, last int) func(*scene) {
		return onDisk(facts.Disk{Kernel: facts.KernelReport{
			IOErrors: facts.IOErrors{First: facts.KernelLine{Time: at(first), Text: "I/O error, dev sdb"}, Last: at(last)},
		}})
	}
	run(t, []example{
		{name: "one error", build: failing(5, 5), now: 5, want: lines("event VolumeIOError since 5 a"), says: []string{"pv-a (/dev/sdb)", "Evidence: I/O error, dev sdb"}},
		{name: "for two minutes", build: failing(5, 120), now: 125, want: lines("condition VolumeIOError since 5 a")},
		{name: "they have stopped", build: failing(5, 120), now: 136},
		{name: "they ended before the pod came", build: failing(-9, -2), now: 5},
		{name: "an inline volume is the tenant's", build: madeInline(failing(5, 120)), now: 125, want: lines("pod-event VolumeIOError since 5 a")},
		{name: "they made it read-only", now: 9, want: lines("condition FilesystemReadOnly since 6 a"), build: func(s *scene) {
			failing(5, 8)(s)
			s.Mounts.Filesystems = []facts.Filesystem{{Device: sdb, DeviceName: "sdb", Type: "btrfs", ReadOnly: true}}
			s.VolumeHealth.Disks[0].Kernel.ForcedReadOnly = at(6) // The line itself has left the log.
		}},
	})
}

func TestIOErrorsEndOnlyOnceARequestIsServed(t *testing.T) {
	for name, test := range map[string]struct {
		completedAfter int
		blind, lasts   bool
	}{
		"nothing has asked since":          {completedAfter: 8, lasts: true},
		"the rate limit may hide an error": {completedAfter: 14, lasts: true},
		"served":                           {completedAfter: 16},
		"the log cannot be read":           {completedAfter: 16, blind: true, lasts: true},
	} {
		s := newScene()
		errors := facts.IOErrors{First: facts.KernelLine{Time: at(5)}, Last: at(10)}
		onDisk(facts.Disk{CompletedAfter: at(test.completedAfter), Kernel: facts.KernelReport{IOErrors: errors}})(s)
		s.Kernel.Health.Working = !test.blind
		// It keeps an episode open, and earns no condition.
		if got := Diagnose(&s.Snapshot, at(600)).Findings; (len(got) == 1 && got[0].Tentative) != test.lasts || (!test.lasts && len(got) > 0) {
			t.Errorf("%s: got %+v", name, got)
		}
	}
}
