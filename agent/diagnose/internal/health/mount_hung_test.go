package health_test

import (
	"testing"

	"github.com/nodesleuth/nodesleuth/agent/diagnose/internal/ruletest"
	"github.com/nodesleuth/nodesleuth/probes/facts"
)

func TestMountHung(t *testing.T) {
	silent, still := ruletest.OnShare(facts.Remote{SilentSince: ruletest.At(0)}), ruletest.OnDisk(facts.Disk{StillSince: ruletest.At(0)})
	second := func(source string, since int) func(*ruletest.Scene) {
		return func(s *ruletest.Scene) {
			silent(s)
			other := facts.DeviceNumber{Minor: 51}
			s.VolumeHealth.Remotes = append(s.VolumeHealth.Remotes, facts.Remote{Device: other, Type: "nfs4", Source: source, SilentSince: ruletest.At(since)})
			s.StartedOn("b", other)
		}
	}
	unsure := ruletest.OnShare(facts.Remote{SilentSince: ruletest.At(0), Unsure: true})
	inferred := func(s *ruletest.Scene) { second("filer:/b", 0)(s); s.VolumeHealth.Remotes[1].Inferred = true }
	ruletest.Run(t, []ruletest.Example{
		{Name: "a slow answer", Build: silent, Now: 14},
		{Name: "no answer", Build: silent, Now: 15, Want: ruletest.Lines("event MountHung since 0 a"), Contains: []string{"volume pv-a (nfs4 from filer:/a) of pod shop/a hangs", "NFS server filer"}},
		{Name: "for two minutes", Build: silent, Now: 120, Want: ruletest.Lines("condition MountHung since 0 a")},
		{Name: "just after boot", Now: 120, Want: ruletest.Lines("event MountHung since 0 a"), Build: func(s *ruletest.Scene) { silent(s); s.Node.Booted = ruletest.At(-60) }},
		{Name: "its waiters have gone, perhaps with an answer", Build: ruletest.OnShare(facts.Remote{SilentSince: ruletest.At(0), Dormant: true}), Now: 120},
		{Name: "answered", Build: ruletest.OnShare(facts.Remote{}), Now: 120},
		{Name: "unmounted", Build: ruletest.Unmounted(silent), Now: 120},
		{Name: "it holds up a deletion", Now: 15, Want: ruletest.Lines("event MountHung since 0 a"), Build: func(s *ruletest.Scene) {
			silent(s)
			s.Pods.Items[0].State, s.Pods.Items[0].DeleteBy = facts.PodFinished, ruletest.At(5)
		}},
		{Name: "one server is one cause", Build: second("filer:/b", 4), Now: 20, Want: ruletest.Lines("event MountHung since 0 a b"), Contains: []string{"2 pods", "hang:"}},
		{Name: "a young call does not join it", Build: second("filer:/b", 16), Now: 20, Want: ruletest.Lines("event MountHung since 0 a")},
		{Name: "a mount that had no call joins it", Build: inferred, Now: 20, Want: ruletest.Lines("event MountHung since 0 a b")},
		{Name: "but not a tenant's hang", Build: ruletest.MadeInline(inferred), Now: 120, Want: ruletest.Lines("pod-event MountHung since 0 a")},
		{Name: "a wait that may be rightly long", Build: unsure, Now: 600, Want: ruletest.Lines("event MountHung since 0 a"), Contains: []string{"may hang"}},
		{Name: "beside one that is not", Now: 120, Want: ruletest.Lines("condition MountHung since 0 a b"), Contains: []string{"get no answer"}, Build: func(s *ruletest.Scene) {
			second("filer:/b", 4)(s)
			s.VolumeHealth.Remotes[0].Unsure = true
		}},
		{Name: "two servers", Build: second("other:/b", 4), Now: 20, Want: ruletest.Lines("event MountHung since 0 a", "event MountHung since 4 b")},
		{Name: "an inline volume is the tenant's", Build: ruletest.MadeInline(silent), Now: 120, Want: ruletest.Lines("pod-event MountHung since 0 a")},
		{Name: "a disk", Build: still, Now: 120, Want: ruletest.Lines("condition MountHung since 0 a"), Contains: []string{"/dev/sdb", "I/O in flight"}},
		{Name: "a disk that makes progress", Build: ruletest.OnDisk(facts.Disk{}), Now: 120},
		{Name: "rbd has its own reason", Now: 120, Build: func(s *ruletest.Scene) { still(s); s.VolumeHealth.Disks[0].Name = "rbd0" }},
		{Name: "so has LUKS on rbd", Now: 120, Build: func(s *ruletest.Scene) {
			still(s)
			s.RBD.Devices = []facts.RBDDevice{{Name: "rbd0", Holders: []facts.DeviceNumber{ruletest.Sdb}}}
		}},
	})
}

func TestAHostsOwnMountHangs(t *testing.T) {
	onHost := func(remote facts.Remote, pods ...string) func(*ruletest.Scene) {
		return func(s *ruletest.Scene) {
			remote.Device, remote.Type, remote.Source = ruletest.SomeShare, "nfs4", "filer:/media"
			s.Watched().Remotes = []facts.Remote{remote}
			for _, name := range pods {
				s.VolumeHealth.HostPaths = append(s.VolumeHealth.HostPaths, facts.VolumeMount{PodDirUID: s.Pod(name).DirUID, Name: "config", Path: "/mnt/nas", Device: remote.Device})
			}
		}
	}
	silent := facts.Remote{SilentSince: ruletest.Start}
	ruletest.Run(t, []ruletest.Example{
		{Name: "a slow answer", Build: onHost(silent, "a"), Now: 14},
		{Name: "no answer", Build: onHost(silent, "a", "b"), Now: 15, Want: ruletest.Lines("event MountHung since 0 a b"), Contains: []string{"own mount /mnt/nas (nfs4 from filer:/media) hangs"}},
		{Name: "for two minutes", Build: onHost(silent, "a"), Now: 120, Want: ruletest.Lines("condition MountHung since 0 a")},
		{Name: "perhaps a long transfer", Build: onHost(facts.Remote{SilentSince: ruletest.Start, Unsure: true}, "a"), Now: 120, Want: ruletest.Lines("event MountHung since 0 a")},
		{Name: "no pod has it", Build: onHost(silent), Now: 120},
	})
}
