package diagnose

import (
	"testing"

	"github.com/nodesleuth/nodesleuth/probes/facts"
)

func csiFailed(cause facts.Cause, text string) facts.Signal {
	signal := mountFailed("a", "disk.csi")
	signal.Cause, signal.Error = cause, text
	return signal
}

func TestCSIDriverUnavailable(t *testing.T) {
	absent := func(s *scene) { s.pod("a"); s.log(csiFailed(facts.DriverNotRegistered, ""), 0, 16) }
	run(t, []example{
		{name: "a rollout", build: absent, now: 19},
		{name: "not registered", build: absent, now: 120, want: lines("condition CSIDriverUnavailable since 0 a"), says: []string{"disk.csi", "not registered"}},
		{
			name: "a dead socket", now: 20, want: lines("event CSIDriverUnavailable since 0 a"), says: []string{"socket"},
			build: func(s *scene) { s.pod("a"); s.log(csiFailed(facts.DriverSocketDead, ""), 0, 16) },
		},
		{name: "mounted since", now: 120, build: func(s *scene) { absent(s); s.mount("a", "pv-a", facts.DeviceNumber{}) }},
		{
			name: "a tenant makes up a driver", now: 120, want: lines("pod-event CSIDriverUnavailable since 0 a"),
			build: func(s *scene) { absent(s); s.Log.Series[0].Volume = "config" },
		},
	})
}

func TestCSIOperationStuck(t *testing.T) {
	silent := func(s *scene) { s.attaching("a", facts.Attached); s.log(timedOut("a", "data"), 123, 123) }
	flood := func(s *scene) {
		silent(s)
		s.log(csiFailed(facts.CallTimedOut, "deadline exceeded"), 130, 130)
		s.log(csiFailed(facts.CallStillRunning, "already exists"), 131, 500)
	}
	run(t, []example{
		{name: "the first call may still return", build: silent, now: 125},
		{name: "the kubelet never says", build: silent, now: 150, want: lines("condition VolumeMountTimeout since 0 a")},
		{name: "the flood folds under the first error", build: flood, now: 500, want: lines("condition CSIOperationStuck since 10 a"), says: []string{"Evidence: deadline exceeded", "only the retries"}},
		{name: "a retry after a kubelet restart", now: 15, build: func(s *scene) { s.pod("a"); s.log(csiFailed(facts.CallStillRunning, ""), 0, 8) }},
		{name: "mounted since", now: 500, build: func(s *scene) { flood(s); s.mount("a", "pv-a", facts.DeviceNumber{}) }},
	})
}

func TestVolumeMetadataCorrupt(t *testing.T) {
	broken := func(s *scene) {
		pod := s.pod("a")
		pod.Stage, pod.Stopped = facts.PodLeaving, true
		s.Mounts.BadMetadata = []facts.BadMetadata{{Mount: facts.VolumeMount{PodDirUID: pod.DirUID, Name: "pv-a"}, Path: "/k/vol_data.json", Fault: "empty", Since: start}}
	}
	run(t, []example{
		{name: "a glimpse of a teardown", build: broken, now: 4},
		{name: "its containers still run", now: 120, build: func(s *scene) { broken(s); s.Pods.Items[0].Stopped = false }},
		{name: "stuck", build: broken, now: 120, want: lines("condition VolumeMetadataCorrupt since 0 a"), says: []string{"/k/vol_data.json is empty"}},
		{name: "force-deleted", now: 120, want: lines("condition VolumeMetadataCorrupt since 0"), build: func(s *scene) { broken(s); s.Pods.Items = nil }},
	})
}

func TestAMissingDriverOfInlineVolumes(t *testing.T) {
	run(t, []example{{
		name: "replicas", now: 200, want: lines("pod-event CSIDriverUnavailable since 0 a b c"), says: []string{"CSI driver secrets.csi, which volume vault needs"},
		build: func(s *scene) {
			for _, name := range []string{"a", "b", "c"} {
				s.pod(name).Volumes = []facts.Volume{{Name: "vault", Driver: "secrets.csi"}}
				s.log(facts.Signal{Kind: facts.MountFailed, Cause: facts.DriverNotRegistered, Pod: ref(name), Volume: "vault", Driver: "kubernetes.io/csi"}, 0, 130)
			}
		},
	}})
}
