package diagnose

import (
	"testing"

	"github.com/nodesleuth/nodesleuth/probes/facts"
)

func mountFailed(pod, driver string) facts.Signal {
	return facts.Signal{Kind: facts.MountFailed, Pod: facts.PodRef{UID: ref(pod).UID}, Volume: "pv-" + pod, Driver: driver, Error: "wrong fs type"}
}

func timedOut(pod string, unmounted ...string) facts.Signal {
	return facts.Signal{Kind: facts.VolumeWaitTimedOut, Pod: ref(pod), Unmounted: unmounted}
}

func TestVolumeMountFailed(t *testing.T) {
	failing := func(s *scene) { s.pod("a"); s.log(mountFailed("a", "disk.csi"), 0, 16) }
	run(t, []example{
		{name: "a driver's restart", build: failing, now: 19},
		{name: "20 s", build: failing, now: 20, want: lines("event VolumeMountFailed since 0 a"), says: []string{"disk.csi", "wrong fs type"}},
		{name: "2 minutes", build: failing, now: 120, want: lines("condition VolumeMountFailed since 0 a")},
		{name: "the longest silence of a live failure", build: failing, now: 16 + 245, want: lines("condition VolumeMountFailed since 0 a")},
		{name: "long forgotten", build: failing, now: 600},
		{name: "just after boot", now: 200, want: lines("event VolumeMountFailed since 0 a"), build: func(s *scene) { failing(s); s.Node.Booted = at(-99) }},
		{name: "mounted since", now: 120, build: func(s *scene) { failing(s); s.mount("a", "pv-a", facts.DeviceNumber{}) }},
		{name: "the refresh of a running pod", now: 120, build: func(s *scene) { failing(s); s.Pods.Items[0].Stage = facts.PodStarted }},
		{name: "a wait for the attach", now: 60, build: func(s *scene) {
			s.pod("a")
			s.log(facts.Signal{Kind: facts.AttachPending, Pod: ref("a"), Volume: "pv-a"}, 0, 60)
		}},
		{
			name: "one finding for each driver, and no timeouts", now: 130,
			want: lines("condition VolumeMountFailed since 0 a c", "condition VolumeMountFailed since 0 b"),
			build: func(s *scene) {
				for i, name := range []string{"a", "b", "c"} {
					s.pod(name)
					s.log(mountFailed(name, []string{"disk.csi", "file.csi"}[i%2]), i, 125)
					s.log(timedOut(name, "data"), 123, 123)
				}
			},
		},
		{
			name: "an inline volume is the tenant's", now: 600, want: lines("pod-event VolumeMountFailed since 0 a"),
			build: func(s *scene) {
				s.pod("a")
				s.log(configFailed("a", facts.OtherCause), 0, 590)
				s.log(timedOut("a", "config", "data"), 123, 590)
			},
		},
		{
			name: "so is a volume of the wrong mode", now: 600, want: lines("pod-event VolumeMountFailed since 0 a"),
			build: func(s *scene) {
				s.pod("a")
				s.log(facts.Signal{Kind: facts.VolumeLookupFailed, Cause: facts.BadSpec, Pod: ref("a"), Volume: "data"}, 0, 590)
			},
		},
		{name: "a pod without a claim cannot speak of a PersistentVolume", now: 130, build: func(s *scene) { failing(s); s.Pods.Items[0].Volumes = nil }},
		{
			name: "a hung call that gives up keeps the timeout's start", now: 131, want: lines("condition VolumeMountFailed since 0 a"),
			build: func(s *scene) {
				s.pod("a")
				s.log(timedOut("a", "data"), 123, 123)
				s.log(mountFailed("a", "disk.csi"), 130, 130)
			},
		},
		{name: "what an outage left behind", now: 330, build: func(s *scene) {
			s.pod("a")
			s.APIPath.Recovered = at(300)
			s.log(facts.Signal{Kind: facts.VolumeLookupFailed, Cause: facts.APIUnanswered, Pod: ref("a"), Volume: "data"}, 0, 295)
		}},
	})
}

func TestAFailedWaitForAnAttachmentThatIsNowMade(t *testing.T) {
	attachedAt130 := func(step string, lastFailure int) func(*scene) {
		return func(s *scene) {
			s.attaching("a", facts.Attached).Attachment.Since = at(130)
			failure := mountFailed("a", "disk.csi")
			failure.Step = step
			s.log(failure, 0, lastFailure)
			s.log(timedOut("a", "data"), 123, 123)
		}
	}
	raised := lines("condition VolumeMountFailed since 0 a")
	run(t, []example{
		{name: "the kubelet has yet to try again", build: attachedAt130(waitForAttach, 130), now: 255},
		{name: "it fails again", build: attachedAt130(waitForAttach, 252), now: 255, want: raised},
		{name: "a later step fails", build: attachedAt130("MountVolume.MountDevice", 130), now: 255, want: raised},
	})
}

func TestVolumeMountTimeout(t *testing.T) {
	waiting := func(s *scene) { s.pod("a"); s.log(timedOut("a", "data"), 123, 123) }
	unattached := func(s *scene) {
		s.Storage.Volumes = []facts.BoundVolume{{PodUID: s.pod("b").UID, Name: "pv-b", Driver: "disk.csi", Attachment: facts.Attachment{State: facts.AttachUntouched}}}
	}
	lookedUp := func(s *scene) {
		waiting(s)
		s.Storage.Volumes = append(s.Storage.Volumes, facts.BoundVolume{PodUID: ref("a").UID, Name: "pv-a"})
	}
	run(t, []example{
		{name: "not looked up yet", build: waiting, now: 123},
		{name: "looked up, but not its attachment yet", now: 123, build: func(s *scene) { lookedUp(s); s.Storage.Volumes[0].Partial = true }},
		{name: "never looked up", now: 300, build: func(s *scene) { s.pod("a"); s.log(timedOut("a", "data"), 123, 260) }, want: lines("condition VolumeMountTimeout since 0 a")},
		{name: "a timeout", build: lookedUp, now: 123, want: lines("condition VolumeMountTimeout since 0 a"), says: []string{"pod shop/a waits because volume data is not mounted"}},
		{name: "mounted since", now: 130, build: func(s *scene) { waiting(s); s.mount("a", "pv-a", facts.DeviceNumber{}) }},
		{name: "one claim under two names has a better reason", want: lines("pod-event VolumeMountFailed since 0 a"), now: 130, build: func(s *scene) {
			waiting(s)
			s.Pods.Items[0].Volumes = append(s.Pods.Items[0].Volumes, facts.Volume{Name: "again", Claim: claim.Name})
			s.mount("a", "pv-a", facts.DeviceNumber{})
		}},
		{name: "a pod that is gone", now: 130, build: func(s *scene) { waiting(s); s.Pods.Items = nil }},
		{name: "most of the wait was an outage", now: 130, build: func(s *scene) { waiting(s); s.APIPath.Recovered = at(100) }},
		{name: "most of the wait was lag", now: 130, build: func(s *scene) { s.log(claimDenied, 0, 80); waiting(s) }},
		{
			name: "beyond the budget for lookups", now: 130, want: lines("condition VolumeNotAttached since 0 b", "event VolumeMountTimeout since 0 a"),
			build: func(s *scene) { waiting(s); unattached(s) },
		},
		{
			name: "looked up, and no matter of attachment", now: 130, want: lines("condition VolumeNotAttached since 0 b", "condition VolumeMountTimeout since 0 a"),
			build: func(s *scene) {
				waiting(s)
				unattached(s)
				s.Storage.Volumes = append(s.Storage.Volumes, facts.BoundVolume{PodUID: ref("a").UID, Name: "pv-a"})
			},
		},
		{
			name: "many pods", now: 130, want: lines("condition VolumeMountTimeout since 0 a b"), says: []string{"The same holds up pod shop/b."},
			build: func(s *scene) {
				lookedUp(s)
				s.Storage.Volumes = append(s.Storage.Volumes, facts.BoundVolume{PodUID: s.pod("b").UID, Name: "pv-b"})
				s.log(timedOut("b", "data"), 125, 125)
			},
		},
		{
			name: "an inline volume is the tenant's", now: 130, want: lines("pod-event VolumeMountTimeout since 0 a"),
			build: func(s *scene) { s.pod("a"); s.log(timedOut("a", "config"), 123, 123) },
		},
	})
}

func TestATimeoutOutlastsAKubeletRestart(t *testing.T) {
	s := newScene()
	s.pod("a")
	s.log(timedOut("a", "data"), 123, 123)
	if got := Diagnose(&s.Snapshot, at(380)).Findings; len(got) != 1 || !got[0].Tentative {
		t.Errorf("got %+v, want one tentative finding", got)
	}
}

func TestOneClaimInTwoVolumes(t *testing.T) {
	twice := func(s *scene) {
		pod := s.pod("a")
		pod.Volumes = append(pod.Volumes, facts.Volume{Name: "logs", Claim: claim.Name})
	}
	mountedAt := func(seconds int) func(*scene) {
		return func(s *scene) {
			twice(s)
			s.mount("a", "pv-a", facts.DeviceNumber{})
			s.Mounts.Progress[ref("a").UID] = facts.PodProgress{Changed: at(seconds)}
		}
	}
	told := lines("pod-event VolumeMountFailed since 0 a")
	run(t, []example{
		{name: "mounted, and no sandbox", build: mountedAt(2), now: 20, want: told, says: []string{"volumes data and logs name the same claim, db", "in one volume only"}},
		{name: "only just mounted", build: mountedAt(58), now: 60},
		{name: "not mounted yet", build: twice, now: 60},
		{name: "a kubelet that copes", now: 60, build: func(s *scene) { mountedAt(2)(s); s.Mounts.Progress[ref("a").UID] = facts.PodProgress{Sandbox: true} }},
		{name: "no container mounts one", now: 60, build: func(s *scene) { mountedAt(2)(s); s.Pods.Items[0].Volumes[3].Unused = true }},
		{name: "a volume that is no mount", now: 130, want: told, build: func(s *scene) { twice(s); s.log(timedOut("a", "logs"), 123, 123) }},
	})
}

func TestAResizeThatFailsAfterTheMount(t *testing.T) {
	failing := func(s *scene) {
		s.pod("a")
		s.mount("a", "pv-a", facts.DeviceNumber{})
		failure := mountFailed("a", "disk.csi")
		failure.Cause = facts.ResizeFailed
		s.log(failure, 0, 16)
	}
	run(t, []example{
		{name: "the pod waits", build: failing, now: 20, want: lines("event VolumeMountFailed since 0 a"), says: []string{"fails to resize"}},
		{name: "and goes on", now: 20, build: func(s *scene) { failing(s); s.Mounts.Progress[ref("a").UID] = facts.PodProgress{Sandbox: true} }},
	})
}
