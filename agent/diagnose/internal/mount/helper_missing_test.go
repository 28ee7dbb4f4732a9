package mount_test

import (
	"testing"

	"github.com/nodesleuth/nodesleuth/agent/diagnose/internal/ruletest"
	"github.com/nodesleuth/nodesleuth/probes/facts"
)

func TestMountHelperMissing(t *testing.T) {
	const noHelper = "mount: /k/mount: bad option; for several filesystems (e.g. nfs, cifs) you might need a /sbin/mount.<type> helper program."
	on := func(build func(*ruletest.Scene), ids ...string) func(*ruletest.Scene) {
		return ruletest.With(build, func(s *ruletest.Scene) { s.Setup.Distribution = ids })
	}
	nfs := ruletest.FailsToMount(ruletest.Export, "kubernetes.io/nfs", noHelper)
	iscsi := func(text string) func(*ruletest.Scene) {
		return ruletest.FailsToMount(ruletest.LUN, "driver.longhorn.io", text)
	}
	var examples []ruletest.Example
	for advice, build := range map[string]func(*ruletest.Scene){
		"apt-get install nfs-common":                       on(nfs, "ubuntu", "debian"),
		"yum install nfs-utils":                            on(nfs, "rocky", "rhel", "centos", "fedora"),
		"zypper install nfs-client":                        on(nfs, "opensuse-leap", "suse"),
		"use a node image that has it":                     on(nfs, "rhcos", "rhel", "fedora"),
		"nfs-common on Debian and Ubuntu":                  nfs,
		"smb.csi does not find the program mount.cifs":     ruletest.FailsToMount(facts.ShareOf("cifs", "//filer/a"), "smb.csi", noHelper),
		"yum install iscsi-initiator-utils":                on(iscsi("nsenter: failed to execute iscsiadm: No such file or directory"), "amzn"),
		"systemctl enable --now iscsid":                    iscsi("iscsiadm: can not connect to iSCSI daemon (111)! iscsiadm: Could not perform SendTargets discovery"),
		"lacks the program mount.glusterfs":                ruletest.FailsToMount(facts.VolumeSource{}, "kubernetes.io/glusterfs", "unknown filesystem type 'glusterfs'"),
		"modprobe iscsi_tcp":                               iscsi("iscsiadm: Could not login. iscsiadm: initiator reported error (12 - iSCSI driver not found. Please"),
		"install linux-modules-extra for the kernel that ": on(ruletest.FailsToMount(facts.VolumeSource{}, "cephfs.csi", "mount: /k: unknown filesystem type 'ceph'."), "ubuntu"),
	} {
		examples = append(examples, ruletest.Example{Name: advice, Build: build, Now: 120, Want: ruletest.Lines("condition MountHelperMissing since 0 a"), Contains: []string{advice}})
	}
	ruletest.Run(t, append(examples,
		ruletest.Example{Name: "inline", Build: ruletest.With(nfs, ruletest.AsInline), Now: 120, Want: ruletest.Lines("pod-event MountHelperMissing since 0 a")},
		ruletest.Example{Name: "a disk with no filesystem on it", Build: iscsi("unknown filesystem type 'LVM2_member'."), Now: 20, Want: ruletest.Lines("event VolumeMountFailed since 0 a")},
	))
	ruletest.WantAnalyzed(t, `MountVolume.WaitForAttach failed for volume "pv-1" : executable file not found in $PATH`, "MountHelperMissing", "iscsiadm")
	ruletest.WantAnalyzed(t, ruletest.AsEvent("mount failed: exit status 32\nMounting arguments: -t cifs //filer/a /k/mount\n\nOutput: "+noHelper), "MountHelperMissing", "mount.cifs")
}
