package mount_test

import (
	"net/netip"
	"testing"

	"github.com/nodesleuth/nodesleuth/agent/diagnose/internal/ruletest"
	"github.com/nodesleuth/nodesleuth/probes/facts"
)

func TestMountAccessDenied(t *testing.T) {
	const nfsDenied, smbDenied = "mount.nfs: access denied by server while mounting filer:/a", "mount error(13): Permission denied"
	fromAddress := func(s *ruletest.Scene) {
		s.Setup.Addresses = map[string]netip.Addr{"filer": netip.MustParseAddr("10.0.0.7")}
	}
	nfs := ruletest.With(ruletest.FailsToMount(ruletest.Export, "kubernetes.io/nfs", nfsDenied), fromAddress)
	share := facts.ShareOf("cifs", "//filer/a")
	share.Secret = ruletest.Object(facts.Secrets, "smb")
	smb := ruletest.With(ruletest.FailsToMount(share, "smb.csi", smbDenied), fromAddress)
	kernelSays := func(text string) func(*ruletest.Scene) {
		return func(s *ruletest.Scene) { s.Kernel.Lines = []facts.KernelLine{{Time: ruletest.At(16), Text: text}} }
	}
	ceph := ruletest.FailsToMount(facts.VolumeSource{Protocol: facts.CephFS}, "cephfs.csi", "mount error: no mds server is up or the cluster is laggy")
	ruletest.Run(t, []ruletest.Example{
		{Name: "a retry may still work", Build: nfs, Now: 6},
		{Name: "NFS refuses the node", Build: nfs, Now: 120, Want: ruletest.Lines("condition MountAccessDenied since 0 a"), Contains: []string{"NFS filer:/a", "connects from 10.0.0.7"}},
		{Name: "but not its other shares", Now: 120, Want: ruletest.Lines("event MountAccessDenied since 0 a"), Build: ruletest.With(nfs, func(s *ruletest.Scene) {
			s.Mounts.Volumes = []facts.VolumeMount{{FSType: "nfs4", Source: "filer:/b"}}
		})},
		{Name: "a tenant's own share", Build: ruletest.With(nfs, ruletest.AsInline), Now: 120, Want: ruletest.Lines("pod-event MountAccessDenied since 0 a"), Contains: []string{"filer:/a"}},
		{Name: "it waits for the lookup", Now: 12, Build: ruletest.With(smb, func(s *ruletest.Scene) { s.Storage.Volumes = nil })},
		{Name: "SMB does not say why", Build: smb, Now: 120, Want: ruletest.Lines("pod-event MountAccessDenied since 0 a"), Contains: []string{"Secret shop/smb, or else this node", "//filer/a", "10.0.0.7"}},
		{
			Name: "the kernel does", Build: ruletest.With(smb, kernelSays(`CIFS: VFS: \\filer Send error in SessSetup = -13`)), Now: 20,
			Want: ruletest.Lines("pod-event MountAccessDenied since 0 a"), Contains: []string{"Secret shop/smb. It does answer"},
		},
		{
			Name: "but of another server", Build: ruletest.With(smb, kernelSays(`CIFS: VFS: \\filer2 Send error in SessSetup = -13`)), Now: 20,
			Want: ruletest.Lines("pod-event MountAccessDenied since 0 a"), Contains: []string{"or else this node"},
		},
		{Name: "no metadata server", Build: ceph, Now: 20, Want: ruletest.Lines("event MountHung since 0 a")},
		{
			Name: "or a wrong key", Build: ruletest.With(ceph, kernelSays("libceph: auth protocol 'cephx' mauth authentication failed: -13")), Now: 120,
			Want: ruletest.Lines("pod-event MountAccessDenied since 0 a"),
		},
		{
			Name: "a later error replaces it", Now: 40, Want: ruletest.Lines("event VolumeMountFailed since 18 a"),
			Build: ruletest.With(nfs, func(s *ruletest.Scene) { s.Repeats(ruletest.MountFailed("a", "kubernetes.io/nfs"), 18, 30) }),
		},
	})
	ruletest.WantAnalyzed(t, ruletest.AsEvent(nfsDenied), "MountAccessDenied", "does not export", "The share is filer:/a.")
	ruletest.WantAnalyzed(t, ruletest.AsEvent(ruletest.MountOutput("-t cifs -o <masked> //filer/a", smbDenied)), "MountAccessDenied", "The share is //filer/a.")
}
