package cgroup

import "testing"

func TestPlaceOf(t *testing.T) {
	const uid = "7b321ca9-8e1e-4a32-b846-1b9ffd87a1c7"
	for cgroups, want := range map[string][2]string{
		"0::/kubepods/burstable/pod" + uid + "/abc":                                                            {uid, ""},
		"0::/../../kubepods-besteffort-pod7b321ca9_8e1e_4a32_b846_1b9ffd87a1c7.slice/cri-containerd-abc.scope": {uid, ""},
		"0::/system.slice/containerd.service\n4:memory:/kubepods/pod" + uid + "/abc":                           {uid, ""},
		"4:memory:/\n1:name=systemd:/system.slice/backup.service":                                              {"", "backup.service"},
		"0::/user.slice/user-0.slice/session-4.scope":                                                          {"", "session-4.scope"},
		"0::/": {},
	} {
		if pod, unit := Place(cgroups); [2]string{pod, unit} != want {
			t.Errorf("%q: got %q and %q, want %q", cgroups, pod, unit, want)
		}
	}
}
