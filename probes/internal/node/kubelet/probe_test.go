package kubelet

import (
	"crypto/ed25519"
	"crypto/rand"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"go.uber.org/zap"

	"github.com/nodesleuth/nodesleuth/probes/facts"
	"github.com/nodesleuth/nodesleuth/probes/internal/probe"
)

// fakeNode is a host whose kubelet a test starts and ends.
type fakeNode struct {
	t     *testing.T
	env   *probe.Env
	probe *Probe
}

func newFakeNode(t *testing.T) *fakeNode {
	n := &fakeNode{t: t, env: &probe.Env{HostRoot: t.TempDir(), Log: zap.NewNop(), Node: facts.Node{Booted: start.Add(-time.Hour)}}}
	n.write("proc/1/net/unix", "")
	finder, err := NewFinder(n.env.ProcDir(), Settings{})
	must(t, err)
	n.probe = NewProbe(n.env, finder)
	return n
}

func (n *fakeNode) write(path, content string) {
	path = filepath.Join(n.env.HostRoot, path)
	must(n.t, os.MkdirAll(filepath.Dir(path), 0o755))
	must(n.t, os.WriteFile(path, []byte(content), 0o644))
}

func (n *fakeNode) start(pid int) {
	process{pid: pid, args: "--kubeconfig=/opt/conf", conf: kubeconfig("https://192.0.2.1")}.add(n.t, n.env.ProcDir())
}

func (n *fakeNode) end(pid int) { must(n.t, os.RemoveAll(fmt.Sprint(n.env.ProcDir(), "/", pid))) }

func (n *fakeNode) setStat(pid int, state string, ticks int) {
	n.write(fmt.Sprintf("proc/%d/stat", pid), fmt.Sprintf("%d (kubelet) %s 0%s %d%s\n", pid, state, strings.Repeat(" 7", 9), ticks, strings.Repeat(" 7", 39)))
}

func at(second int) time.Time { return start.Add(time.Duration(second) * time.Second) }

func (n *fakeNode) observe(second int) facts.Kubelet {
	var snapshot facts.Snapshot
	n.probe.Observe(&snapshot, at(second))
	return snapshot.Kubelet
}

func (n *fakeNode) wantAbsence(second int, want facts.KubeletAbsence) {
	n.t.Helper()
	if got := n.observe(second).Absence; got != want {
		n.t.Errorf("at %d s, got %+v, want %+v", second, got, want)
	}
}

func TestAnAbsenceLastsUntilAKubeletStaysUp(t *testing.T) {
	n := newFakeNode(t)
	n.start(10)
	n.wantAbsence(0, facts.KubeletAbsence{})
	n.end(10)
	n.wantAbsence(4, facts.KubeletAbsence{Since: at(4), Expected: true})
	n.start(11)
	n.wantAbsence(8, facts.KubeletAbsence{Since: at(4), Expected: true, Starting: true})
	n.end(11)
	n.start(12)
	n.wantAbsence(16, facts.KubeletAbsence{Since: at(4), Expected: true, Starting: true})
	n.wantAbsence(26, facts.KubeletAbsence{})
	if got := n.observe(30); len(got.Exits) != 2 || !got.Started.Equal(at(16)) {
		t.Errorf("got %+v", got)
	}

	n.write("proc/1/root/run/nologin", "")
	must(t, os.Chtimes(n.env.ProcDir()+"/1/root/run/nologin", at(0), at(0)))
	n.end(12)
	n.wantAbsence(34, facts.KubeletAbsence{Since: at(34), Expected: true, ShuttingDown: true})
}

func TestAKubeletThatWasNeverSeen(t *testing.T) {
	const runtime, kubelet = "0: 2 0 10000 1 1 5 /run/containerd/containerd.sock\n", "0: 2 0 10000 1 1 6 /var/lib/kubelet/device-plugins/kubelet.sock\n"
	n := newFakeNode(t)
	n.write("proc/1/root/var/lib/kubelet/device-plugins/checkpoint", "")
	n.wantAbsence(0, facts.KubeletAbsence{Since: at(0), Inherited: true})
	n.write("proc/1/net/unix", runtime)
	n.wantAbsence(4, facts.KubeletAbsence{Since: at(0), Inherited: true, Expected: true})

	n = newFakeNode(t)
	n.write("proc/1/root/var/lib/kubelet/device-plugins/checkpoint", "")
	n.write("proc/1/net/unix", runtime+kubelet)
	n.wantAbsence(0, facts.KubeletAbsence{})
	if health := n.probe.ActivityHealth(); !health.Off {
		t.Errorf("with a process that cannot be found, got %+v", health)
	}
}

func TestIdleAndFrozen(t *testing.T) {
	n := newFakeNode(t)
	n.start(10)
	want := func(second int, state string, ticks int, idle time.Time, freeze facts.Freeze) {
		t.Helper()
		n.setStat(10, state, ticks)
		if got := n.observe(second); !got.Idle.Equal(idle) || got.Freeze != freeze {
			t.Errorf("at %d s, got %v and %+v", second, got.Idle, got.Freeze)
		}
	}
	want(0, "S", 100, time.Time{}, facts.Freeze{})
	want(4, "t", 105, time.Time{}, facts.Freeze{}) // Under strace.
	want(8, "S", 106, at(4), facts.Freeze{})
	want(12, "T", 106, at(8), facts.Freeze{Signal: true})
	want(16, "T", 106, at(8), facts.Freeze{Signal: true})
	want(20, "S", 120, time.Time{}, facts.Freeze{})

	n.write("sys/fs/cgroup/runtime.slice/cgroup.freeze", "1\n")
	want(24, "S", 120, at(20), facts.Freeze{CgroupFile: "/sys/fs/cgroup/runtime.slice/cgroup.freeze"})
	n.write("sys/fs/cgroup/freezer/k/freezer.self_freezing", "1\n")
	if got := freezingFile(n.env.HostRoot, "3:cpu:/other\n2:freezer:/k\n"); got != "/sys/fs/cgroup/freezer/k/freezer.state" {
		t.Errorf("in cgroup v1, got %q", got)
	}
}

func TestTheNewestCertificateCounts(t *testing.T) {
	issue := func(notAfter time.Time) string {
		public, key, err := ed25519.GenerateKey(nil)
		must(t, err)
		template := &x509.Certificate{Subject: pkix.Name{CommonName: "system:node:n1"}, NotBefore: at(-10000), NotAfter: notAfter}
		raw, err := x509.CreateCertificate(rand.Reader, template, template, public, key)
		must(t, err)
		return string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: raw}))
	}
	n := newFakeNode(t)
	conf := `{"apiVersion": "v1", "kind": "Config", "current-context": "a", "contexts": [{"name": "a", "context": {"cluster": "a", "user": "a"}}],
		"clusters": [{"name": "a", "cluster": {"server": "https://api.invalid"}}], "users": [{"name": "a", "user": {"client-certificate": "first.pem"}}]}`
	process{pid: 9, args: "--kubeconfig=/opt/conf --cert-dir=/pki", conf: conf, files: map[string]string{"root/opt/first.pem": issue(at(100))}}.add(t, n.env.ProcDir())
	certificates := NewCertificateProbe(n.env, n.probe.finder)
	want := func(second int, path string) {
		t.Helper()
		snapshot := facts.Snapshot{Kubelet: n.observe(second)}
		if certificates.Observe(&snapshot, at(second)); snapshot.Kubelet.Certificate.Path != path {
			t.Errorf("at %d s, got %+v", second, snapshot.Kubelet.Certificate)
		}
	}
	want(0, "/opt/first.pem")
	n.write("proc/9/root/pki/kubelet-client-current.pem", issue(at(100000)))
	want(16, "/pki/kubelet-client-current.pem")
}

func TestACommandWaitsForASignOfWork(t *testing.T) {
	n := newFakeNode(t)
	n.env.Once = true
	n.start(10)
	for _, step := range []struct {
		second, ticks int
		waits         bool
	}{{0, 100, true}, {1, 100, true}, {2, 101, false}} {
		n.setStat(10, "S", step.ticks)
		n.observe(step.second)
		if health := n.probe.ActivityHealth(); health.Idle == step.waits {
			t.Errorf("at %d s, got %+v", step.second, health)
		}
	}
}
