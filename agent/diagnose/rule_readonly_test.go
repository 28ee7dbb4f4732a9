package diagnose

import (
	"testing"

	"github.com/nodesleuth/nodesleuth/probes/facts"
)

func TestFilesystemReadOnly(t *testing.T) {
	with := func(fs facts.Filesystem) func(*scene) {
		return func(s *scene) {
			fs.Device, fs.DeviceName, fs.Type = facts.DeviceNumber{Major: 8}, "sda", "ext4"
			s.Mounts.Filesystems = []facts.Filesystem{fs}
			s.pod("a").Stage = facts.PodStarted
			s.mount("a", "pv-a", fs.Device)
		}
	}
	flagged := with(facts.Filesystem{EmergencyReadOnly: true, Errors: 1, LastError: at(5), Kernel: facts.KernelReport{FirstError: "bad bitmap"}})
	raised := lines("condition FilesystemReadOnly since 5 a")
	run(t, []example{
		{name: "emergency_ro", build: flagged, now: 5, want: raised, says: []string{"pod shop/a", "volume pv-a", "/dev/sda", "Evidence: bad bitmap"}},
		{name: "Linux 6.1 still says rw", now: 9, want: raised, build: with(facts.Filesystem{Errors: 1, Kernel: facts.KernelReport{Complete: true, ForcedReadOnly: at(5)}})},
		{name: "an old kernel whose log has wrapped", now: 9, want: raised, build: with(facts.Filesystem{ReadOnly: true, Errors: 1, LastError: at(5)})},
		{name: "an error that may have been survived", now: 9, build: with(facts.Filesystem{Errors: 1, LastError: at(5)})},
		{name: "an error in an earlier mount", now: 9, build: with(facts.Filesystem{ReadOnly: true, Errors: 1, LastError: at(5), Kernel: facts.KernelReport{Complete: true}})},
		{name: "an error in an earlier boot", now: 9, build: with(facts.Filesystem{ReadOnly: true, Errors: 1, LastError: at(-1e6)})},
		{name: "staged read-only on purpose", now: 9, build: with(facts.Filesystem{ReadOnly: true})},
		{name: "its pod only reads", now: 9, build: func(s *scene) { flagged(s); s.Mounts.Volumes[0].ReadOnly = true }},
		{name: "its pod has finished", now: 9, want: lines("condition FilesystemReadOnly since 5"), build: func(s *scene) { flagged(s); s.Pods.Items[0].Stage = facts.PodFinished }},
		{
			name: "an inline volume is the tenant's", now: 9, want: lines("pod-event FilesystemReadOnly since 5 a"),
			build: func(s *scene) { flagged(s); s.Mounts.Volumes[0].Name = "config" },
		},
	})
}
