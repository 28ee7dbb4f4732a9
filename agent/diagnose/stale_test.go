package diagnose

import "testing"

func TestStalePodsProveNothing(t *testing.T) {
	for reason, stands := range map[Reason]bool{
		APIServerConnectTimeout: true, FilesystemReadOnly: true, MountHung: true, RBDIOStalled: true, ContainerRuntimeUnavailable: true,
		// A pod that was deleted unseen, one that came unseen, and one that has long since started.
		MountMissing: false, RBDDeviceLeaked: false, VolumeUnmountStuck: false, VolumeNotAttached: false, NodeAuthorizerLag: false,
	} {
		fresh := Diagnosis{Findings: []Finding{{Reason: reason}}}
		if got := fresh.WithStalePods().Findings[0]; got.Tentative == stands || fresh.Findings[0].Tentative {
			t.Errorf("%s: tentative is %t", reason, got.Tentative)
		}
	}
}
