package holders

import (
	"context"
	"os"
	"path/filepath"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/google/go-cmp/cmp"
	"golang.org/x/sys/unix"

	"github.com/nodesleuth/nodesleuth/probes/facts"
	"github.com/nodesleuth/nodesleuth/probes/internal/probe"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// tree is a directory that stands in for a host.
type tree struct {
	t    *testing.T
	root string
}

func (h tree) path(name string) string {
	path := filepath.Join(h.root, name)
	must(h.t, os.MkdirAll(filepath.Dir(path), 0o755))
	return path
}

func (h tree) file(name, content string) {
	must(h.t, os.WriteFile(h.path(name), []byte(content), 0o600))
}
func (h tree) link(name, target string) { must(h.t, os.Symlink(target, h.path(name))) }

func (h tree) process(pid, name, table string) {
	h.link("proc/"+pid+"/ns/mnt", "mnt:[1]")
	h.file("proc/"+pid+"/comm", name+"\n")
	h.file("proc/"+pid+"/cgroup", "0::/system.slice/kubelet.service\n")
	h.file("proc/"+pid+"/mountinfo", table)
}

func (h tree) scan(s *scanner, target facts.HoldTarget) facts.HolderScan {
	return s.scan(kubeletView{proc: h.path("proc/1")}, []facts.HoldTarget{target})[target]
}

func TestAStackedDeviceAndAnUnmountThatHangs(t *testing.T) {
	h := tree{t, t.TempDir()}
	h.process("1", "kubelet", "")
	h.process("7", "umount", "")
	h.file("proc/7/cmdline", "umount\x00/k/staged\x00")
	h.process("8", "umount", "")
	h.file("proc/8/cmdline", "umount\x00/k/other\x00")
	h.file("sys/block/rbd1/holders/dm-0", "")
	h.link("sys/dev/block/254:16", "../../block/rbd1")
	h.file("sys/block/dm-0/dm/name", "tenant\x1b-lv\n")

	want := facts.HolderScan{Holders: []facts.Holder{
		{Hold: facts.StackedDevice, Name: "dm-0 (tenant -lv)"},
		{Hold: facts.Unmounting, Process: facts.Process{PID: 7, Name: "umount"}, Unit: "kubelet.service"},
	}}
	got := h.scan(&scanner{hostRoot: h.root}, facts.HoldTarget{Path: "/k/staged", Device: facts.DeviceNumber{Major: 254, Minor: 16}, Whole: true})
	if diff := cmp.Diff(want, got); diff != "" {
		t.Errorf("(-want +got):\n%s", diff)
	}
}

// A FIFO stands in for the maps of a process whose memory is locked.
func TestMappingsThatCannotBeReadDoNotStopAScan(t *testing.T) {
	h := tree{t, t.TempDir()}
	h.process("1", "kubelet", "9 1 8:0 / /k/pods/a rw - ext4 /dev/sda rw\n")
	h.link("proc/1/cwd", "/k/pods/a/logs")
	must(t, unix.Mkfifo(h.path("proc/1/maps"), 0o600))
	s := &scanner{hostRoot: h.root}
	for range 2 {
		if got := h.scan(s, facts.HoldTarget{Path: "/k/pods/a"}); !got.Partial || len(got.Holders) != 1 {
			t.Errorf("got %+v", got)
		}
	}
	h.file("proc/1/maps", "")
}

func TestAClientThatNeedsNoDeviceIsFound(t *testing.T) {
	h := tree{t, t.TempDir()}
	for pid, process := range map[string][2]string{"1": {"kubelet", "libc.so.6"}, "7": {"qemu-system-x86", "librbd.so.1.16.0"}, "8": {"cephcsi", "librbd.so.1.16.0"}} {
		h.process(pid, process[0], "")
		h.file("proc/"+pid+"/maps", "7f00-7f10 r-xp 00000000 08:01 77    /usr/lib/"+process[1]+"\n")
	}
	got := NewUserFinder(h.root).Find(facts.Mounts{Root: h.path("proc/1/root")}, Wanted{Library: "librbd.so"})
	if len(got.Clients) != 1 || got.Clients[0].Process.PID != 7 || len(got.Holders) > 0 || got.Partial {
		t.Errorf("got %+v", got)
	}
}

func TestScansAreRareAndInTheBackground(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var scans atomic.Int32
		p, target := NewProbe(&probe.Env{Wake: func() {}}, nil), facts.HoldTarget{Path: "/k/pods/a"}
		p.scan = func(kubeletView, []facts.HoldTarget) map[facts.HoldTarget]facts.HolderScan {
			scans.Add(1)
			time.Sleep(3 * time.Second)
			return map[facts.HoldTarget]facts.HolderScan{target: {}}
		}
		ctx, cancel := context.WithCancel(t.Context())
		defer cancel()
		go p.Run(ctx)
		minute := func(targets ...facts.HoldTarget) (known int) {
			for range 60 {
				began := time.Now()
				if known = len(p.scanFor(facts.Mounts{}, targets)); time.Since(began) > 0 {
					t.Fatal("Observe waited")
				}
				time.Sleep(time.Second)
			}
			return known
		}
		if known := minute(); known != 0 || scans.Load() != 0 {
			t.Errorf("with nothing stuck: %d results of %d scans", known, scans.Load())
		}
		if known := minute(target); known != 1 || scans.Load() != 2 {
			t.Errorf("with a target: %d results of %d scans", known, scans.Load())
		}
		if known := minute(); known != 0 || scans.Load() != 2 {
			t.Errorf("afterwards: %d results of %d scans", known, scans.Load())
		}
	})
}
