package rbd_test

import (
	"testing"
	"time"

	"github.com/nodesleuth/nodesleuth/agent/diagnose/internal/rbd"
	"github.com/nodesleuth/nodesleuth/agent/diagnose/internal/ruletest"
	"github.com/nodesleuth/nodesleuth/probes/facts"
)

func TestRBDDeviceLeaked(t *testing.T) {
	const uuid = "0b6f1d0c-5b1e-4c59-9d55-0123456789ab"
	type change func(*ruletest.Scene, *facts.RBDDevice)
	left := func(changes ...change) func(*ruletest.Scene) {
		return func(s *ruletest.Scene) {
			device := s.MapImage(time.Time{})
			device.Use = facts.RBDUse{ByKubelet: true, Volume: "pv-a", Pod: ruletest.Ref("a"), Origin: facts.FromClaim, UnmountedSince: ruletest.Start}
			s.Holders.Scans = map[facts.HoldTarget]facts.HolderScan{{Device: device.Device, Whole: true}: {}}
			for _, change := range changes {
				change(s, device)
			}
		}
	}
	unseen := func(_ *ruletest.Scene, d *facts.RBDDevice) { d.Use.ByKubelet, d.Use.Volume = false, "" }
	provisioned := func(_ *ruletest.Scene, d *facts.RBDDevice) { d.Image = "csi-vol-" + uuid }
	encrypted := func(_ *ruletest.Scene, d *facts.RBDDevice) { d.Holders = []facts.DeviceNumber{{Major: 253}} }
	held := func(_ *ruletest.Scene, d *facts.RBDDevice) { d.Use.Filesystem = true }
	waitsFor := func(id string) change {
		return func(s *ruletest.Scene, _ *facts.RBDDevice) {
			s.Storage.Volumes = []facts.BoundVolume{{PodUID: s.Pod("a").UID, Name: "pv-a", ID: id}}
		}
	}
	failed := func(kind facts.SignalKind, volume string) change {
		return func(s *ruletest.Scene, _ *facts.RBDDevice) {
			s.Logged(facts.Signal{Kind: kind, Volume: volume, Driver: "kubernetes.io/rbd"}, -400, -100)
		}
	}
	heldBy := func(number facts.DeviceNumber, holder facts.Holder) change {
		return func(s *ruletest.Scene, _ *facts.RBDDevice) {
			s.Holders.Scans[facts.HoldTarget{Device: number, Whole: true}] = facts.HolderScan{Holders: []facts.Holder{holder}}
		}
	}
	unmapFails := func(text string) change {
		return func(s *ruletest.Scene, _ *facts.RBDDevice) {
			s.Logged(facts.Signal{Kind: facts.UnmountFailed, Volume: "pv-a", Driver: "rbd.csi.ceph.com", Error: text}, 0, 100)
		}
	}
	from := func(origin facts.RBDOrigin) change {
		return func(_ *ruletest.Scene, d *facts.RBDDevice) { d.Use.Origin = origin }
	}
	leaked := ruletest.Lines("condition RBDDeviceLeaked since 0")
	ruletest.Run(t, []ruletest.Example{
		{Name: "an unmap in progress", Build: left(), Now: 19},
		{Name: "20 s", Build: left(), Now: 20, Want: ruletest.Lines("event RBDDeviceLeaked since 0"), Contains: []string{"kube/team/img0 (/dev/rbd0, volume pv-a)", "rbd unmap /dev/rbd0", "last user was pod shop/a"}},
		{Name: "2 minutes", Build: left(), Now: 120, Want: leaked},
		{Name: "unmapped", Build: left(func(s *ruletest.Scene, _ *facts.RBDDevice) { s.RBD.Devices = nil }), Now: 120},
		{Name: "mounted anywhere", Build: left(func(_ *ruletest.Scene, d *facts.RBDDevice) { d.Use.UnmountedSince = time.Time{} }), Now: 120},
		{Name: "mounted in the kubelet's own namespace", Build: left(func(s *ruletest.Scene, d *facts.RBDDevice) { s.Mount("a", "pv-a", d.Device) }), Now: 120},
		{Name: "an unmount that flushes", Build: left(func(_ *ruletest.Scene, d *facts.RBDDevice) { d.Use.UnwrittenSince = ruletest.At(116) }), Now: 120},
		{Name: "an unmount that hangs", Build: left(func(_ *ruletest.Scene, d *facts.RBDDevice) { d.StillSince = ruletest.Start }), Now: 120, Want: ruletest.Lines("condition RBDIOStalled since 0")},
		{Name: "its pod still runs", Now: 120, Build: left(held, func(s *ruletest.Scene, d *facts.RBDDevice) {
			s.Pod("a").State, d.Use.PodDirUID = facts.PodStarted, ruletest.Ref("a").UID
		})},
		{Name: "another namespace has it", Build: left(held), Now: 120, Want: leaked, Contains: []string{"the mount namespace or open file"}},
		{Name: "encrypted, and left open", Build: left(encrypted), Now: 120, Want: leaked, Contains: []string{"device-mapper"}},

		{Name: "its scan is on the way", Now: 24, Build: left(func(s *ruletest.Scene, _ *facts.RBDDevice) { s.Holders.Scans = nil })},
		{Name: "held open", Build: left(heldBy(ruletest.HeldDevice, ruletest.Backup)), Now: 120, Want: leaked, Contains: []string{`an open file of "tar" (pid 42, backup.service)`, "let go. Then run rbd unmap"}},
		{
			Name: "held through LUKS", Now: 120, Want: leaked, Contains: []string{"backup.service) and device dm-0"},
			Build: left(encrypted, heldBy(ruletest.HeldDevice, facts.Holder{Hold: facts.StackedDevice, Name: "dm-0"}), heldBy(facts.DeviceNumber{Major: 253}, ruletest.Backup)),
		},
		{
			Name: "an unmap that has failed since before the agent started", Now: 120, Want: leaked, Contains: []string{"backup.service", "Evidence: rbd: unmap"},
			Build: left(unseen, held, heldBy(ruletest.HeldDevice, ruletest.Backup), unmapFails("rbd: unmap for spec (kube/team/img0) failed")),
		},
		{Name: "another device's unmap", Build: left(unseen, held, unmapFails("rbd: failed to unmap device /dev/rbd01")), Now: 120},
		{
			Name: "a stuck teardown is told once", Now: 120, Want: ruletest.Lines("condition VolumeUnmountStuck since 0"),
			Build: left(unmapFails("rbd: failed to unmap device /dev/rbd0"), func(s *ruletest.Scene, _ *facts.RBDDevice) { s.LeaveStaged().Unmounted = true }),
		},

		{Name: "an inline volume outlives its pod", Build: left(from(facts.FromPodSpec)), Now: 120, Want: ruletest.Lines("pod-event RBDDeviceLeaked since 0")},
		{Name: "a tenant can choose a provisioner's name", Build: left(unseen, provisioned, from(facts.OriginUnseen)), Now: 120, Want: ruletest.Lines("event RBDDeviceLeaked since 0")},
		{Name: "an administrator's", Build: left(unseen), Now: 600},
		{Name: "never mounted", Build: left(unseen, provisioned), Now: 120, Want: leaked},
		{Name: "an administrator reads a volume", Build: left(unseen, provisioned, func(_ *ruletest.Scene, d *facts.RBDDevice) { d.Use.IdleSince = ruletest.At(116) }), Now: 120},
		{Name: "an administrator's read-only map", Build: left(unseen, provisioned, func(_ *ruletest.Scene, d *facts.RBDDevice) { d.ReadOnly = true }), Now: 120},
		{Name: "another system's mount", Build: left(unseen, provisioned, held), Now: 120},
		{Name: "another system's stack", Build: left(unseen, provisioned, encrypted), Now: 120},

		{Name: "between map and mount", Build: left(unseen, provisioned, waitsFor("0001-0004-ceph-0000000000000002-"+uuid)), Now: 119},
		{Name: "a new pod, whose claim is unread", Build: left(func(s *ruletest.Scene, _ *facts.RBDDevice) { s.Pod("a").Admitted = ruletest.At(118) }), Now: 120},
		{Name: "a pod waits for another image", Build: left(waitsFor("kube/other")), Now: 20, Want: ruletest.Lines("event RBDDeviceLeaked since 0")},
		{Name: "a pod that failed to mount has just gone", Build: left(unseen, provisioned, failed(facts.MountFailed, "config")), Now: 120},
		{Name: "another volume's failure", Build: left(failed(facts.MountFailed, "pv-b")), Now: 120, Want: leaked},
	})
}

func TestOnlyALeakIsScanned(t *testing.T) {
	s := ruletest.NewScene()
	s.MapImage(time.Time{}).Use = facts.RBDUse{ByKubelet: true, UnmountedSince: ruletest.Start}
	s.MapImage(time.Time{}).Use = facts.RBDUse{UnmountedSince: ruletest.Start} // An administrator's.
	s.OnRBD("a")
	s.Pod("b") // It may want the first.
	for now, want := range map[int]int{4: 0, 8: 1} {
		if got := rbd.LeakTargets(&s.Snapshot, ruletest.At(now)); len(got) != want {
			t.Errorf("at %d s: got %v", now, got)
		}
	}
}
