package diagnose

import (
	"testing"

	"github.com/nodesleuth/nodesleuth/probes/facts"
)

func TestMountHung(t *testing.T) {
	silent, still := onShare(facts.Remote{SilentSince: at(0)}), onDisk(facts.Disk{StillSince: at(0)})
	second := func(source string, since int) func(*scene) {
		return func(s *scene) {
			silent(s)
			other := facts.DeviceNumber{Minor: 51}
			s.VolumeHealth.Remotes = append(s.VolumeHealth.Remotes, facts.Remote{Device: other, Type: "nfs4", Source: source, SilentSince: at(since)})
			s.startedOn("b", other)
		}
	}
	unsure := onShare(facts.Remote{SilentSince: at(0), Unsure: true})
	inferred := func(s *scene) { second("filer:/b", 0)(s); s.VolumeHealth.Remotes[1].Inferred = true }
	run(t, []example{
		{name: "a slow answer", build: silent, now: 14},
		{name: "no answer", build: silent, now: 15, want: lines("event MountHung since 0 a"), says: []string{"volume pv-a (nfs4 from filer:/a) of pod shop/a hangs", "file server"}},
		{name: "for two minutes", build: silent, now: 120, want: lines("condition MountHung since 0 a")},
		{name: "just after boot", now: 120, want: lines("event MountHung since 0 a"), build: func(s *scene) { silent(s); s.Node.Booted = at(-60) }},
		{name: "its waiters have gone, perhaps with an answer", build: onShare(facts.Remote{SilentSince: at(0), Dormant: true}), now: 120},
		{name: "answered", build: onShare(facts.Remote{}), now: 120},
		{name: "unmounted", build: unmounted(silent), now: 120},
		{name: "it holds up a deletion", now: 15, want: lines("event MountHung since 0 a"), build: func(s *scene) {
			silent(s)
			s.Pods.Items[0].Stage, s.Pods.Items[0].DeleteBy = facts.PodFinished, at(5)
		}},
		{name: "one server is one cause", build: second("filer:/b", 4), now: 20, want: lines("event MountHung since 0 a b"), says: []string{"2 pods", "hang:"}},
		{name: "a young call does not join it", build: second("filer:/b", 16), now: 20, want: lines("event MountHung since 0 a")},
		{name: "a mount that had no call joins it", build: inferred, now: 20, want: lines("event MountHung since 0 a b")},
		{name: "but not a tenant's hang", build: madeInline(inferred), now: 120, want: lines("pod-event MountHung since 0 a")},
		{name: "a wait that may be rightly long", build: unsure, now: 600, want: lines("event MountHung since 0 a"), says: []string{"may hang"}},
		{name: "beside one that is not", now: 120, want: lines("condition MountHung since 0 a b"), says: []string{"get no answer"}, build: func(s *scene) {
			second("filer:/b", 4)(s)
			s.VolumeHealth.Remotes[0].Unsure = true
		}},
		{name: "two servers", build: second("other:/b", 4), now: 20, want: lines("event MountHung since 0 a", "event MountHung since 4 b")},
		{name: "an inline volume is the tenant's", build: madeInline(silent), now: 120, want: lines("pod-event MountHung since 0 a")},
		{name: "a disk", build: still, now: 120, want: lines("condition MountHung since 0 a"), says: []string{"/dev/sdb", "I/O in flight"}},
		{name: "a disk that makes progress", build: onDisk(facts.Disk{}), now: 120},
		{name: "rbd has its own reason", now: 120, build: func(s *scene) { still(s); s.VolumeHealth.Disks[0].Name = "rbd0" }},
		{name: "so has LUKS on rbd", now: 120, build: func(s *scene) {
			still(s)
			s.RBD.Devices = []facts.RBDDevice{{Name: "rbd0", Holders: []facts.DeviceNumber{sdb}}}
		}},
	})
}
