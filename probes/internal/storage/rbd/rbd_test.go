package rbd

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"
	"golang.org/x/tools/txtar"

	"github.com/nodesleuth/nodesleuth/probes/facts"
	"github.com/nodesleuth/nodesleuth/probes/internal/probe"
)

var start = time.Date(2030, 1, 2, 3, 4, 5, 0, time.UTC)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// replay makes dir a recording of sysfs, with some files added or replaced.
func replay(t *testing.T, dir, recording string, changes ...txtar.File) {
	t.Helper()
	archive, err := txtar.ParseFile("testdata/" + recording + ".txtar")
	must(t, err)
	must(t, os.RemoveAll(dir))
	for _, file := range append(archive.Files, changes...) {
		must(t, os.MkdirAll(filepath.Dir(filepath.Join(dir, file.Name)), 0o755))
		must(t, os.WriteFile(filepath.Join(dir, file.Name), file.Data, 0o644))
	}
}

func TestAnOSDFreezesAndRecovers(t *testing.T) {
	dir := t.TempDir()
	probe := &Probe{sys: dir}
	frozen := start.Add(5 * time.Second)
	for _, step := range []struct {
		recording string
		after     time.Duration
		want      time.Time
	}{
		{"healthy-writing", 0, time.Time{}},
		{"osd-sigstop-5s", 5 * time.Second, time.Time{}}, // One sample with I/O in flight is just a busy device.
		{"osd-sigstop-probes", 35 * time.Second, frozen},
		{"osd-sigstop-4min", 4 * time.Minute, frozen},
		{"osd-sigstop-recovered", 5 * time.Minute, time.Time{}},
	} {
		replay(t, dir, step.recording)
		got := probe.sample(new(facts.Snapshot), start.Add(step.after))
		if !got.Health.Working || !got.Devices[0].StillSince.Equal(step.want) || !got.Devices[1].StillSince.Equal(step.want) {
			t.Errorf("%s: got %+v, want both still since %v", step.recording, got, step.want)
		}
	}
}

func TestWhatIsNotAStall(t *testing.T) {
	for name, change := range map[string]txtar.File{
		"one write completes":    {Name: "block/rbd0/stat", Data: []byte("112 27 836 284 123 301 31104 2023 1 9000 2307 0 0 0 0 0 0\n")},
		"one discard completes":  {Name: "block/rbd0/stat", Data: []byte("112 27 836 284 122 301 31104 2023 1 9000 2307 1 0 0 0 0 0\n")},
		"another image, same id": {Name: "bus/rbd/devices/0/name", Data: []byte("img9\n")},
	} {
		t.Run(name, func(t *testing.T) {
			dir := t.TempDir()
			probe := &Probe{sys: dir}
			replay(t, dir, "osd-sigstop-5s")
			if first := probe.sample(new(facts.Snapshot), start); !first.Health.WarmingUp() || !probe.sample(new(facts.Snapshot), start.Add(time.Millisecond)).Health.WarmingUp() {
				t.Error("judged from one sample")
			}
			replay(t, dir, "osd-sigstop-5s", change)
			if got := probe.sample(new(facts.Snapshot), start.Add(time.Minute)).Devices; !got[0].StillSince.IsZero() || !got[1].StillSince.Equal(start) {
				t.Errorf("got %+v, want only rbd1 still", got)
			}
		})
	}
}

func TestDevices(t *testing.T) {
	dir := t.TempDir()
	replay(t, dir, "held-by-dm",
		txtar.File{Name: "block/dm-0/dev", Data: []byte("253:0\n")},
		txtar.File{Name: "bus/rbd/devices/1/pool_ns", Data: []byte("tenant\n")},
		txtar.File{Name: "bus/rbd/devices/7/name", Data: []byte("being-mapped\n")},
		txtar.File{Name: "block/rbd0/stat", Data: []byte("14 1 48 58 24 1 16396 83 0 104 142\n")}, // Before Linux 4.18.
	)
	must(t, os.Remove(filepath.Join(dir, "bus/rbd/devices/0/pool_ns")))
	want := facts.RBD{Devices: []facts.RBDDevice{
		{Name: "rbd0", Device: facts.DeviceNumber{Major: 254}, Pool: "kube", Image: "img1", Completed: 38, Writes: 24, Appeared: start},
		{
			Name: "rbd1", Device: facts.DeviceNumber{Major: 254, Minor: 16}, Pool: "kube", Namespace: "tenant", Image: "idle", Completed: 3, Appeared: start,
			Holders: []facts.DeviceNumber{{Major: 253}},
		},
	}}
	if diff := cmp.Diff(state{want, facts.Healthy()}, (&Probe{sys: dir}).sample(new(facts.Snapshot), start), cmpopts.IgnoreFields(facts.RBDDevice{}, "Use")); diff != "" {
		t.Errorf("(-want +got):\n%s", diff)
	}
}

func TestHealth(t *testing.T) {
	dir := t.TempDir()
	if got := (&Probe{sys: dir}).sample(new(facts.Snapshot), start).Health; !strings.Contains(got.Failure, "--host-root") {
		t.Errorf("without sysfs: %+v", got)
	}
	must(t, os.Mkdir(filepath.Join(dir, "block"), 0o755))
	if got := (&Probe{sys: dir}).sample(new(facts.Snapshot), start).Health; !got.Working {
		t.Errorf("without the rbd module: %+v", got)
	}
	replay(t, dir, "healthy-writing", txtar.File{Name: "block/rbd0/inflight", Data: []byte("x y\n")})
	if got := (&Probe{sys: dir}).sample(new(facts.Snapshot), start).Health; !strings.Contains(got.Failure, "rbd0/inflight") {
		t.Errorf("with a file that makes no sense: %+v", got)
	}
}

func TestTheOSDThatAStallWaitsFor(t *testing.T) {
	for recording, want := range map[string][]facts.OSD{
		"debugfs-osd-sigstop": {{ID: 0, Address: "192.0.2.1:6801"}},
		"debugfs-osd-down":    {{ID: facts.NoOSD}},
		"osd-sigstop-5s":      nil,
	} {
		dir := t.TempDir()
		replay(t, dir, recording)
		probe := &Probe{sys: dir}
		probe.sample(new(facts.Snapshot), start)
		if diff := cmp.Diff(want, probe.sample(new(facts.Snapshot), start.Add(time.Minute)).Devices[0].WaitsFor); diff != "" {
			t.Errorf("%s (-want +got):\n%s", recording, diff)
		}
	}
}

// host is a machine with rbd0, which a test changes between samples.
type host struct {
	t     *testing.T
	root  string
	probe *Probe
	now   time.Time
	facts.Snapshot
}

func newHost(t *testing.T) *host {
	root := t.TempDir()
	replay(t, root+"/sys", "debugfs-osd-sigstop")
	h := &host{t: t, root: root, probe: NewProbe(&probe.Env{HostRoot: root}), now: start}
	h.write("sys/block/rbd0/inflight", "0 0")
	h.complete(0, 0)
	return h
}

func (h *host) write(name, content string) {
	h.t.Helper()
	must(h.t, os.MkdirAll(filepath.Dir(filepath.Join(h.root, name)), 0o755))
	must(h.t, os.WriteFile(filepath.Join(h.root, name), []byte(content+"\n"), 0o644))
}

func (h *host) complete(reads, writes int) {
	h.write("sys/block/rbd0/stat", fmt.Sprintf("%d 0 0 0 %d 0 0 0 0 0 0", reads, writes))
}

func (h *host) log(lines ...string) {
	for _, text := range lines {
		h.Kernel.Lines = append(h.Kernel.Lines, facts.KernelLine{Time: h.now, Text: text})
	}
}

func (h *host) sample() state {
	h.now = h.now.Add(4 * time.Second)
	return h.probe.sample(&h.Snapshot, h.now)
}
