package mount_test

import (
	"testing"

	"github.com/nodesleuth/nodesleuth/agent/diagnose/internal/rule"
	"github.com/nodesleuth/nodesleuth/agent/diagnose/internal/ruletest"
	"github.com/nodesleuth/nodesleuth/probes/facts"
)

func TestVolumeMountFailed(t *testing.T) {
	failing := func(s *ruletest.Scene) { s.Pod("a"); s.Logged(ruletest.MountFailed("a", "disk.csi"), 0, 16) }
	ruletest.Run(t, []ruletest.Example{
		{Name: "a driver's restart", Build: failing, Now: 19},
		{Name: "20 s", Build: failing, Now: 20, Want: ruletest.Lines("event VolumeMountFailed since 0 a"), Contains: []string{"disk.csi", "wrong fs type"}},
		{Name: "2 minutes", Build: failing, Now: 120, Want: ruletest.Lines("condition VolumeMountFailed since 0 a")},
		{Name: "the longest silence of a live failure", Build: failing, Now: 16 + 245, Want: ruletest.Lines("condition VolumeMountFailed since 0 a")},
		{Name: "long forgotten", Build: failing, Now: 600, Want: ruletest.Lines("pod-event PodStuck since 0 a")},
		{Name: "just after boot", Now: 200, Want: ruletest.Lines("event VolumeMountFailed since 0 a"), Build: func(s *ruletest.Scene) { failing(s); s.Node.Booted = ruletest.At(-99) }},
		{Name: "mounted since", Now: 120, Build: func(s *ruletest.Scene) { failing(s); s.Mount("a", "pv-a", facts.DeviceNumber{}) }},
		{Name: "the refresh of a running pod", Now: 120, Build: func(s *ruletest.Scene) { failing(s); s.Pods.Items[0].State = facts.PodStarted }},
		{Name: "a wait for the attach", Now: 60, Build: func(s *ruletest.Scene) {
			s.Pod("a")
			s.Logged(facts.Signal{Kind: facts.AttachPending, Pod: ruletest.Ref("a"), Volume: "pv-a"}, 0, 60)
		}},
		{
			Name: "one finding for each driver, and no timeouts", Now: 130,
			Want: ruletest.Lines("condition VolumeMountFailed since 0 a c", "condition VolumeMountFailed since 0 b"),
			Build: func(s *ruletest.Scene) {
				for i, name := range []string{"a", "b", "c"} {
					s.Pod(name)
					s.Logged(ruletest.MountFailed(name, []string{"disk.csi", "file.csi"}[i%2]), i, 125)
					s.Logged(ruletest.TimedOut(name, "data"), 123, 123)
				}
			},
		},
		{
			Name: "an inline volume is the tenant's", Now: 600, Want: ruletest.Lines("pod-event VolumeMountFailed since 0 a"),
			Build: func(s *ruletest.Scene) {
				s.Pod("a")
				s.Logged(ruletest.ConfigFailed("a", facts.OtherCause), 0, 590)
				s.Logged(ruletest.TimedOut("a", "config", "data"), 123, 590)
			},
		},
		{
			Name: "so is a volume of the wrong mode", Now: 600, Want: ruletest.Lines("pod-event VolumeMountFailed since 0 a"),
			Build: func(s *ruletest.Scene) {
				s.Pod("a")
				s.Logged(facts.Signal{Kind: facts.VolumeLookupFailed, Cause: facts.BadSpec, Pod: ruletest.Ref("a"), Volume: "data"}, 0, 590)
			},
		},
		{Name: "a pod without a claim cannot speak of a PersistentVolume", Now: 130, Build: func(s *ruletest.Scene) { failing(s); s.Pods.Items[0].Volumes = nil }},
		{
			Name: "a hung call that gives up keeps the timeout's start", Now: 131, Want: ruletest.Lines("condition VolumeMountFailed since 0 a"),
			Build: func(s *ruletest.Scene) {
				s.Pod("a")
				s.Logged(ruletest.TimedOut("a", "data"), 123, 123)
				s.Logged(ruletest.MountFailed("a", "disk.csi"), 130, 130)
			},
		},
		{Name: "what an outage left behind", Now: 330, Build: func(s *ruletest.Scene) {
			s.Pod("a")
			s.APIPath.Recovered = ruletest.At(300)
			s.Logged(facts.Signal{Kind: facts.VolumeLookupFailed, Cause: facts.APIUnanswered, Pod: ruletest.Ref("a"), Volume: "data"}, 0, 295)
		}},
	})
}

func TestAFailedWaitForAnAttachmentThatIsNowMade(t *testing.T) {
	attachedAt130 := func(step string, lastFailure int) func(*ruletest.Scene) {
		return func(s *ruletest.Scene) {
			s.Attaching("a", facts.Attached).Attachment.Since = ruletest.At(130)
			failure := ruletest.MountFailed("a", "disk.csi")
			failure.Step = step
			s.Logged(failure, 0, lastFailure)
			s.Logged(ruletest.TimedOut("a", "data"), 123, 123)
		}
	}
	raised := ruletest.Lines("condition VolumeMountFailed since 0 a")
	ruletest.Run(t, []ruletest.Example{
		{Name: "the kubelet has yet to try again", Build: attachedAt130(rule.WaitForAttach, 130), Now: 255},
		{Name: "it fails again", Build: attachedAt130(rule.WaitForAttach, 252), Now: 255, Want: raised},
		{Name: "a later step fails", Build: attachedAt130("MountVolume.MountDevice", 130), Now: 255, Want: raised},
	})
}

func TestOneClaimInTwoVolumes(t *testing.T) {
	twice := func(s *ruletest.Scene) {
		pod := s.Pod("a")
		pod.Volumes = append(pod.Volumes, facts.Volume{Name: "logs", Claim: ruletest.Claim.Name})
	}
	mountedAt := func(seconds int) func(*ruletest.Scene) {
		return func(s *ruletest.Scene) {
			twice(s)
			s.Mount("a", "pv-a", facts.DeviceNumber{})
			s.Mounts.Progress[ruletest.Ref("a").UID] = facts.PodProgress{Changed: ruletest.At(seconds)}
		}
	}
	told := ruletest.Lines("pod-event VolumeMountFailed since 0 a")
	ruletest.Run(t, []ruletest.Example{
		{Name: "mounted, and no sandbox", Build: mountedAt(2), Now: 20, Want: told, Contains: []string{"volumes data and logs name the same claim, db", "in one volume only"}},
		{Name: "only just mounted", Build: mountedAt(58), Now: 60},
		{Name: "not mounted yet", Build: twice, Now: 60},
		{Name: "a kubelet that copes", Now: 60, Build: func(s *ruletest.Scene) {
			mountedAt(2)(s)
			s.Mounts.Progress[ruletest.Ref("a").UID] = facts.PodProgress{Sandbox: true}
		}},
		{Name: "no container mounts one", Now: 60, Build: func(s *ruletest.Scene) { mountedAt(2)(s); s.Pods.Items[0].Volumes[3].Unused = true }},
		{Name: "a volume that is no mount", Now: 130, Want: told, Build: func(s *ruletest.Scene) { twice(s); s.Logged(ruletest.TimedOut("a", "logs"), 123, 123) }},
	})
}

func TestAResizeThatFailsAfterTheMount(t *testing.T) {
	failing := func(s *ruletest.Scene) {
		s.Pod("a")
		s.Mount("a", "pv-a", facts.DeviceNumber{})
		failure := ruletest.MountFailed("a", "disk.csi")
		failure.Cause = facts.ResizeFailed
		s.Logged(failure, 0, 16)
	}
	ruletest.Run(t, []ruletest.Example{
		{Name: "the pod waits", Build: failing, Now: 20, Want: ruletest.Lines("event VolumeResizeStuck since 0 a"), Contains: []string{"The node is behind"}},
		{Name: "and goes on", Now: 20, Build: func(s *ruletest.Scene) {
			failing(s)
			s.Mounts.Progress[ruletest.Ref("a").UID] = facts.PodProgress{Sandbox: true}
		}},
	})
}
