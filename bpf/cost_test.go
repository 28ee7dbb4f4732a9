//go:build root

package bpf

import (
	"net/netip"
	"runtime"
	"testing"

	"github.com/cilium/ebpf"
	"github.com/cilium/ebpf/asm"
	"github.com/cilium/ebpf/link"
	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"
)

// BenchmarkUnrelatedConnect opens, accepts and closes a loopback connection that is not traced.
// What the tracer adds is lost in the noise of ns/op. bpf-ns/op is the kernel's own account of its
// run time, less that of an empty program beside it, which is the cost of the accounting.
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
	empty, err := ebpf.NewProgram(&ebpf.ProgramSpec{
		Type: ebpf.Tracing, AttachType: ebpf.AttachTraceRawTp, AttachTo: "inet_sock_set_state", License: "GPL",
		Instructions: asm.Instructions{asm.Mov.Imm(asm.R0, 0), asm.Return()},
	})
	check(err)
	defer func() { check(empty.Close()) }()
	attached, err := link.AttachTracing(link.TracingOptions{Program: empty})
	check(err)
	defer func() { check(attached.Close()) }()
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
	floor, err := empty.Stats()
	check(err)
	b.ReportMetric(float64((stats.Runtime-floor.Runtime).Nanoseconds())/float64(b.N), "bpf-ns/op")
	b.ReportMetric(float64(floor.Runtime.Nanoseconds())/float64(b.N), "empty-ns/op")
	b.ReportMetric(float64(stats.RunCount)/float64(b.N), "runs/op")
}
