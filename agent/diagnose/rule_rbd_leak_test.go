package diagnose

import (
	"testing"
	"time"

	"github.com/nodesleuth/nodesleuth/probes/facts"
)

func TestRBDDeviceLeaked(t *testing.T) {
	const uuid = "0b6f1d0c-5b1e-4c59-9d55-0123456789ab"
	type change func(*scene, *facts.RBDDevice)
	left := func(changes ...change) func(*scene) {
		return func(s *scene) {
			device := s.rbd(time.Time{})
			device.Use = facts.RBDUse{ByKubelet: true, Volume: "pv-a", Pod: ref("a"), Origin: facts.FromClaim, UnmountedSince: start}
			s.Holders.Scans = map[facts.HoldTarget]facts.HolderScan{{Device: device.Device, Whole: true}: {}}
			for _, change := range changes {
				change(s, device)
			}
		}
	}
	unseen := func(_ *scene, d *facts.RBDDevice) { d.Use.ByKubelet, d.Use.Volume = false, "" }
	provisioned := func(_ *scene, d *facts.RBDDevice) { d.Image = "csi-vol-" + uuid }
	encrypted := func(_ *scene, d *facts.RBDDevice) { d.Holders = []facts.DeviceNumber{{Major: 253}} }
	held := func(_ *scene, d *facts.RBDDevice) { d.Use.Filesystem = true }
	waitsFor := func(id string) change {
		return func(s *scene, _ *facts.RBDDevice) {
			s.Storage.Volumes = []facts.BoundVolume{{PodUID: s.pod("a").UID, Name: "pv-a", ID: id}}
		}
	}
	failed := func(kind facts.SignalKind, volume string) change {
		return func(s *scene, _ *facts.RBDDevice) {
			s.log(facts.Signal{Kind: kind, Volume: volume, Driver: "kubernetes.io/rbd"}, -400, -100)
		}
	}
	heldBy := func(number facts.DeviceNumber, holder facts.Holder) change {
		return func(s *scene, _ *facts.RBDDevice) {
			s.Holders.Scans[facts.HoldTarget{Device: number, Whole: true}] = facts.HolderScan{Holders: []facts.Holder{holder}}
		}
	}
	unmapFails := func(text string) change {
		return func(s *scene, _ *facts.RBDDevice) {
			s.log(facts.Signal{Kind: facts.UnmountFailed, Volume: "pv-a", Driver: "rbd.csi.ceph.com", Error: text}, 0, 100)
		}
	}
	from := func(origin facts.RBDOrigin) change {
		return func(_ *scene, d *facts.RBDDevice) { d.Use.Origin = origin }
	}
	leaked := lines("condition RBDDeviceLeaked since 0")
	run(t, []example{
		{name: "an unmap in progress", build: left(), now: 19},
		{name: "20 s", build: left(), now: 20, want: lines("event RBDDeviceLeaked since 0"), says: []string{"kube/team/img0 (/dev/rbd0, volume pv-a)", "rbd unmap /dev/rbd0", "last user was pod shop/a"}},
		{name: "2 minutes", build: left(), now: 120, want: leaked},
		{name: "unmapped", build: left(func(s *scene, _ *facts.RBDDevice) { s.RBD.Devices = nil }), now: 120},
		{name: "mounted anywhere", build: left(func(_ *scene, d *facts.RBDDevice) { d.Use.UnmountedSince = time.Time{} }), now: 120},
		{name: "mounted in the kubelet's own namespace", build: left(func(s *scene, d *facts.RBDDevice) { s.mount("a", "pv-a", d.Device) }), now: 120},
		{name: "an unmount that flushes", build: left(func(_ *scene, d *facts.RBDDevice) { d.Use.UnwrittenSince = at(116) }), now: 120},
		{name: "an unmount that hangs", build: left(func(_ *scene, d *facts.RBDDevice) { d.StillSince = start }), now: 120, want: lines("condition RBDIOStalled since 0")},
		{name: "its pod still runs", now: 120, build: left(held, func(s *scene, d *facts.RBDDevice) {
			s.pod("a").Stage, d.Use.PodDirUID = facts.PodStarted, ref("a").UID
		})},
		{name: "another namespace has it", build: left(held), now: 120, want: leaked, says: []string{"another mount namespace"}},
		{name: "encrypted, and left open", build: left(encrypted), now: 120, want: leaked, says: []string{"device-mapper"}},

		{name: "its scan is on the way", now: 24, build: left(func(s *scene, _ *facts.RBDDevice) { s.Holders.Scans = nil })},
		{name: "held open", build: left(heldBy(heldDevice, backup)), now: 120, want: leaked, says: []string{`an open file of "tar" (pid 42, backup.service)`, "let go. Then run rbd unmap"}},
		{
			name: "held through LUKS", now: 120, want: leaked, says: []string{"backup.service) and device dm-0"},
			build: left(encrypted, heldBy(heldDevice, facts.Holder{Hold: facts.StackedDevice, Name: "dm-0"}), heldBy(facts.DeviceNumber{Major: 253}, backup)),
		},
		{
			name: "an unmap that has failed since before the agent started", now: 120, want: leaked, says: []string{"backup.service", "Evidence: rbd: unmap"},
			build: left(unseen, held, heldBy(heldDevice, backup), unmapFails("rbd: unmap for spec (kube/team/img0) failed")),
		},
		{name: "another device's unmap", build: left(unseen, held, unmapFails("rbd: failed to unmap device /dev/rbd01")), now: 120},
		{
			name: "a stuck teardown is told once", now: 120, want: lines("condition VolumeUnmountStuck since 0"),
			build: left(unmapFails("rbd: failed to unmap device /dev/rbd0"), func(s *scene, _ *facts.RBDDevice) { s.leaveStaged().Unmounted = true }),
		},

		{name: "an inline volume outlives its pod", build: left(from(facts.FromPodSpec)), now: 120, want: lines("pod-event RBDDeviceLeaked since 0")},
		{name: "a tenant can choose a provisioner's name", build: left(unseen, provisioned, from(facts.OriginUnseen)), now: 120, want: lines("event RBDDeviceLeaked since 0")},
		{name: "an administrator's", build: left(unseen), now: 600},
		{name: "never mounted", build: left(unseen, provisioned), now: 120, want: leaked},
		{name: "an administrator reads a volume", build: left(unseen, provisioned, func(_ *scene, d *facts.RBDDevice) { d.Use.IdleSince = at(116) }), now: 120},
		{name: "an administrator's read-only map", build: left(unseen, provisioned, func(_ *scene, d *facts.RBDDevice) { d.ReadOnly = true }), now: 120},
		{name: "another system's mount", build: left(unseen, provisioned, held), now: 120},
		{name: "another system's stack", build: left(unseen, provisioned, encrypted), now: 120},

		{name: "between map and mount", build: left(unseen, provisioned, waitsFor("0001-0004-ceph-0000000000000002-"+uuid)), now: 119},
		{name: "a new pod, whose claim is unread", build: left(func(s *scene, _ *facts.RBDDevice) { s.pod("a").Admitted = at(118) }), now: 120},
		{name: "a pod waits for another image", build: left(waitsFor("kube/other")), now: 20, want: lines("event RBDDeviceLeaked since 0")},
		{name: "a pod that failed to mount has just gone", build: left(unseen, provisioned, failed(facts.MountFailed, "config")), now: 120},
		{name: "another volume's failure", build: left(failed(facts.MountFailed, "pv-b")), now: 120, want: leaked},
	})
}

func TestOnlyALeakIsScanned(t *testing.T) {
	s := newScene()
	s.rbd(time.Time{}).Use = facts.RBDUse{ByKubelet: true, UnmountedSince: start}
	s.rbd(time.Time{}).Use = facts.RBDUse{UnmountedSince: start} // An administrator's.
	s.onRBD("a")
	s.pod("b") // It may want the first.
	for now, want := range map[int]int{4: 0, 8: 1} {
		if got := LeakTargets(&s.Snapshot, at(now)); len(got) != want {
			t.Errorf("at %d s: got %v", now, got)
		}
	}
}
