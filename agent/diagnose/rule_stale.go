package diagnose

func mountStale(v *view) []Finding {
	var ailments []ailment
	for _, remote := range v.VolumeHealth.Remotes {
		next := "check that the server still exports that path. Then delete the pod, so that the volume is mounted afresh; restarting a container does not do that."
		if remote.IsFUSE() {
			next = "find why the FUSE daemon ended, most often a restart of the CSI driver's pod. Then delete the pod, so that the volume is mounted afresh; restarting a container does not do that."
		}
		for _, stale := range remote.Stale {
			ailments = append(ailments, ailment{
				subject: remote.Server(), since: stale.Since, uses: v.mountsOf(remote.Device, stale.Name),
				where: describeRemote(remote), evidence: "statfs: " + stale.Error, next: next,
			})
		}
	}
	return v.tell(ailments, 0, "is stale: it is still mounted, but calls on it fail", "are stale: they are still mounted, but calls on them fail")
}
