package ruletest

import "github.com/nodesleuth/nodesleuth/probes/facts"

// Export and LUN are the sources of volumes on NFS and on iSCSI.
var (
	Export = facts.ShareOf("nfs", "filer:/a")
	LUN    = facts.VolumeSource{Protocol: facts.ISCSI, Portals: []string{"10.0.0.5:3260"}, Target: "iqn.2020-01.example:db", LUN: "1"}
)

// WaitingFor adds a pod whose claim has been looked up, and is the volume pv-POD from that source.
func (s *Scene) WaitingFor(pod string, source facts.VolumeSource) *facts.BoundVolume {
	volume := s.Attaching(pod, facts.AttachNotNeeded)
	volume.Claim, volume.Source, volume.StagingName = Claim.Name, source, "hash-"+pod
	return volume
}

// FailsToMount builds a scene in which the kubelet has failed to mount pod a's volume from 0 s to 16 s.
func FailsToMount(source facts.VolumeSource, driver, text string) func(*Scene) {
	return func(s *Scene) {
		s.WaitingFor("a", source)
		failure := MountFailed("a", driver)
		failure.Error = text
		s.Repeats(failure, 0, 16)
	}
}

// With is build, and then change.
func With(build, change func(*Scene)) func(*Scene) {
	return func(s *Scene) { build(s); change(s) }
}

// AsInline changes the volume of FailsToMount to an inline one.
func AsInline(s *Scene) {
	s.Pods.Items[0].Volumes[0] = facts.Volume{Name: "pv-a", Source: &s.Storage.Volumes[0].Source}
	s.Storage.Volumes = nil
}

// MountOutput is the kubelet's error for a mount that has printed the output.
func MountOutput(arguments, output string) string {
	return "mount failed: exit status 32 Mounting command: mount Mounting arguments: " + arguments + " /k/mount Output: " + output
}

// AsEvent is a failed set-up of the volume pv-1, as the kubelet's Event gives it.
func AsEvent(text string) string { return `MountVolume.SetUp failed for volume "pv-1" : ` + text }
