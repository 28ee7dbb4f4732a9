package kubelet

import (
	"errors"
	"net"
	"os"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"github.com/nodesleuth/nodesleuth/probes/facts"
	"github.com/nodesleuth/nodesleuth/probes/internal/probe"
)

// connect gives this process both ends of a connection to a socket of that name.
func connect(t *testing.T, name string) (client, server net.Conn) {
	t.Helper()
	listener, err := new(net.ListenConfig).Listen(t.Context(), "unix", filepath.Join(t.TempDir(), name))
	if err != nil {
		t.Fatal(err)
	}
	client, dialErr := new(net.Dialer).DialContext(t.Context(), "unix", listener.Addr().String())
	server, acceptErr := listener.Accept()
	if err := errors.Join(dialErr, acceptErr, listener.Close()); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _, _ = client.Close(), server.Close() })
	return client, server
}

func TestUnreadCalls(t *testing.T) {
	kubelet, runtime := connect(t, "containerd.sock")
	toDriver, _ := connect(t, "csi.sock")
	p, now := NewRuntimeProbe(&probe.Env{HostRoot: "/"}, &Finder{last: Kubelet{PID: os.Getpid()}}), time.Now()
	transfer := func(do func([]byte) (int, error)) {
		if _, err := do(make([]byte, 1)); err != nil {
			t.Fatal(err)
		}
	}
	want := func(what string, since time.Time) {
		t.Helper()
		snapshot := facts.Snapshot{Kubelet: facts.Kubelet{PID: os.Getpid()}}
		now = now.Add(time.Second)
		if p.Observe(&snapshot, now); !snapshot.Runtime.Stall.Since.Equal(since) {
			t.Errorf("%s: got %+v", what, snapshot.Runtime.Stall)
		}
	}

	transfer(toDriver.Write)
	want("at first", time.Time{})
	want("another server reads nothing", time.Time{})
	transfer(kubelet.Write)
	if !p.HasNews(now) {
		t.Error("an unread call is no news")
	}
	began := now
	transfer(kubelet.Write)
	want("calls pile up", began)
	transfer(runtime.Read)
	want("it is slow, but reads", time.Time{})
	if transfer(runtime.Read); p.HasNews(now) {
		t.Error("there is news after it has read all")
	}
}

func TestOnlyTheKubeletsOwnRuntimeCounts(t *testing.T) {
	crio, containerd := connection{path: "/var/run/crio/crio.sock"}, connection{path: "/run/containerd/containerd.sock"}
	for _, test := range []struct {
		endpoint  string
		all, want []connection
	}{
		{"unix:///run/crio/crio.sock", []connection{containerd, crio}, []connection{crio}},
		{"unix:///run/proxy.sock", []connection{containerd}, nil},
		{"", []connection{containerd, containerd}, []connection{containerd, containerd}},
		{"", []connection{containerd, crio}, nil},
	} {
		if got := toOwnRuntime(test.all, test.endpoint); !slices.Equal(got, test.want) {
			t.Errorf("%q of %v: got %v", test.endpoint, test.all, got)
		}
	}
}
