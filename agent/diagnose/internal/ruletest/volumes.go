package ruletest

import (
	"fmt"
	"time"

	"github.com/nodesleuth/nodesleuth/probes/facts"
)

// Sdb and SomeShare are the devices of OnDisk and OnShare.
var (
	Sdb       = facts.DeviceNumber{Major: 8, Minor: 16}
	SomeShare = facts.DeviceNumber{Minor: 50}
)

// Watched makes the probe of mounted volumes work.
func (s *Scene) Watched() *facts.VolumeHealth {
	s.Health[facts.VolumeHealthProbe], s.Health[facts.MountCallsProbe] = facts.Healthy(), facts.Healthy()
	return &s.VolumeHealth
}

// StartedOn adds a running pod that has the volume pv-NAME mounted.
func (s *Scene) StartedOn(name string, device facts.DeviceNumber) {
	s.Pod(name).State = facts.PodStarted
	s.Mount(name, "pv-"+name, device)
}

// OnDisk builds a scene in which pod a runs on /dev/sdb.
func OnDisk(disk facts.Disk) func(*Scene) {
	return func(s *Scene) {
		disk.Device, disk.Name = Sdb, "sdb"
		s.Watched().Disks = []facts.Disk{disk}
		s.StartedOn("a", Sdb)
	}
}

// OnShare builds a scene in which pod a runs on NFS.
func OnShare(remote facts.Remote) func(*Scene) {
	return func(s *Scene) {
		remote.Device, remote.Type, remote.Source = SomeShare, "nfs4", "filer:/a"
		s.Watched().Remotes = []facts.Remote{remote}
		s.StartedOn("a", SomeShare)
	}
}

// MadeInline is build, with its first mount changed to an inline volume.
func MadeInline(build func(*Scene)) func(*Scene) {
	return func(s *Scene) { build(s); s.Mounts.Volumes[0].Name = "config" }
}

// Unmounted is build without its mounts.
func Unmounted(build func(*Scene)) func(*Scene) {
	return func(s *Scene) { build(s); s.Mounts.Volumes = nil }
}

// Attaching adds a pod whose claim's volume is in that state.
func (s *Scene) Attaching(pod string, state facts.AttachState) *facts.BoundVolume {
	s.Pod(pod)
	s.Storage.Volumes = append(s.Storage.Volumes, facts.BoundVolume{
		PodUID: Ref(pod).UID, Name: "pv-" + pod, Driver: "disk.csi", ID: "vol-0a1b", SingleNode: true,
		Attachment: facts.Attachment{State: state, Name: "csi-" + pod},
	})
	return &s.Storage.Volumes[len(s.Storage.Volumes)-1]
}

// MapImage adds an rbd device with I/O in flight, which has stalled unless stillSince is zero.
func (s *Scene) MapImage(stillSince time.Time) *facts.RBDDevice {
	id := len(s.RBD.Devices)
	s.RBD.Devices = append(s.RBD.Devices, facts.RBDDevice{
		Name: fmt.Sprint("rbd", id), Device: facts.DeviceNumber{Major: 254, Minor: 16 * id},
		Pool: "kube", Namespace: "team", Image: fmt.Sprint("img", id), InFlight: 4, StillSince: stillSince,
		Use: facts.RBDUse{Origin: facts.FromClaim},
	})
	return &s.RBD.Devices[id]
}

// OnRBD adds a running pod with a claim on a new, healthy device.
func (s *Scene) OnRBD(pod string) *facts.RBDDevice {
	device := s.MapImage(time.Time{})
	s.Pod(pod).State = facts.PodStarted
	s.Mount(pod, "pv-"+pod, device.Device)
	return device
}

// HeldDevice is the device of Leave's volume, and Backup is a process that can hold it.
var (
	HeldDevice = facts.DeviceNumber{Major: 254}
	Backup     = facts.Holder{Hold: facts.OpenFile, Process: facts.Process{PID: 42, Name: "tar"}, Unit: "backup.service"}
)

// Leave adds a pod that stopped at 0 s, and whose volume pv-a is still mounted.
func (s *Scene) Leave(name string) *facts.Leftover {
	pod := s.Pod(name)
	pod.State, pod.Stopped = facts.PodLeaving, true
	s.Holders.Leftovers = append(s.Holders.Leftovers, facts.Leftover{
		VolumeMount: facts.VolumeMount{PodDirUID: pod.DirUID, Name: "pv-a", Plugin: "kubernetes.io/csi", Path: "/k/pods/" + name, Device: HeldDevice},
		Pod:         *pod, Needed: At(-4), Seen: Start, Due: Start,
	})
	return &s.Holders.Leftovers[len(s.Holders.Leftovers)-1]
}

// LeaveStaged adds the staged mount of pv-a, whose pod went at 0 s.
func (s *Scene) LeaveStaged() *facts.Leftover {
	l := s.Leave("a")
	s.Pods.Items = nil
	l.Kind, l.PodDirUID, l.Path = facts.Staged, "", "/k/plugins/kubernetes.io/csi/disk.csi/hash/globalmount"
	return l
}

// Scanned records a finished search for the leftover's holders.
func (s *Scene) Scanned(l *facts.Leftover, holders ...facts.Holder) {
	s.Holders.Scans = map[facts.HoldTarget]facts.HolderScan{l.Target(): {Holders: holders}}
}
