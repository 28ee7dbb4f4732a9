package health_test

import (
	"testing"

	"github.com/nodesleuth/nodesleuth/agent/diagnose"
	"github.com/nodesleuth/nodesleuth/agent/diagnose/internal/ruletest"
	"github.com/nodesleuth/nodesleuth/probes/facts"
)

func TestVolumeIOError(t *testing.T) {
	failing := func(first, last int) func(*ruletest.Scene) {
		return ruletest.OnDisk(facts.Disk{Kernel: facts.KernelReport{
			IOErrors: facts.IOErrors{First: facts.KernelLine{Time: ruletest.At(first), Text: "I/O error, dev sdb"}, Last: ruletest.At(last)},
		}})
	}
	ruletest.Run(t, []ruletest.Example{
		{Name: "one error", Build: failing(5, 5), Now: 5, Want: ruletest.Lines("event VolumeIOError since 5 a"), Contains: []string{"pv-a (/dev/sdb)", "Evidence: I/O error, dev sdb"}},
		{Name: "for two minutes", Build: failing(5, 120), Now: 125, Want: ruletest.Lines("condition VolumeIOError since 5 a")},
		{Name: "they have stopped", Build: failing(5, 120), Now: 136},
		{Name: "they ended before the pod came", Build: failing(-9, -2), Now: 5},
		{Name: "an inline volume is the tenant's", Build: ruletest.MadeInline(failing(5, 120)), Now: 125, Want: ruletest.Lines("pod-event VolumeIOError since 5 a")},
		{Name: "they made it read-only", Now: 9, Want: ruletest.Lines("condition FilesystemReadOnly since 6 a"), Build: func(s *ruletest.Scene) {
			failing(5, 8)(s)
			s.Mounts.Filesystems = []facts.Filesystem{{Device: ruletest.Sdb, DeviceName: "sdb", Type: "btrfs", ReadOnly: true}}
			s.VolumeHealth.Disks[0].Kernel.ForcedReadOnly = ruletest.At(6) // The line itself has left the log.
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
		s := ruletest.NewScene()
		errors := facts.IOErrors{First: facts.KernelLine{Time: ruletest.At(5)}, Last: ruletest.At(10)}
		ruletest.OnDisk(facts.Disk{CompletedAfter: ruletest.At(test.completedAfter), Kernel: facts.KernelReport{IOErrors: errors}})(s)
		s.Health[facts.KernelLogProbe] = facts.Health{Working: !test.blind}
		// It keeps an episode open, and earns no condition.
		if got := diagnose.Diagnose(&s.Snapshot, ruletest.At(600)).Findings; (len(got) == 1 && got[0].Tentative) != test.lasts || (!test.lasts && len(got) > 0) {
			t.Errorf("%s: got %+v", name, got)
		}
	}
}
