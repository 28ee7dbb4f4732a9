package rule

import (
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/nodesleuth/nodesleuth/probes/facts"
)

// VolumeKind is a set of the kinds of volume whose steps differ.
type VolumeKind int

// The kinds of volume.
const (
	// OnDisk has a block device, and may be attached. OnShare is a network filesystem.
	OnDisk VolumeKind = 1 << iota
	OnShare
	OnFUSE
	// FromAPI is filled by the kubelet from a Secret, a ConfigMap, a token or the pod itself. OnHost is a hostPath or an emptyDir.
	FromAPI
	OnHost

	// InStorage are the kinds that have a storage system, and may have a claim and a driver.
	InStorage = OnDisk | OnShare | OnFUSE
)

// KindOf is 0 for a protocol that is not known.
func KindOf(protocol facts.Protocol) VolumeKind {
	switch {
	case protocol.IsShare():
		return OnShare
	case protocol == facts.ISCSI, protocol == facts.FibreChannel:
		return OnDisk
	}
	return 0
}

// AwaitedVolume is a volume that a pod lacks, and whose source is known.
type AwaitedVolume struct {
	// Name is the PersistentVolume's, or the name in the spec of an Inline one.
	Name   string
	Inline bool
	Source facts.VolumeSource
}

// Awaited returns the pod's inline volumes on a share or a SAN, and the claims that have been looked up, less those that are set up.
func (p *WaitingPod) Awaited(v *View) (awaited []AwaitedVolume) {
	for _, bound := range p.Bound(v) {
		awaited = append(awaited, AwaitedVolume{Name: bound.Name, Source: bound.Source})
	}
	for _, volume := range p.Volumes {
		if volume.Source != nil && !volume.Unused && p.Lacks(volume.Name) {
			awaited = append(awaited, AwaitedVolume{Name: volume.Name, Inline: true, Source: *volume.Source})
		}
	}
	return awaited
}

// SourceOf returns the source of a volume by any of the kubelet's names for it, or zero.
func (p *WaitingPod) SourceOf(v *View, name string) facts.VolumeSource {
	volume := p.Volume(name)
	if volume.Source != nil {
		return *volume.Source
	}
	for _, bound := range v.Storage.Volumes {
		if bound.PodUID == p.UID && (bound.Name == name || (volume.Claim != "" && bound.Claim == volume.Claim)) {
			return bound.Source
		}
	}
	return facts.VolumeSource{}
}

// ShareOf returns the share of a failed mount, from the volume's spec or else from the error.
func (p *WaitingPod) ShareOf(v *View, failure facts.Series) facts.VolumeSource {
	source := p.SourceOf(v, failure.Volume)
	if named := ShareIn(failure.Signal); source.Server == "" && named.Protocol != "" {
		named.Secret = source.Secret
		return named
	}
	return source
}

var (
	mountArguments = regexp.MustCompile(`-t (nfs4?|cifs|smb3|ceph) (?:-o \S+ )?([^\s-]\S*[:/]\S*) `)
	nfsShare       = regexp.MustCompile(`mounting (\S+:/\S*)`)
	smbShare       = regexp.MustCompile(`mount "(//[^"\s]+)"`)
)

// ShareIn returns the share that an error names. It may have only a Protocol.
func ShareIn(failure facts.Signal) facts.VolumeSource {
	text := WholeWords(failure.Error)
	if m := mountArguments.FindStringSubmatch(text); m != nil {
		return facts.ShareOf(m[1], m[2])
	} else if m := nfsShare.FindStringSubmatch(text); m != nil {
		return facts.ShareOf("nfs", m[1])
	} else if m := smbShare.FindStringSubmatch(text); m != nil {
		return facts.ShareOf("cifs", m[1])
	}
	mentions := func(words ...string) bool {
		return slices.ContainsFunc(words, func(word string) bool { return strings.Contains(failure.Driver+" "+text, word) })
	}
	switch {
	case mentions("mount.nfs", "-t nfs", "kubernetes.io/nfs", "nfs.csi.k8s.io"):
		return facts.VolumeSource{Protocol: facts.NFS}
	case mentions("mount.cifs", "-t cifs", "smb.csi.k8s.io"):
		return facts.VolumeSource{Protocol: facts.SMB}
	case mentions("mount.ceph", "-t ceph", "kubernetes.io/cephfs", "cephfs.csi.ceph.com"):
		return facts.VolumeSource{Protocol: facts.CephFS}
	}
	return facts.VolumeSource{}
}

// StuckAfter is how long a command runs before it counts as evidence. Each of the kubelet's retries runs one for a moment.
const StuckAfter = 10 * time.Second

// IsStuckIn reports whether a command for one of the pod's volumes has run for StuckAfter. One that has ended counts if the kubelet's
// latest error for that volume only says that the call was given up. since is when such commands began to hang.
func (p *WaitingPod) IsStuckIn(v *View, command facts.SetupCommand, volume string) (since time.Time, stuck bool) {
	since, stuck = Latest(command.Started, p.Since), command.Ended.IsZero() && v.Now.Sub(command.Started) >= StuckAfter
	for _, failure := range p.Failures(v) {
		if failure.Volume == volume && failure.Pattern == "" && !command.Ended.IsZero() &&
			(failure.Time.Sub(command.Ended).Abs() <= StuckAfter || failure.Cause == facts.CallStillRunning) {
			since, stuck = Earliest(since, p.FailingSince(failure, v)), true
		}
	}
	return since, stuck
}

// StuckMount returns the mount command that one of the pod's volumes has been stuck in for the longest, and the volume's name.
func (p *WaitingPod) StuckMount(v *View) (stuck facts.SetupCommand, volume string, since time.Time) {
	for _, command := range v.Setup.Commands {
		name := p.volumeOf(v, command)
		if began, is := p.IsStuckIn(v, command, name); name != "" && is && (since.IsZero() || began.Before(since)) {
			stuck, volume, since = command, name, began
		}
	}
	return stuck, volume, since
}

// volumeOf is empty unless the command mounts a volume that the pod lacks.
func (p *WaitingPod) volumeOf(v *View, command facts.SetupCommand) string {
	if command.PodDirUID == p.DirUID && p.Lacks(command.Volume) {
		return command.Volume
	}
	for _, bound := range p.Bound(v) {
		if command.PodDirUID == "" && command.Volume != "" && (command.Volume == bound.Name || command.Volume == bound.StagingName) {
			return bound.Name
		}
	}
	return ""
}

// ServerAnswers reports whether a pod has a share of the same server mounted, and no call to that server goes unanswered.
func (v *View) ServerAnswers(share facts.VolumeSource) bool {
	return slices.ContainsFunc(v.Mounts.Volumes, func(m facts.VolumeMount) bool {
		return m.GivesVolume() && facts.ShareOf(m.FSType, m.Source).ServerKey() == share.ServerKey()
	}) && !slices.ContainsFunc(v.VolumeHealth.Remotes, func(r facts.Remote) bool { return r.Server() == share.ServerKey() && !r.SilentSince.IsZero() })
}

// FirstFitting returns the oldest of the Failures that fit the reason's Patterns. It prefers one that is not the workload's fault.
func (p *WaitingPod) FirstFitting(v *View) (facts.Series, bool) {
	return p.firstOf(slices.DeleteFunc(p.Failures(v), func(s facts.Series) bool { return !v.Fits(s) }))
}

// AwaitsLookup reports whether the pod's claims are about to be looked up, which will give a finding more to name.
func (p *WaitingPod) AwaitsLookup(v *View) bool {
	const lookedUpBy = 20 * time.Second
	return v.Health[facts.StorageLookupsProbe].Working && p.UnreadClaims(v) > 0 && v.Now.Sub(p.Since) < lookedUpBy
}

// KernelSaid returns the kernel's last line, from about the time of a failure, that has all the parts.
func (v *View) KernelSaid(failure facts.Series, parts ...string) (string, bool) {
	const near = 5 * time.Second
	for _, line := range slices.Backward(v.Kernel.Lines) {
		if line.Time.Sub(failure.Time).Abs() <= near && !slices.ContainsFunc(parts, func(part string) bool { return !strings.Contains(line.Text, part) }) {
			return line.Text, true
		}
	}
	return "", false
}

// CephRefusal returns the kernel's line if a failed mount of CephFS was refused for its key. The error itself says that no server is up.
// The line does not name its mount, so it counts for nothing while CephFS is seen to hang.
func (v *View) CephRefusal(failure facts.Series) (string, bool) {
	if failure.Variant != NoMetadataServer || slices.ContainsFunc(v.VolumeHealth.Remotes, func(r facts.Remote) bool { return r.Type == "ceph" && !r.SilentSince.IsZero() }) {
		return "", false
	} else if line, ok := v.KernelSaid(failure, "libceph", "authentication failed"); ok {
		return line, true
	}
	return v.KernelSaid(failure, "libceph", "auth method", "error -13")
}

// NoMetadataServer is the Variant of the error that CephRefusal explains.
const NoMetadataServer = "no metadata server"
