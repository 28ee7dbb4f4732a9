package mount_test

import (
	"testing"

	"github.com/nodesleuth/nodesleuth/agent/diagnose"
	"github.com/nodesleuth/nodesleuth/agent/diagnose/internal/ruletest"
	"github.com/nodesleuth/nodesleuth/probes/facts"
)

func TestVolumeDeviceBusy(t *testing.T) {
	const device = "/dev/longhorn/pv-a"
	text := ruletest.MountOutput("-t ext4 "+device, "mount: /k/mount: "+device+" already mounted or mount point busy.")
	busy := ruletest.FailsToMount(facts.VolumeSource{}, "disk.csi", text)
	under := func(maps ...facts.StackedMap) func(*ruletest.Scene) {
		return ruletest.With(busy, func(s *ruletest.Scene) {
			s.Setup.Stacked = map[string][]facts.StackedMap{diagnose.BusyDevices(&s.Snapshot, ruletest.At(20))[0]: maps}
		})
	}
	raised, notRaised := ruletest.Lines("condition VolumeDeviceBusy since 0 a"), ruletest.Lines("event VolumeDeviceBusy since 0 a")
	ruletest.Run(t, []ruletest.Example{
		{
			Name: "multipathd", Build: under(facts.StackedMap{Device: "dm-0", Below: "sdb", Name: "mpatha", UUID: "mpath-3600"}), Now: 120, Want: raised,
			Contains: []string{"map mpatha (dm-0)", device, `wwid "3600"`, "multipath -f mpatha"},
		},
		{
			Name: "LVM, with a name that a tenant chose", Build: under(facts.StackedMap{Device: "dm-0", Below: "sdb", Name: "vg-a;b", UUID: "LVM-x"}), Now: 120, Want: raised,
			Contains: []string{"reject /dev/sdb in global_filter", "dmsetup remove 'vg-a;b'"},
		},
		{
			Name: "a tenant names the disk", Build: ruletest.With(under(facts.StackedMap{Name: "vg-root", UUID: "LVM-x"}), ruletest.AsInline), Now: 120,
			Want: ruletest.Lines("pod-event VolumeDeviceBusy since 0 a"), Contains: []string{"(lsblk)"},
		},
		{Name: "the map has gone", Build: under(), Now: 120, Want: notRaised, Contains: []string{"No map holds it now"}},
		{Name: "the disk cannot be found", Build: busy, Now: 120, Want: notRaised, Contains: []string{"most often"}},
	})
	ruletest.WantAnalyzed(t, ruletest.AsEvent(text), "VolumeDeviceBusy", "The disk is "+device+".")
	ruletest.WantAnalyzed(t, ruletest.AsEvent("format of disk failed: /dev/sdb is apparently in use by the system; will not make a filesystem here!"), "VolumeDeviceBusy", "/dev/sdb")
}
