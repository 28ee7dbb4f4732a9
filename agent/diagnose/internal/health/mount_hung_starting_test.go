package health_test

import (
	"testing"

	"github.com/nodesleuth/nodesleuth/agent/diagnose/internal/ruletest"
	"github.com/nodesleuth/nodesleuth/probes/facts"
)

func TestPodsThatCannotStartOnASilentServer(t *testing.T) {
	mounting := func(pod string, share facts.VolumeSource, started int) func(*ruletest.Scene) {
		return func(s *ruletest.Scene) {
			s.Watched()
			s.WaitingFor(pod, share)
			s.Setup.Commands = append(s.Setup.Commands, facts.SetupCommand{Started: ruletest.At(started), Source: share, Volume: "hash-" + pod, Unanswered: true})
		}
	}
	acknowledged := ruletest.With(mounting("a", ruletest.Export, 2), func(s *ruletest.Scene) { s.Setup.Commands[0].Unanswered = false })
	hung := ruletest.OnShare(facts.Remote{SilentSince: ruletest.Start})
	gaveUp := ruletest.With(ruletest.FailsToMount(facts.ShareOf("cifs", "//filer/a"), "smb.csi", "mount error(113): could not connect to 10.0.0.5"), func(s *ruletest.Scene) { s.Watched() })
	ruletest.Run(t, []ruletest.Example{
		{Name: "a slow mount", Build: mounting("a", ruletest.Export, 2), Now: 16},
		{Name: "one that hangs", Build: mounting("a", ruletest.Export, 2), Now: 17, Want: ruletest.Lines("event MountHung since 2 a"), Contains: []string{"NFS server filer", "filer:/a"}},
		{Name: "a slow one whose server acknowledges it", Build: acknowledged, Now: 26},
		{Name: "that one hangs", Build: acknowledged, Now: 27, Want: ruletest.Lines("event MountHung since 2 a")},
		{Name: "and goes on", Build: mounting("a", ruletest.Export, 2), Now: 122, Want: ruletest.Lines("condition MountHung since 2 a")},
		{
			Name: "beside a pod that runs", Build: ruletest.With(hung, mounting("b", facts.ShareOf("nfs", "filer:/b"), 5)), Now: 20,
			Want: ruletest.Lines("event MountHung since 0 a b"), Contains: []string{"also keeps pod shop/b from starting"},
		},
		{
			Name: "a new agent has only just called the share that two pods have", Now: 60, Want: ruletest.Lines("event MountHung since 5 a c b"),
			Build: func(s *ruletest.Scene) {
				ruletest.OnShare(facts.Remote{SilentSince: ruletest.At(55)})(s)
				s.StartedOn("c", ruletest.SomeShare)
				mounting("b", facts.ShareOf("nfs", "filer:/b"), 5)(s)
			},
		},
		{
			Name: "on another server", Build: ruletest.With(hung, mounting("b", facts.ShareOf("nfs", "other:/b"), 5)), Now: 20,
			Want: ruletest.Lines("event MountHung since 0 a", "event MountHung since 5 b"),
		},
		{
			Name: "a driver that hangs before it mounts", Build: ruletest.With(hung, func(s *ruletest.Scene) { s.WaitingFor("b", ruletest.Export) }), Now: 20,
			Want: ruletest.Lines("event MountHung since 0 a b"),
		},
		{
			Name: "a tenant's own server", Now: 122, Want: ruletest.Lines("pod-event MountHung since 2 a"),
			Build: ruletest.With(mounting("a", ruletest.Export, 2), func(s *ruletest.Scene) {
				ruletest.AsInline(s)
				s.Setup.Commands[0].PodDirUID, s.Setup.Commands[0].Volume = ruletest.Ref("a").UID, "pv-a"
			}),
		},
		{Name: "a short outage, and then the kubelet's backoff", Build: gaveUp, Now: 125, Want: ruletest.Lines("event MountHung since 0 a"), Contains: []string{"SMB server filer"}},
		{Name: "a long one that has ended", Now: 125, Want: ruletest.Lines("event MountHung since 0 a"), Contains: []string{"does answer on other mounts"}, Build: ruletest.With(gaveUp, func(s *ruletest.Scene) {
			s.Log.Series[0].Time = ruletest.At(125)
			s.Mounts.Volumes = []facts.VolumeMount{{FSType: "cifs", Source: "//filer/b"}}
		})},
		{Name: "between two calls that the driver gives up", Now: 170, Want: ruletest.Lines("condition MountHung since 2 a"), Build: ruletest.With(mounting("a", ruletest.Export, 2), func(s *ruletest.Scene) {
			s.Setup.Commands[0].Ended = ruletest.At(120)
			s.Logged(ruletest.CSIFailed(facts.CallTimedOut, "context deadline exceeded"), 122, 122)
		})},
		{Name: "one error does not confirm an old guess", Now: 16, Want: ruletest.Lines("event MountHung since 0 b a"), Build: ruletest.With(gaveUp, func(s *ruletest.Scene) {
			s.StartedOn("b", ruletest.SomeShare)
			s.VolumeHealth.Remotes = []facts.Remote{{Device: ruletest.SomeShare, Type: "cifs", Source: "//filer/b", SilentSince: ruletest.At(-300), Unsure: true}}
		})},
		{Name: "a long one", Build: ruletest.With(gaveUp, func(s *ruletest.Scene) { s.Log.Series[0].Time = ruletest.At(125) }), Now: 125, Want: ruletest.Lines("condition MountHung since 0 a")},
	})
	ruletest.WantAnalyzed(t, ruletest.AsEvent(ruletest.MountOutput("-t nfs filer:/a", "mount.nfs: Connection timed out")), "MountHung", "server filer")
	ruletest.WantAnalyzed(t, ruletest.AsEvent(ruletest.MountOutput("-t nfs filer:/a", "mount.nfs: Connection refused")), "VolumeMountFailed", "refuses connections")
}
