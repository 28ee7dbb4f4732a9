package diagnose

import (
	"testing"

	"github.com/nodesleuth/nodesleuth/probes/facts"
)

func TestFilesystemCorrupt(t *testing.T) {
	const (
		fsck    = "'fsck' found errors on device /dev/sdb but could not correct them"
		refused = "mount: /mnt: wrong fs type, bad option, bad superblock on /dev/sdb, missing codepage or helper program, or other error."
	)
	failing := func(volume, text string, damage ...facts.Damage) func(*scene) {
		return func(s *scene) {
			s.watched().Damage = damage
			s.pod("a")
			s.log(facts.Signal{Kind: facts.MountFailed, Pod: ref("a"), Volume: volume, Error: text}, 2, 10)
		}
	}
	damage := func(device string, when int) facts.Damage {
		return facts.Damage{DeviceName: device, KernelLine: facts.KernelLine{Time: at(when), Text: "group descriptors corrupted!"}}
	}
	shutDown := onDisk(facts.Disk{Kernel: facts.KernelReport{
		ShutDown: facts.KernelLine{Time: at(2), Text: "Shutting down filesystem"},
		IOErrors: facts.IOErrors{First: facts.KernelLine{Time: at(1)}, Last: at(9)},
	}})
	raised := lines("condition FilesystemCorrupt since 2 a")
	run(t, []example{
		{name: "fsck gives up", build: failing("pv-a", fsck), now: 10, want: raised, says: []string{"pod shop/a cannot start", "pv-a", fsck}},
		{name: "it hides the failed mount", build: failing("pv-a", fsck), now: 200, want: raised},
		{name: "the kernel refuses it", build: failing("pv-a", refused, damage("sdb", 10)), now: 10, want: raised, says: []string{"Evidence: group descriptors"}},
		{name: "a bad option", build: failing("pv-a", refused), now: 10},
		{name: "another device is damaged", build: failing("pv-a", refused, damage("sd", 10)), now: 10},
		{name: "the name's last volume was", build: failing("pv-a", refused, damage("sdb", -60)), now: 10},
		{name: "repaired and mounted", now: 10, build: func(s *scene) { failing("pv-a", fsck)(s); s.mount("a", "pv-a", sdb) }},
		{name: "an inline volume is the tenant's", build: failing("config", fsck), now: 10, want: lines("pod-event FilesystemCorrupt since 2 a")},
		{name: "shut down", build: shutDown, now: 10, want: raised, says: []string{"pv-a (/dev/sdb)", "Evidence: Shutting down"}},
		{name: "shut down before the log begins", build: onDisk(facts.Disk{RefusesSince: at(2)}), now: 10, want: raised},
		{name: "shut down and unmounted", build: unmounted(shutDown), now: 10},
	})
}
