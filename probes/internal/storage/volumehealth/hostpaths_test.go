package volumehealth

import (
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/nodesleuth/nodesleuth/probes/facts"
)

func TestAHostsOwnMountIsWatchedAndNeverCalled(t *testing.T) {
	for name, test := range map[string]struct {
		fsType, wchan, hostPath string
		state                   facts.PodState
		want                    []string
	}{
		"NFS":                   {"nfs4", "rpc_wait_bit_killable", "/mnt/nas/media/", facts.PodCreating, []string{"60 hangs"}},
		"FUSE":                  {"fuse.sshfs", fuseWait, "/mnt/nas", facts.PodCreating, []string{"60 hangs"}},
		"a pod that is deleted": {"nfs4", "rpc_wait_bit_killable", "/mnt/nas", facts.PodLeaving, []string{"60 hangs"}},
		"a path beside it":      {"nfs4", "rpc_wait_bit_killable", "/mnt/nas2", facts.PodCreating, nil},
		"no pod waits":          {"nfs4", "rpc_wait_bit_killable", "/mnt/nas", facts.PodStarted, nil},
	} {
		t.Run(name, func(t *testing.T) {
			c := newCrowd(t)
			pod := &c.Pods.Items[0]
			pod.State, pod.Volumes = test.state, []facts.Volume{{Name: "media", HostPath: test.hostPath}}
			kubelet := sleeper{pid: 7, wchan: test.wchan, call: unix.SYS_NEWFSTATAT, path: "/mnt/nas/media"}
			c.block(kubelet)
			table := c.mountinfo() + "90 26 0:60 / /mnt/nas rw - " + test.fsType + " filer:/nas rw\n"
			c.write(kubelet.dir()+"mountinfo", table)
			c.write("proc/7/mountinfo", table)
			c.Mounts.Root = c.root + "/proc/7/root"

			if c.want(20*time.Second, test.want...); c.caller.lastID > 0 {
				t.Error("the mount was called")
			}
			if got := c.pass().HostPaths; len(got) != len(test.want) || (len(got) > 0 && got[0].Path != "/mnt/nas") {
				t.Errorf("got %+v", got)
			}
			pod.State = facts.PodStarted
			c.wake(kubelet)
			if got := c.run(160 * time.Second); len(got.Remotes) > 0 || len(got.HostPaths) > 0 {
				t.Errorf("it is still watched: %+v", got)
			}
		})
	}
}
