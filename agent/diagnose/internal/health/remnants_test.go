package health_test

import (
	"slices"
	"testing"

	"github.com/nodesleuth/nodesleuth/agent/diagnose"
	"github.com/nodesleuth/nodesleuth/agent/diagnose/internal/rule"
	"github.com/nodesleuth/nodesleuth/agent/diagnose/internal/ruletest"
	"github.com/nodesleuth/nodesleuth/probes/facts"
)

// lazilyUnmounted takes the first volume out of the mount table, while its filesystem lives on.
func lazilyUnmounted(build func(*ruletest.Scene)) func(*ruletest.Scene) {
	return func(s *ruletest.Scene) {
		build(s)
		s.Watched().Remnants = []facts.Remnant{{VolumeMount: s.Mounts.Volumes[0], Pod: s.Pods.Items[0]}}
		s.Mounts.Volumes, s.Mounts.Filesystems = s.Mounts.Volumes[1:], nil
	}
}

// podGone takes its pod away too.
func podGone(build func(*ruletest.Scene)) func(*ruletest.Scene) {
	return func(s *ruletest.Scene) { lazilyUnmounted(build)(s); s.Pods.Items = s.Pods.Items[1:] }
}

func blocklisted(s *ruletest.Scene) {
	device := s.OnRBD("a")
	device.Blocklisting, device.Use.ByKubelet, device.Use.Volume = facts.Blocklisting{Since: ruletest.Start}, true, "pv-a"
	s.Watched().Disks = []facts.Disk{{Device: device.Device, Name: "rbd0", RefusesSince: ruletest.Start}} // A symptom.
}

func TestAFindingOutlivesItsMountAndItsPod(t *testing.T) {
	failing := facts.IOErrors{First: facts.KernelLine{Time: ruletest.Start}, Last: ruletest.At(120)}
	for name, test := range map[string]struct {
		build  func(*ruletest.Scene)
		reason rule.Reason
	}{
		"a silent server": {ruletest.OnShare(facts.Remote{SilentSince: ruletest.Start}), "MountHung"},
		"a still disk":    {ruletest.OnDisk(facts.Disk{StillSince: ruletest.Start}), "MountHung"},
		"stale":           {ruletest.OnShare(facts.Remote{Stale: []facts.StaleVolume{{Name: "pv-a", Since: ruletest.Start}}}), "MountStale"},
		"I/O errors":      {ruletest.OnDisk(facts.Disk{Kernel: facts.KernelReport{IOErrors: failing}}), "VolumeIOError"},
		"shut down":       {ruletest.OnDisk(facts.Disk{RefusesSince: ruletest.Start, Kernel: facts.KernelReport{IOErrors: failing}}), "FilesystemCorrupt"},
		"read-only": {ruletest.OnDisk(facts.Disk{Filesystem: facts.Filesystem{
			Device: ruletest.Sdb, DeviceName: "sdb", Type: "ext4", EmergencyReadOnly: true, LastError: ruletest.Start,
		}}), "FilesystemReadOnly"},
		"stalled":     {func(s *ruletest.Scene) { d := s.OnRBD("a"); d.StillSince, d.Use.Volume = ruletest.Start, "pv-a" }, "RBDIOStalled"},
		"blocklisted": {blocklisted, "RBDClientBlocklisted"},
	} {
		t.Run(name, func(t *testing.T) {
			want := "condition " + string(test.reason) + " since 0"
			ruletest.Run(t, []ruletest.Example{
				{Name: "unmounted", Build: lazilyUnmounted(test.build), Now: 120, Want: ruletest.Lines(want + " a")},
				{Name: "and its pod gone", Build: podGone(test.build), Now: 120, Want: ruletest.Lines(want)},
			})
			before, after := ruletest.NewScene(), ruletest.NewScene()
			test.build(before)
			podGone(test.build)(after)
			was, is := diagnose.Diagnose(&before.Snapshot, ruletest.At(120)).Findings[0], diagnose.Diagnose(&after.Snapshot, ruletest.At(120)).Findings[0]
			if is.Subject != was.Subject || !slices.Contains(is.Volumes, "pv-a") {
				t.Errorf("%+v became %+v", was, is)
			}
		})
	}
}

func TestRemnants(t *testing.T) {
	silent := ruletest.OnShare(facts.Remote{SilentSince: ruletest.Start})
	neverSeen := func(mount facts.VolumeMount) func(*ruletest.Scene) {
		return func(s *ruletest.Scene) {
			podGone(silent)(s)
			mount.Name, mount.Device = "pv-a", ruletest.SomeShare
			s.VolumeHealth.Remnants[0] = facts.Remnant{VolumeMount: mount}
		}
	}
	ruletest.Run(t, []ruletest.Example{
		{
			Name: "it says that no pod is left", Build: podGone(silent), Now: 120, Want: ruletest.Lines("condition MountHung since 0"),
			Contains: []string{"volume pv-a (nfs4 from filer:/a), which no pod uses but this node still has, hangs"},
		},
		{
			Name: "beside a pod's", Now: 120, Want: ruletest.Lines("condition MountHung since 0 b"), Contains: []string{"of pod shop/b hangs", "The same goes for volume pv-a"},
			Build: podGone(func(s *ruletest.Scene) { silent(s); s.StartedOn("b", ruletest.SomeShare) }),
		},
		{Name: "an inline volume stays the tenant's", Build: podGone(ruletest.MadeInline(silent)), Now: 120, Want: ruletest.Lines("pod-event MountHung since 0")},
		{Name: "one whose pod was never seen may be", Build: neverSeen(facts.VolumeMount{Plugin: "kubernetes.io/nfs"}), Now: 120, Want: ruletest.Lines("event MountHung since 0")},
		{
			Name: "unless it is staged", Now: 120, Want: ruletest.Lines("condition MountHung since 0"),
			Build: neverSeen(facts.VolumeMount{Kind: facts.Staged, Plugin: "kubernetes.io/csi"}),
		},
		{Name: "its stuck unmount is no second finding", Now: 200, Want: ruletest.Lines("condition MountHung since 0"), Build: func(s *ruletest.Scene) {
			podGone(silent)(s)
			left := s.VolumeHealth.Remnants[0]
			s.Holders.Leftovers = []facts.Leftover{{VolumeMount: left.VolumeMount, Pod: left.Pod, Seen: ruletest.Start, Due: ruletest.Start}}
		}},
	})
}

func TestAVolumeOfAPodThatTheWatchLacks(t *testing.T) {
	unseen := func(s *ruletest.Scene) {
		podGone(ruletest.OnDisk(facts.Disk{RefusesSince: ruletest.Start}))(s)
		s.Watched().Remnants[0].Pod = facts.Pod{}
	}
	ruletest.Run(t, []ruletest.Example{
		{Name: "the watch may yet show it", Now: 5, Build: func(s *ruletest.Scene) { unseen(s); s.Pods.Awaited = []string{ruletest.Ref("a").UID} }},
		{Name: "it does not", Now: 60, Build: unseen, Want: ruletest.Lines("event FilesystemCorrupt since 0"), Contains: []string{"mounted for a pod that the agent has not seen"}},
	})
}
