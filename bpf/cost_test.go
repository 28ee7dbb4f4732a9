//go:build root

package bpf

import (
	"net/netip"
	"runtime"
	"testing"
	"time"

	"github.com/cilium/ebpf"
	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"
)

// BenchmarkUnrelatedConnect opens, accepts and closes a loopback connection that is not traced.
// What the tracer adds is lost in the noise of ns/op, so bpf-ns/op has the kernel's own account of it.
func BenchmarkUnrelatedConnect(b *testing.B) {
	check := func(err error) {
		if err != nil {
			b.Fatal(err)
		}
	}
	runtime.LockOSThread()
	check(unix.Unshare(unix.CLONE_NEWNET))
	check(netlink.LinkSetUp(&netlink.Device{LinkAttrs: netlink.LinkAttrs{Name: "lo"}}))
	socket := func() int {
		fd, err := unix.Socket(unix.AF_INET, unix.SOCK_STREAM, 0)
		check(err)
		return fd
	}
	listener, address := socket(), &unix.SockaddrInet4{Addr: [4]byte{127, 0, 0, 1}, Port: 80}
	defer func() { check(unix.Close(listener)) }()
	check(unix.Bind(listener, address))
	check(unix.Listen(listener, 1))

	tracer, err := Open()
	check(err)
	defer func() { check(tracer.Close()) }()
	check(tracer.SetTargets([]netip.AddrPort{netip.MustParseAddrPort("192.0.2.1:6443"), netip.MustParseAddrPort("192.0.2.2:443")}))
	accounting, err := ebpf.EnableStats(unix.BPF_STATS_RUN_TIME)
	check(err)
	defer func() { check(accounting.Close()) }()

	for b.Loop() {
		client := socket()
		check(unix.Connect(client, address))
		server, _, err := unix.Accept(listener)
		check(err)
		check(unix.Close(client))
		check(unix.Close(server))
	}
	stats, err := tracer.objects.OnSetState.Stats()
	check(err)
	b.ReportMetric(float64(stats.Runtime/time.Nanosecond)/float64(b.N), "bpf-ns/op")
	b.ReportMetric(float64(stats.RunCount)/float64(b.N), "runs/op")
}
