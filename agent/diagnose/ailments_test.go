package diagnose

import "github.com/nodesleuth/nodesleuth/probes/facts"

var (
	sdb       = facts.DeviceNumber{Major: 8, Minor: 16}
	someShare = facts.DeviceNumber{Minor: 50}
)

// watched makes the probe of mounted volumes work.
func (s *scene) watched() *facts.VolumeHealth {
	s.VolumeHealth.Health, s.VolumeHealth.Calls = facts.Healthy(), facts.Healthy()
	return &s.VolumeHealth
}

// startedOn adds a running pod that has the volume pv-NAME mounted.
func (s *scene) startedOn(name string, device facts.DeviceNumber) {
	s.pod(name).Stage = facts.PodStarted
	s.mount(name, "pv-"+name, device)
}

// onDisk is pod a, on /dev/sdb.
func onDisk(disk facts.Disk) func(*scene) {
	return func(s *scene) {
		disk.Device, disk.Name = sdb, "sdb"
		s.watched().Disks = []facts.Disk{disk}
		s.startedOn("a", sdb)
	}
}

// onShare is pod a, on NFS.
func onShare(remote facts.Remote) func(*scene) {
	return func(s *scene) {
		remote.Device, remote.Type, remote.Source = someShare, "nfs4", "filer:/a"
		s.watched().Remotes = []facts.Remote{remote}
		s.startedOn("a", someShare)
	}
}

func madeInline(build func(*scene)) func(*scene) {
	return func(s *scene) { build(s); s.Mounts.Volumes[0].Name = "config" }
}

func unmounted(build func(*scene)) func(*scene) {
	return func(s *scene) { build(s); s.Mounts.Volumes = nil }
}
