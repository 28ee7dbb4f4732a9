package pulls

import (
	"io"
	"net"
	"os"
	"path/filepath"
	"strconv"
	"testing"
	"time"

	"github.com/nodesleuth/nodesleuth/probes/facts"
	"github.com/nodesleuth/nodesleuth/probes/internal/probe"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// node is a host on which the test's own process is containerd.
type node struct {
	probe *Probe
	now   time.Time
	pod   facts.Pod
}

func newNode(t *testing.T) *node {
	root := t.TempDir()
	process := filepath.Join(root, "proc", strconv.Itoa(os.Getpid()))
	must(t, os.MkdirAll(process, 0o755))
	must(t, os.WriteFile(filepath.Join(process, "comm"), []byte("containerd\n"), 0o644))
	must(t, os.WriteFile(filepath.Join(process, "status"), []byte("Uid:\t0\t0\t0\t0\n"), 0o644))
	for _, name := range []string{"fd", "fdinfo"} {
		must(t, os.Symlink("/proc/self/"+name, filepath.Join(process, name)))
	}
	return &node{probe: NewProbe(&probe.Env{HostRoot: root}), now: time.Now(), pod: facts.Pod{DirUID: "u", Next: facts.Container{Name: "app"}}}
}

// observe takes a sample one minute after the last, and reports whether it shows progress since then.
func (n *node) observe() (pulls facts.Pulls, progressed bool) {
	n.now = n.now.Add(time.Minute)
	snapshot := facts.Snapshot{Pods: facts.Pods{Items: []facts.Pod{n.pod}}, Sandboxes: map[string]facts.SandboxState{"u": {Running: 1}}}
	n.probe.Observe(&snapshot, n.now)
	return snapshot.Pulls, n.now.Sub(snapshot.Pulls.Progressed) < time.Minute/2
}

func TestAConnectionShowsProgress(t *testing.T) {
	listener, err := new(net.ListenConfig).Listen(t.Context(), "tcp", "127.0.0.1:0")
	must(t, err)
	client, err := new(net.Dialer).DialContext(t.Context(), "tcp", listener.Addr().String())
	must(t, err)
	registry, err := listener.Accept()
	must(t, err)
	for _, closer := range []io.Closer{listener, client, registry} {
		t.Cleanup(func() { must(t, closer.Close()) })
	}
	n, total := newNode(t), 0
	for _, size := range []int{0, 17, 5000, 0} {
		_, err := registry.Write(make([]byte, size))
		must(t, err)
		_, err = io.ReadFull(client, make([]byte, size))
		must(t, err)
		total += size
		pulls, progressed := n.observe()
		if c := pulls.Connections; progressed != (size > minGrowth) || len(c) != 1 || c[0].Peer.String() != listener.Addr().String() || c[0].Received != uint64(total) || pulls.Runtime.PID != os.Getpid() {
			t.Errorf("after %d bytes, got %+v", size, pulls)
		}
	}
}

func TestAFileShowsProgress(t *testing.T) {
	for name, isDownload := range map[string]bool{"ingest/0a/data": true, "container_images_storage12/3": true, "content/blobs/sha256/0a": false} {
		n, path := newNode(t), filepath.Join(t.TempDir(), name)
		must(t, os.MkdirAll(filepath.Dir(path), 0o755))
		n.observe()
		file, err := os.Create(path)
		must(t, err)
		for _, text := range []string{"first", "", "more"} {
			_, err := file.WriteString(text)
			must(t, err)
			if pulls, progressed := n.observe(); progressed != (text != "") || pulls.Downloading != isDownload || pulls.Unpacking == isDownload {
				t.Errorf("%s, after %q: got %+v", name, text, pulls)
			}
		}
		must(t, file.Close())
	}
}

func TestNothingIsReadUnlessAPodWaitsForAnImage(t *testing.T) {
	n := newNode(t)
	n.pod.Next.NeverPulls = true
	if pulls, _ := n.observe(); !pulls.Watched.IsZero() || !n.probe.searched.IsZero() {
		t.Errorf("got %+v", pulls)
	}
}

func TestTheTimeBeforeAPullBeginsIsNoSilence(t *testing.T) {
	n := newNode(t)
	n.observe()
	if pulls, progressed := n.observe(); progressed || !pulls.Watched.Equal(n.now) {
		t.Errorf("got %+v", pulls)
	}
}
