package mount_test

import (
	"testing"

	"github.com/nodesleuth/nodesleuth/agent/diagnose/internal/ruletest"
	"github.com/nodesleuth/nodesleuth/probes/facts"
)

func TestVolumeDeviceMissing(t *testing.T) {
	loggedIn := func(luns ...string) func(*ruletest.Scene) {
		return func(s *ruletest.Scene) {
			s.WaitingFor("a", ruletest.LUN)
			s.Setup.Sessions = []facts.ISCSISession{{Portal: "10.0.0.5:3260", Target: ruletest.LUN.Target, State: "LOGGED_IN", LUNs: luns, Since: ruletest.At(5)}}
		}
	}
	found := ruletest.Lines("condition VolumeDeviceMissing since 0 a")
	examples := []ruletest.Example{
		{Name: "the scan takes a moment", Build: loggedIn(), Now: 14},
		{Name: "no such LUN", Build: loggedIn("2"), Now: 20, Want: ruletest.Lines("event VolumeDeviceMissing since 5 a"), Contains: []string{"ip-10.0.0.5:3260-iscsi-iqn.2020-01.example:db-lun-1"}},
		{Name: "the LUN is there", Build: loggedIn("1"), Now: 20},
		{Name: "another volume's session", Now: 20, Build: ruletest.With(loggedIn("2"), func(s *ruletest.Scene) {
			s.Mounts.Volumes = []facts.VolumeMount{{Kind: facts.Staged, Path: "/k/plugins/kubernetes.io/iscsi/iface-default/10.0.0.5:3260-" + ruletest.LUN.Target + "-lun-2"}}
		})},
		{Name: "Fibre Channel", Build: ruletest.FailsToMount(facts.VolumeSource{Device: "WWID 3600"}, "kubernetes.io/fc", "no fc disk found"), Now: 120, Want: found, Contains: []string{"WWID 3600"}},
		{Name: "only the volume's id is known", Build: ruletest.FailsToMount(facts.VolumeSource{}, "disk.csi", "Unable to find Device path for volume"), Now: 120, Want: found, Contains: []string{"vol-0a1b"}},
	}
	for text, awaited := range map[string]string{
		`Failed to find device path /dev/xvdba. no device path for device "/dev/xvdba" volume "vol-0a" found`: "/dev/xvdba",
		"failed to find disk on lun 3. timed out waiting for the condition":                                   "lun 3",
		"disk: 6000c29a not attached to node":                                                                 "serial 6000c29a",
		`device "/dev/disk/by-id/scsi-0HC_Volume_7" not ready: no such file or directory`:                     "/dev/disk/by-id/scsi-0HC_Volume_7",
	} {
		want := "The awaited disk is " + awaited + "."
		examples = append(examples, ruletest.Example{Name: awaited, Build: ruletest.FailsToMount(facts.VolumeSource{}, "disk.csi", text), Now: 120, Want: found, Contains: []string{want}})
		ruletest.WantAnalyzed(t, ruletest.AsEvent(text), "VolumeDeviceMissing", want)
	}
	ruletest.Run(t, examples)
}
