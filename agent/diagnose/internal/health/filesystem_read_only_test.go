package health_test

import (
	"testing"

	"github.com/nodesleuth/nodesleuth/agent/diagnose/internal/ruletest"
	"github.com/nodesleuth/nodesleuth/probes/facts"
)

func TestFilesystemReadOnly(t *testing.T) {
	with := func(fs facts.Filesystem) func(*ruletest.Scene) {
		return func(s *ruletest.Scene) {
			fs.Device, fs.DeviceName, fs.Type = facts.DeviceNumber{Major: 8}, "sda", "ext4"
			s.Mounts.Filesystems = []facts.Filesystem{fs}
			s.Pod("a").State = facts.PodStarted
			s.Mount("a", "pv-a", fs.Device)
		}
	}
	flagged := with(facts.Filesystem{EmergencyReadOnly: true, Errors: 1, LastError: ruletest.At(5), Kernel: facts.KernelReport{FirstError: "bad bitmap"}})
	raised := ruletest.Lines("condition FilesystemReadOnly since 5 a")
	ruletest.Run(t, []ruletest.Example{
		{Name: "emergency_ro", Build: flagged, Now: 5, Want: raised, Contains: []string{"pod shop/a", "volume pv-a", "/dev/sda", "Evidence: bad bitmap"}},
		{Name: "Linux 6.1 still says rw", Now: 9, Want: raised, Build: with(facts.Filesystem{Errors: 1, Kernel: facts.KernelReport{Complete: true, ForcedReadOnly: ruletest.At(5)}})},
		{Name: "an old kernel whose log has wrapped", Now: 9, Want: raised, Build: with(facts.Filesystem{ReadOnly: true, Errors: 1, LastError: ruletest.At(5)})},
		{Name: "an error that may have been survived", Now: 9, Build: with(facts.Filesystem{Errors: 1, LastError: ruletest.At(5)})},
		{Name: "an error in an earlier mount", Now: 9, Build: with(facts.Filesystem{ReadOnly: true, Errors: 1, LastError: ruletest.At(5), Kernel: facts.KernelReport{Complete: true}})},
		{Name: "an error in an earlier boot", Now: 9, Build: with(facts.Filesystem{ReadOnly: true, Errors: 1, LastError: ruletest.At(-1e6)})},
		{Name: "staged read-only on purpose", Now: 9, Build: with(facts.Filesystem{ReadOnly: true})},
		{Name: "its pod only reads", Now: 9, Build: func(s *ruletest.Scene) { flagged(s); s.Mounts.Volumes[0].ReadOnly = true }},
		{Name: "its pod has finished", Now: 9, Want: ruletest.Lines("condition FilesystemReadOnly since 5"), Build: func(s *ruletest.Scene) { flagged(s); s.Pods.Items[0].State = facts.PodFinished }},
		{
			Name: "an inline volume is the tenant's", Now: 9, Want: ruletest.Lines("pod-event FilesystemReadOnly since 5 a"),
			Build: func(s *ruletest.Scene) { flagged(s); s.Mounts.Volumes[0].Name = "config" },
		},
	})
}
