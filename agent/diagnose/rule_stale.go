package diagnose

func mountStale(v *view) []Finding {
	const afresh = " Then delete the pod, so that the volume is mounted afresh; restarting a container does not do that."
	var ailments []ailment
	for _, remote := range v.VolumeHealth.Remotes {
		if !remote.AbortedSince.IsZero() {
			ailments = append(ailments, ailment{
				subject: remote.Server(), since: remote.AbortedSince, uses: v.mountsOf(remote.Device, ""), where: describeRemote(remote),
				evidence: "the kernel has closed the FUSE connection (transport endpoint is not connected)",
				next:     "find why the FUSE daemon ended, most often a restart of the CSI driver's pod." + afresh,
			})
		}
		for _, stale := range remote.Stale {
			ailments = append(ailments, ailment{
				subject: remote.Server(), since: stale.Since, uses: v.mountsOf(remote.Device, stale.Name), where: describeRemote(remote),
				evidence: "statfs: " + stale.Error, next: "check that the server still exports that path." + afresh,
			})
		}
	}
	return v.tell(ailments, 0, "is stale: it is still mounted, but calls on it fail", "are stale: they are still mounted, but calls on them fail")
}
