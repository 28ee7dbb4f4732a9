//go:build linux

package main

import (
	"syscall"

	corev1 "k8s.io/api/core/v1"

	"github.com/nodesleuth/nodesleuth/deploy/lab/cluster"
	"github.com/nodesleuth/nodesleuth/deploy/lab/csi"
	"github.com/nodesleuth/nodesleuth/deploy/lab/fault"
	"github.com/nodesleuth/nodesleuth/deploy/lab/fuse"
)

// ofDriver is for a fault that keeps a pod from getting its CSI volume.
func ofDriver(breakIt func(*scene, *csi.Driver)) func(*scene) {
	return func(s *scene) {
		driver := s.driver(asItIs)
		pod := s.csiPod(driver, victim, cluster.ClaimOptions{})
		s.do(func() error { breakIt(s, driver); return s.err })
		s.blockStart(pod)
	}
}

// volumeIncidents keep a pod from getting a volume, or from letting it go.
var volumeIncidents = []incident{
	{"authorizer-lags", "NodeAuthorizerLag", plainDue, func(s *scene) {
		config, volume := s.ConfigMap("settings")
		s.do(func() error { return s.Cluster.Create(s.ctx, config) })
		s.causeUntilEnd(fault.LagAuthorizer)
		s.blockStart(s.Pod(victim, volume))
	}},
	{"no-configmap", "VolumeSourceMissing", plainDue, func(s *scene) {
		_, volume := s.ConfigMap("absent")
		s.blockStart(s.Pod(victim, volume))
	}},
	{"watch-refused", "VolumeSourceSyncTimeout", eventDue, func(s *scene) {
		config, volume := s.ConfigMap("settings")
		s.do(func() error { return s.Cluster.Create(s.ctx, config) })
		s.cause(fault.RefuseConfigMaps)
		s.blockStart(s.Pod(victim, volume))
	}},
	{"no-claim", "VolumeClaimNotReady", eventDue, func(s *scene) {
		s.blockStart(s.Pod(victim, corev1.VolumeSource{PersistentVolumeClaim: &corev1.PersistentVolumeClaimVolumeSource{ClaimName: "absent"}}))
	}},
	{"other-zone", "VolumeNodeAffinityConflict", eventDue, func(s *scene) {
		s.do(func() error {
			_, err := s.Cluster.Kubectl(s.ctx, "label", "node", s.Name, corev1.LabelTopologyZone+"=b")
			return err
		})
		s.blockStart(s.csiPod(s.driver(asItIs), victim, cluster.ClaimOptions{Affinity: cluster.Affinity(corev1.LabelTopologyZone, "a")}))
	}},
	{"no-attacher", "VolumeNotAttached", eventDue, ofDriver(func(_ *scene, d *csi.Driver) { d.StopAttacher() })},
	{"attach-fails", "VolumeNotAttached", eventDue, ofDriver(func(_ *scene, d *csi.Driver) { d.FailAttach("the array does not answer") })},
	{"attach-limit", "VolumeAttachLimitReached", eventDue, func(s *scene) {
		driver := s.driver(func(d *csi.Driver) { d.LimitAttachments(1) })
		s.start(s.csiPod(driver, "first", cluster.ClaimOptions{}))
		s.blockStart(s.csiPod(driver, victim, cluster.ClaimOptions{}))
	}},
	{"detach-fails", "VolumeDetachStuck", eventDue, func(s *scene) {
		first := s.csiPod(s.driver(func(d *csi.Driver) { d.FailDetach("the array does not answer") }), "first", cluster.ClaimOptions{})
		s.start(first)
		s.do(func() error {
			_, err := s.Cluster.Kubectl(s.ctx, "delete", "pod", "--namespace", s.Name, first.Name)
			return err
		})
		s.blockStart(s.Pod(victim, first.Spec.Volumes[0].VolumeSource))
	}},
	{"no-driver", "CSIDriverUnavailable", plainDue, func(s *scene) {
		s.blockStart(s.Pod(victim, corev1.VolumeSource{CSI: &corev1.CSIVolumeSource{Driver: "absent.csi.invalid"}}))
	}},
	{"driver-dead", "CSIDriverUnavailable", eventDue, ofDriver(func(s *scene, d *csi.Driver) { d.KillOn(s.Worker) })},
	{"stage-fails", "VolumeMountFailed", eventDue, ofDriver(func(_ *scene, d *csi.Driver) { d.FailStage("the array does not answer") })},
	{"stage-hangs", "CSIOperationStuck", eventDue, func(s *scene) {
		driver := s.driver(func(d *csi.Driver) { d.HangStage(true) })
		s.repairs = append(s.repairs, func() { driver.HangStage(false) })
		s.blockStart(s.csiPod(driver, victim, cluster.ClaimOptions{}))
	}},
	{"no-local-path", "VolumeMountFailed", eventDue, func(s *scene) {
		s.blockStart(s.podOn(corev1.PersistentVolumeSource{Local: &corev1.LocalVolumeSource{Path: "/var/lib/no-disk"}}))
	}},
	{"fsck-hangs", "PodStuck", eventDue, func(s *scene) {
		s.script(`printf '#!/bin/sh\nsleep 1000\n' >/run/fsck; chmod +x /run/fsck; mount --bind /run/fsck /sbin/fsck`)
		s.blockStart(s.podOn(s.disk().Source()))
	}},
	{"needs-repair", "FilesystemCorrupt", eventDue, func(s *scene) {
		disk := s.disk()
		s.do(func() error { return disk.Corrupt(s.ctx, s.Host) })
		s.blockStart(s.podOn(disk.Source()))
	}},
	{"busy-unmount", "VolumeUnmountStuck", plainDue, func(s *scene) {
		s.spawn("backup", "cd "+s.start(s.podOn(s.disk().Source()))+"/pv-* && echo ready && exec sleep 1000")
		s.blockStop()
	}},
	{"unpublish-hangs", "VolumeUnmountStuck", eventDue, func(s *scene) {
		driver := s.driver(func(d *csi.Driver) { d.HangUnpublish(true) })
		s.repairs = append(s.repairs, func() { driver.HangUnpublish(false) })
		s.start(s.csiPod(driver, victim, cluster.ClaimOptions{}))
		s.blockStop()
	}},
	{"empty-vol-data", "VolumeMetadataCorrupt", eventDue, func(s *scene) {
		s.script("truncate --size=0 --no-create %s/pv-*/vol_data.json", s.start(s.csiPod(s.driver(asItIs), victim, cluster.ClaimOptions{})))
		s.blockStop()
	}},
}

// healthIncidents break the volume of a pod that runs.
var healthIncidents = []incident{
	{"read-only", "FilesystemReadOnly", plainDue, func(s *scene) {
		disk := s.disk()
		s.start(s.podOn(disk.Source()))
		s.harm(func() { s.do(disk.Fail) })
	}},
	{"io-errors", "VolumeIOError", eventDue, func(s *scene) {
		storage := s.writtenDisk()
		s.harm(func() { s.do(func() error { storage.Break(fuse.Fault{Error: syscall.EIO}); return nil }) })
	}},
	{"disk-hangs", "MountHung", eventDue, func(s *scene) {
		storage := s.writtenDisk()
		s.harm(func() { s.do(func() error { storage.Break(fuse.Fault{Hang: true}); return nil }) })
	}},
	{"fuse-hangs", "MountHung", eventDue, func(s *scene) {
		share := s.share()
		s.harm(func() {
			s.do(func() error { share.Break(fuse.Fault{Hang: true}); return nil })
			s.spawn("caller", "echo ready; exec stat -f /run/fuse/share")
		})
	}},
	{"fuse-dies", "MountStale", eventDue, func(s *scene) {
		share := s.share()
		s.harm(func() { s.do(func() error { return share.Close() }) })
	}},
	{"unmounted", "MountMissing", eventDue, func(s *scene) {
		volumes := s.start(s.podOn(s.disk().Source()))
		s.harm(func() { s.script("umount --lazy %s/pv-*", volumes) })
	}},
	{"volume-full", "VolumeFull", eventDue, func(s *scene) {
		volumes := s.start(s.podOn(s.disk().Source()))
		s.harm(func() { s.script("cd %s/pv-*; ! head -c 100M /dev/zero >data 2>/dev/null", volumes) })
	}},
}
