//go:build root

package holders

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/nodesleuth/nodesleuth/probes/facts"
	"github.com/nodesleuth/nodesleuth/probes/internal/procdir"
)

// wantBusy has the kernel confirm a scan. An unmount that succeeds is undone.
func (b *bench) wantBusy(want bool) {
	b.t.Helper()
	args := slices.Concat(b.enter, []string{"env", "LC_ALL=C", "sh", "-ec", `cd "$0"; umount pods/a; mount --bind plugins/staged pods/a`, b.dir})
	out, err := exec.Command(args[0], args[1:]...).CombinedOutput()
	if busy := strings.Contains(string(out), "busy"); busy != want || (err != nil && !busy) {
		b.t.Errorf("umount gave %v: %s", err, out)
	}
}

// As GKE does for its containerized mounter.
func TestASecondMountOfTheKubeletsDirectoryHoldsNothing(t *testing.T) {
	b, second := newBench(t), t.TempDir()
	// Mounting the volume anew puts a copy ahead of the kubelet's own mount in the table.
	b.spawn(fmt.Sprintf("mount --rbind . %s; mount --make-rshared %[1]s; umount pods/a; mount --bind plugins/staged %[1]s/pods/a", second))
	b.want(b.staged, b.published.Path)
	b.want(facts.HoldTarget{Device: b.staged.Device, Whole: true}, b.staged.Path, b.published.Path)
	b.want(b.published)
	b.wantBusy(false)

	table, err := procdir.Dir(b.proc).Mounts()
	must(t, err)
	users := NewUserFinder("/").Find(facts.Mounts{Root: b.proc + "/root", Dir: b.dir}, Wanted{
		Devices: []facts.VolumeDevice{{Name: filepath.Base(b.device), Number: b.staged.Device}},
		Own:     []facts.VolumeMount{{MountID: table.Under(b.staged.Path).ID}, {MountID: table.Under(b.published.Path).ID}},
	})
	if slices.ContainsFunc(users.Holders, func(h facts.Holder) bool { return h.Hold == facts.OtherMount }) {
		t.Errorf("got %+v", users.Holders)
	}

	reader := b.spawn("exec 3<" + second + "/pods/a/sh")
	b.want(b.published, byProcess(facts.OpenFile, reader))
	b.wantBusy(true)
}

func TestACopyUnderAnotherPathHolds(t *testing.T) {
	slave := []string{"unshare", "--mount", "--propagation=slave"}
	for name, c := range map[string]struct {
		script string
		hold   facts.Hold
	}{
		"the pods' directory, as a backup agent has it": {"mount --rbind pods $OTHER; exec 3<$OTHER/a/sh", facts.OpenFile},
		"a working directory there":                     {"mount --rbind pods $OTHER; cd $OTHER/a/sub", facts.WorkingDirectory},
		"a copy that was made private":                  {"mount --rbind pods $OTHER; mount --make-private $OTHER/a; cd $OTHER/a", facts.WorkingDirectory},
		"a slave of a slave":                            {"mount --make-rshared /; mount --rbind pods $OTHER; mount --make-rslave $OTHER; cd $OTHER/a", facts.WorkingDirectory},
		// It has the same master as a copy, and a path that ends like the kubelet's.
		"not a container's own bind mount": {"mkdir -p $OTHER/pods/a; mount --bind pods/a $OTHER/pods/a; cd $OTHER/pods/a", 0},
		"not a copy without propagation":   {"mount --rbind pods $OTHER; mount --make-rprivate $OTHER; cd $OTHER/a", 0},
	} {
		t.Run(name, func(t *testing.T) {
			b := newBench(t)
			pid := b.spawn("OTHER="+t.TempDir()+"; "+c.script, slave...)
			if c.hold != 0 {
				b.want(b.published, byProcess(c.hold, pid))
			} else {
				b.want(b.published)
				b.want(b.staged, byProcess(facts.WorkingDirectory, pid), b.published.Path) // It keeps only the device busy.
			}
			b.wantBusy(c.hold != 0)
		})
	}
}

func TestALoopDeviceHoldsByWhateverPathItWasSetUp(t *testing.T) {
	b, other := newBench(t), t.TempDir()
	attach := func(script, file string, wrapper ...string) string {
		// The process is left with no file open on the volume. Its loop device goes when it exits.
		b.spawn(script+"; loop=$(losetup --find --show "+file+"); exec 3<$loop; losetup --detach $loop; echo $loop >loop", wrapper...)
		loop, err := os.ReadFile(b.dir + "/loop")
		must(t, err)
		return filepath.Base(strings.TrimSpace(string(loop)))
	}
	onFile := attach("truncate -s 1M pods/a/disk; mount --rbind pods "+other, other+"/a/disk", "unshare", "--mount", "--propagation=slave")
	b.want(b.published, onFile)
	b.wantBusy(true)

	onDevice := attach(fmt.Sprintf("mount -t tmpfs nodes %s; mknod %[1]s/node b %d %d", other, b.staged.Device.Major, b.staged.Device.Minor), other+"/node")
	b.want(b.staged, append(slices.Sorted(slices.Values([]string{onFile, onDevice})), b.published.Path)...)
}
