package diagnose

import (
	"slices"
	"testing"

	"github.com/nodesleuth/nodesleuth/probes/facts"
)

// lazilyUnmounted takes the first volume out of the mount table, while its filesystem lives on.
func lazilyUnmounted(build func(*scene)) func(*scene) {
	return func(s *scene) {
		build(s)
		s.watched().Remnants = []facts.Remnant{{VolumeMount: s.Mounts.Volumes[0], Pod: s.Pods.Items[0], Unmounted: true}}
		s.Mounts.Volumes, s.Mounts.Filesystems = s.Mounts.Volumes[1:], nil
	}
}

// podGone takes its pod away too.
func podGone(build func(*scene)) func(*scene) {
	return func(s *scene) { lazilyUnmounted(build)(s); s.Pods.Items = s.Pods.Items[1:] }
}

func blocklisted(s *scene) {
	device := s.onRBD("a")
	device.Blocklisting, device.Use.ByKubelet, device.Use.Volume = facts.Blocklisting{Since: start}, true, "pv-a"
	s.watched().Disks = []facts.Disk{{Device: device.Device, Name: "rbd0", RefusesSince: start}} // A symptom.
}

func TestAFindingOutlivesItsMountAndItsPod(t *testing.T) {
	failing := facts.IOErrors{First: facts.KernelLine{Time: start}, Last: at(120)}
	for name, test := range map[string]struct {
		build  func(*scene)
		reason Reason
	}{
		"a silent server": {onShare(facts.Remote{SilentSince: start}), MountHung},
		"a still disk":    {onDisk(facts.Disk{StillSince: start}), MountHung},
		"stale":           {onShare(facts.Remote{Stale: []facts.StaleVolume{{Name: "pv-a", Since: start}}}), MountStale},
		"I/O errors":      {onDisk(facts.Disk{Kernel: facts.KernelReport{IOErrors: failing}}), VolumeIOError},
		"shut down":       {onDisk(facts.Disk{RefusesSince: start, Kernel: facts.KernelReport{IOErrors: failing}}), FilesystemCorrupt},
		"read-only": {onDisk(facts.Disk{Filesystem: facts.Filesystem{
			Device: sdb, DeviceName: "sdb", Type: "ext4", EmergencyReadOnly: true, LastError: start,
		}}), FilesystemReadOnly},
		"stalled":     {func(s *scene) { d := s.onRBD("a"); d.StillSince, d.Use.Volume = start, "pv-a" }, RBDIOStalled},
		"blocklisted": {blocklisted, RBDClientBlocklisted},
	} {
		t.Run(name, func(t *testing.T) {
			want := "condition " + string(test.reason) + " since 0"
			run(t, []example{
				{name: "unmounted", build: lazilyUnmounted(test.build), now: 120, want: lines(want + " a")},
				{name: "and its pod gone", build: podGone(test.build), now: 120, want: lines(want)},
			})
			before, after := newScene(), newScene()
			test.build(before)
			podGone(test.build)(after)
			was, is := Diagnose(&before.Snapshot, at(120)).Findings[0], Diagnose(&after.Snapshot, at(120)).Findings[0]
			if is.Subject != was.Subject || !slices.Contains(is.Volumes, "pv-a") {
				t.Errorf("%+v became %+v", was, is)
			}
		})
	}
}

func TestRemnants(t *testing.T) {
	silent := onShare(facts.Remote{SilentSince: start})
	neverSeen := func(mount facts.VolumeMount) func(*scene) {
		return func(s *scene) {
			podGone(silent)(s)
			mount.Name, mount.Device = "pv-a", someShare
			s.VolumeHealth.Remnants[0] = facts.Remnant{VolumeMount: mount}
		}
	}
	run(t, []example{
		{
			name: "it says that no pod is left", build: podGone(silent), now: 120, want: lines("condition MountHung since 0"),
			says: []string{"volume pv-a (nfs4 from filer:/a), which no pod uses but this node still has, hangs"},
		},
		{
			name: "beside a pod's", now: 120, want: lines("condition MountHung since 0 b"), says: []string{"of pod shop/b hangs", "The same goes for volume pv-a"},
			build: podGone(func(s *scene) { silent(s); s.startedOn("b", someShare) }),
		},
		{name: "an inline volume stays the tenant's", build: podGone(madeInline(silent)), now: 120, want: lines("pod-event MountHung since 0")},
		{name: "one whose pod was never seen may be", build: neverSeen(facts.VolumeMount{Plugin: "kubernetes.io/nfs"}), now: 120, want: lines("event MountHung since 0")},
		{
			name: "unless it is staged", now: 120, want: lines("condition MountHung since 0"),
			build: neverSeen(facts.VolumeMount{Kind: facts.Staged, Plugin: "kubernetes.io/csi"}),
		},
		{name: "its stuck unmount is no second finding", now: 200, want: lines("condition MountHung since 0"), build: func(s *scene) {
			podGone(silent)(s)
			left := s.VolumeHealth.Remnants[0]
			s.Holders.Leftovers = []facts.Leftover{{VolumeMount: left.VolumeMount, Pod: left.Pod, Seen: start, Due: start}}
		}},
	})
}

func TestAVolumeOfAPodThatTheWatchLacks(t *testing.T) {
	unseen := func(s *scene) {
		podGone(onDisk(facts.Disk{RefusesSince: start}))(s)
		s.watched().Remnants[0].Pod = facts.Pod{}
	}
	run(t, []example{
		{name: "the watch may yet show it", now: 5, build: func(s *scene) { unseen(s); s.Pods.Awaited = []string{ref("a").UID} }},
		{name: "it does not", now: 60, build: unseen, want: lines("event FilesystemCorrupt since 0"), says: []string{"mounted for a pod that the agent has not seen"}},
	})
}
