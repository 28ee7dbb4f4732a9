//go:build root

package bpf

import (
	"errors"
	"fmt"
	"io"
	"net"
	"net/netip"
	"os"
	"os/exec"
	"runtime"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/cilium/ebpf"
	"golang.org/x/sys/unix"
)

var loopbacks = []string{"127.0.0.1", "::1"}

// isolate moves the test's goroutine, and the commands it starts, to a new
// network namespace. The thread ends with the goroutine.
func isolate(t *testing.T) {
	t.Helper()
	runtime.LockOSThread()
	must(t, unix.Unshare(unix.CLONE_NEWNET))
	run(t, "ip", "link", "set", "lo", "up")
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func run(t *testing.T, name string, args ...string) {
	t.Helper()
	if out, err := exec.CommandContext(t.Context(), name, args...).CombinedOutput(); err != nil {
		t.Fatalf("%s: %v: %s", name, err, out)
	}
}

func dropAll(t *testing.T) {
	t.Helper()
	run(t, "nft", "table inet drop_all { chain in { type filter hook input priority 0; policy drop; }; }")
}

func listen(t *testing.T, host string) netip.AddrPort {
	t.Helper()
	listener, err := net.Listen("tcp", net.JoinHostPort(host, "0"))
	must(t, err)
	t.Cleanup(func() { _ = listener.Close() })
	return netip.MustParseAddrPort(listener.Addr().String())
}

func closedPort(host string, port uint16) netip.AddrPort {
	return netip.AddrPortFrom(netip.MustParseAddr(host), port)
}

func refuse(t *testing.T, target netip.AddrPort) {
	t.Helper()
	if _, err := net.Dial("tcp", target.String()); !errors.Is(err, syscall.ECONNREFUSED) {
		t.Fatalf("dial %s: %v, want it refused", target, err)
	}
}

// beginConnect starts a connect that only closing the returned socket gives up.
func beginConnect(t *testing.T, target netip.AddrPort) (socket int) {
	t.Helper()
	family, address := unix.AF_INET6, unix.Sockaddr(&unix.SockaddrInet6{Addr: target.Addr().As16(), Port: int(target.Port())})
	if target.Addr().Is4() {
		family, address = unix.AF_INET, &unix.SockaddrInet4{Addr: target.Addr().As4(), Port: int(target.Port())}
	}
	socket, err := unix.Socket(family, unix.SOCK_STREAM|unix.SOCK_NONBLOCK|unix.SOCK_CLOEXEC, 0)
	must(t, err)
	if err := unix.Connect(socket, address); !errors.Is(err, unix.EINPROGRESS) {
		t.Fatalf("connect: %v", err)
	}
	return socket
}

func trace(t *testing.T, targets ...netip.AddrPort) *Tracer {
	t.Helper()
	tracer, err := Open()
	must(t, err)
	t.Cleanup(func() { must(t, tracer.Close()) })
	must(t, tracer.SetTargets(targets))
	tracer.reader.SetDeadline(time.Now().Add(time.Minute))
	return tracer
}

// next returns the next event, passing over further retransmits of a hanging connect.
func next(t *testing.T, tracer *Tracer, want Kind) Event {
	t.Helper()
	for {
		event, err := tracer.Read()
		must(t, err)
		if event.OtherNetwork != 0 {
			continue // Another test's.
		}
		if event.Kind == want {
			return event
		}
		if event.Kind != ConnectHanging && (event.Kind != Connected || want != Retransmit) {
			t.Fatalf("got %+v, want kind %d", event, want)
		}
	}
}

func wantOurs(t *testing.T, event Event, target netip.AddrPort) {
	t.Helper()
	if event.PID != os.Getpid() || event.Command != "bpf.test" {
		t.Errorf("process is %s[%d], want bpf.test[%d]", event.Command, event.PID, os.Getpid())
	}
	if event.Destination != target || event.Source.Addr() != target.Addr() || event.Source.Port() == 0 {
		t.Errorf("socket is %s -> %s, want loopback -> %s", event.Source, event.Destination, target)
	}
}

func eachFamily(t *testing.T, test func(t *testing.T, host string)) {
	t.Helper()
	for _, host := range loopbacks {
		t.Run(host, func(t *testing.T) {
			t.Parallel()
			isolate(t)
			test(t, host)
		})
	}
}

func TestRefusedConnect(t *testing.T) {
	eachFamily(t, func(t *testing.T, host string) {
		target := closedPort(host, 6443)
		tracer := trace(t, target)
		refuse(t, target)
		event := next(t, tracer, ConnectFailed)
		wantOurs(t, event, target)
		if event.Errno != syscall.ECONNREFUSED {
			t.Errorf("errno is %v", event.Errno)
		}
	})
}

func TestConnectThatHangsAndIsGivenUp(t *testing.T) {
	eachFamily(t, func(t *testing.T, host string) {
		target := listen(t, host)
		tracer := trace(t, target)
		dropAll(t)
		socket := beginConnect(t, target)
		hanging := next(t, tracer, ConnectHanging)
		wantOurs(t, hanging, target)

		must(t, unix.Close(socket))
		failed := next(t, tracer, ConnectFailed)
		wantOurs(t, failed, target)
		if failed.Errno != 0 || failed.Retransmits < 1 || failed.Elapsed < 900*time.Millisecond || failed.Source != hanging.Source {
			t.Errorf("got %+v after %+v", failed, hanging)
		}
	})
}

func TestConnectThatHangsAndSucceeds(t *testing.T) {
	eachFamily(t, func(t *testing.T, host string) {
		target := listen(t, host)
		tracer := trace(t, target)
		dropAll(t)
		socket := beginConnect(t, target)
		next(t, tracer, ConnectHanging)
		run(t, "nft", "flush ruleset")
		wantOurs(t, next(t, tracer, Connected), target)
		must(t, unix.Close(socket))
	})
}

func retransmit(t *testing.T, tracer *Tracer, conn net.Conn) Event {
	t.Helper()
	dropAll(t)
	_, err := conn.Write([]byte("unheard"))
	must(t, err)
	event := next(t, tracer, Retransmit)
	must(t, conn.Close())
	return event
}

func TestRetransmit(t *testing.T) {
	eachFamily(t, func(t *testing.T, host string) {
		target := listen(t, host)
		tracer := trace(t, target)
		conn, err := net.Dial("tcp", target.String())
		must(t, err)
		wantOurs(t, retransmit(t, tracer, conn), target)
	})
}

func TestRetransmitOnAConnectionOlderThanTheTracer(t *testing.T) {
	isolate(t)
	target := listen(t, "127.0.0.1")
	conn, err := net.DialTCP("tcp", nil, net.TCPAddrFromAddrPort(target))
	must(t, err)
	raw, err := conn.SyscallConn()
	must(t, err)
	var stat unix.Stat_t
	must(t, raw.Control(func(fd uintptr) { must(t, unix.Fstat(int(fd), &stat)) }))

	if event := retransmit(t, trace(t, target), conn); event.PID != 0 || event.Inode != stat.Ino {
		t.Errorf("got %+v, want no pid, and inode %d", event, stat.Ino)
	}
}

func TestOnlyTargetsAreReported(t *testing.T) {
	isolate(t)
	healthy := listen(t, "127.0.0.1")
	former, marker := closedPort("127.0.0.1", 1), closedPort("127.0.0.1", 3)
	tracer := trace(t, former)
	must(t, tracer.SetTargets([]netip.AddrPort{healthy, marker}))

	conn, err := net.Dial("tcp", healthy.String())
	must(t, err)
	must(t, conn.Close())
	refuse(t, former)
	refuse(t, closedPort("127.0.0.2", marker.Port()))
	refuse(t, marker)

	wantOurs(t, next(t, tracer, Connected), healthy)
	if first := next(t, tracer, ConnectFailed); first.Destination != marker {
		t.Errorf("got %+v, which should have been filtered", first)
	}
	var key uint64
	if err := tracer.objects.Origins.NextKey(nil, &key); err == nil {
		// The healthy connection is half closed, as nothing has accepted it.
		if err := tracer.objects.Origins.NextKey(key, &key); !errors.Is(err, ebpf.ErrKeyNotExist) {
			t.Error("a closed socket is still remembered")
		}
	}
}

// The test runs itself in a pid namespace of its own, as a node that shares its kernel with others does.
func TestOtherNetworksAreTracedOnlyForVisibleProcesses(t *testing.T) {
	ours, theirs := closedPort("127.0.0.1", 1), closedPort("127.0.0.1", 2)
	if os.Getpid() != 1 {
		isolate(t)
		node := exec.CommandContext(t.Context(), "unshare", "--pid", "--fork", "--net", "--mount-proc", os.Args[0], "-test.run", t.Name())
		input, err := node.StdinPipe()
		must(t, err)
		output, err := node.StdoutPipe()
		must(t, err)
		must(t, node.Start())
		_, err = output.Read(make([]byte, 1))
		must(t, err)
		refuse(t, theirs)
		must(t, input.Close())
		if said, _ := io.ReadAll(output); node.Wait() != nil {
			t.Errorf("%s", said)
		}
		return
	}
	tracer := trace(t, ours, theirs)
	fmt.Println()
	_, _ = io.ReadAll(os.Stdin) // It ends once the outsider has connected.
	isolate(t)
	refuse(t, ours)
	var network unix.Stat_t
	must(t, unix.Stat("/proc/thread-self/ns/net", &network))
	event, err := tracer.Read()
	must(t, err)
	if wantOurs(t, event, ours); uint64(event.OtherNetwork) != network.Ino {
		t.Errorf("got %+v, want the network %d", event, network.Ino)
	}
}

func TestEveryEventIsReadOrCounted(t *testing.T) {
	isolate(t)
	target := closedPort("127.0.0.1", 6443)
	tracer := trace(t, target)
	const connects = 3000
	for range connects {
		refuse(t, target)
	}
	tracer.reader.SetDeadline(time.Now())
	var read uint64
	for _, err := tracer.Read(); err == nil; _, err = tracer.Read() {
		read++
	}
	drops, err := tracer.Drops()
	must(t, err)
	if drops.Events == 0 || read+drops.Events != connects {
		t.Errorf("read %d and dropped %d of %d", read, drops.Events, connects)
	}
}

func TestMissingCapabilitiesAreNamed(t *testing.T) {
	runtime.LockOSThread() // Capabilities belong to the thread.
	var none [2]unix.CapUserData
	must(t, unix.Capset(&unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3}, &none[0]))
	if _, err := Open(); err == nil || !strings.Contains(err.Error(), "BPF and PERFMON") {
		t.Errorf("got %v", err)
	}
}
