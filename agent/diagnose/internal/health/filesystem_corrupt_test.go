package health_test

import (
	"testing"

	"github.com/nodesleuth/nodesleuth/agent/diagnose/internal/ruletest"
	"github.com/nodesleuth/nodesleuth/probes/facts"
)

func TestFilesystemCorrupt(t *testing.T) {
	const (
		fsck    = "'fsck' found errors on device /dev/sdb but could not correct them"
		refused = "mount: /mnt: wrong fs type, bad option, bad superblock on /dev/sdb, missing codepage or helper program, or other error."
	)
	failing := func(volume, text string, damage ...facts.Damage) func(*ruletest.Scene) {
		return func(s *ruletest.Scene) {
			s.Watched().Damage = damage
			s.Pod("a")
			s.Logged(facts.Signal{Kind: facts.MountFailed, Pod: ruletest.Ref("a"), Volume: volume, Error: text}, 2, 10)
		}
	}
	damage := func(device string, when int) facts.Damage {
		return facts.Damage{DeviceName: device, KernelLine: facts.KernelLine{Time: ruletest.At(when), Text: "group descriptors corrupted!"}}
	}
	shutDown := ruletest.OnDisk(facts.Disk{Kernel: facts.KernelReport{
		ShutDown: facts.KernelLine{Time: ruletest.At(2), Text: "Shutting down filesystem"},
		IOErrors: facts.IOErrors{First: facts.KernelLine{Time: ruletest.At(1)}, Last: ruletest.At(9)},
	}})
	raised := ruletest.Lines("condition FilesystemCorrupt since 2 a")
	ruletest.Run(t, []ruletest.Example{
		{Name: "fsck gives up", Build: failing("pv-a", fsck), Now: 10, Want: raised, Contains: []string{"pod shop/a cannot start", "pv-a", fsck}},
		{Name: "it hides the failed mount", Build: failing("pv-a", fsck), Now: 200, Want: raised},
		{Name: "the kernel refuses it", Build: failing("pv-a", refused, damage("sdb", 10)), Now: 10, Want: raised, Contains: []string{"Evidence: group descriptors"}},
		{Name: "a bad option", Build: failing("pv-a", refused), Now: 10},
		{Name: "another device is damaged", Build: failing("pv-a", refused, damage("sd", 10)), Now: 10},
		{Name: "the name's last volume was", Build: failing("pv-a", refused, damage("sdb", -60)), Now: 10},
		{Name: "repaired and mounted", Now: 10, Build: func(s *ruletest.Scene) { failing("pv-a", fsck)(s); s.Mount("a", "pv-a", ruletest.Sdb) }},
		{Name: "an inline volume is the tenant's", Build: failing("config", fsck), Now: 10, Want: ruletest.Lines("pod-event FilesystemCorrupt since 2 a")},
		{Name: "shut down", Build: shutDown, Now: 10, Want: raised, Contains: []string{"pv-a (/dev/sdb)", "Evidence: Shutting down"}},
		{Name: "shut down before the log begins", Build: ruletest.OnDisk(facts.Disk{RefusesSince: ruletest.At(2)}), Now: 10, Want: raised},
		{Name: "shut down and unmounted", Build: ruletest.Unmounted(shutDown), Now: 10},
	})
}
