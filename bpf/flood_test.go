//go:build root

package bpf

import (
	"encoding/binary"
	"net/netip"
	"os/exec"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/cilium/ebpf"
	"github.com/cilium/ebpf/asm"
	"golang.org/x/sys/unix"
)

// segmentsPerFrame fits the kernel's backlog.
const segmentsPerFrame = 500

// floodFrame is for a packet socket on the loopback. The kernel cuts it into TCP segments from 192.0.2.7:4444 to 127.0.0.1:80.
func floodFrame() []byte {
	const ethernetLength, ipLength, tcpLength, checksumOffset, payload = 14, 20, 20, 16, 16
	offload := []byte{unix.VIRTIO_NET_HDR_F_NEEDS_CSUM, unix.VIRTIO_NET_HDR_GSO_TCPV4}
	for _, field := range []uint16{ethernetLength + ipLength + tcpLength, payload, ethernetLength + ipLength, checksumOffset} {
		offload = binary.NativeEndian.AppendUint16(offload, field)
	}
	ip := []byte{0x45, 0, 0, 0, 0, 0, 0, 0, 64, unix.IPPROTO_TCP, 0, 0, 192, 0, 2, 7, 127, 0, 0, 1}
	binary.BigEndian.PutUint16(ip[2:], ipLength+tcpLength+segmentsPerFrame*payload)
	tcp := []byte{0x11, 0x5c, 0, 80, 0, 0, 0, 1, 0, 0, 0, 1, 0x50, 0x10, 1, 0, 0, 0, 0, 0}
	return slices.Concat(offload, make([]byte, 12), []byte{8, 0}, ip, tcp, make([]byte, segmentsPerFrame*payload))
}

// BenchmarkUnrelatedDrops has a firewall drop TCP packets as fast as one core can receive them, which must be over a million a
// second. It takes turns with no tracer, the tracer at rest, the tracer of packets attached, and an empty program in its
// place. The percentages are the share of one core that each adds at a million drops a second. It fails if that is over 1 at rest.
func BenchmarkUnrelatedDrops(b *testing.B) {
	const turns, framesPerTurn = 200, 20 // Single turns vary by more than the bound.
	check := func(err error) {
		b.Helper()
		if err != nil {
			b.Fatal(err)
		}
	}
	shell := func(script string) string {
		out, err := exec.CommandContext(b.Context(), "sh", "-ec", script).Output()
		check(err)
		return string(out)
	}
	runtime.LockOSThread()
	var allowed, one unix.CPUSet
	check(unix.SchedGetaffinity(0, &allowed))
	for cpu := 0; one.Count() == 0; cpu++ {
		if allowed.IsSet(cpu) {
			one.Set(cpu)
		}
	}
	check(unix.SchedSetaffinity(0, &one))
	check(unix.Unshare(unix.CLONE_NEWNET))
	shell("ip link set lo up gso_max_segs 1; " + firewall("prerouting", "tcp dport 80 counter drop"))

	// Each segment is received, and dropped, on this thread before the call returns.
	socket, err := unix.Socket(unix.AF_PACKET, unix.SOCK_RAW|unix.SOCK_CLOEXEC, 0)
	check(err)
	defer func() { check(unix.Close(socket)) }()
	check(unix.SetsockoptInt(socket, unix.SOL_PACKET, unix.PACKET_VNET_HDR, 1))
	frame, loopback := floodFrame(), &unix.SockaddrLinklayer{Ifindex: 1, Protocol: swapToNetworkOrder(unix.ETH_P_IP)}
	var sent int
	flood := func() (nsPerDrop float64) {
		var costs []float64
		for range framesPerTurn {
			began := time.Now()
			check(unix.Sendto(socket, frame, 0, loopback))
			costs, sent = append(costs, float64(time.Since(began))/segmentsPerFrame), sent+segmentsPerFrame
		}
		return median(costs)
	}

	empty, err := ebpf.NewProgram(&ebpf.ProgramSpec{
		Type: ebpf.Tracing, AttachType: ebpf.AttachTraceRawTp, AttachTo: "kfree_skb", License: "GPL",
		Instructions: asm.Instructions{asm.Mov.Imm(asm.R0, 0), asm.Return()},
	})
	check(err)
	defer func() { check(empty.Close()) }()

	tracer, err := Open()
	check(err)
	defer func() { check(tracer.Close()) }()
	check(tracer.SetTargets([]netip.AddrPort{netip.MustParseAddrPort("192.0.2.1:6443")}))
	packets, err := tracer.Packets()
	check(err)
	check(closeAll(tracer.links))
	tracer.links = nil

	// The machine's speed drifts, so each turn is compared with those just before and after it.
	var bare, atRest, attached, sending, floor []float64
	added := func(programs ...*ebpf.Program) float64 {
		before := flood()
		links, err := attach(programs...)
		check(err)
		with := flood()
		check(closeAll(links))
		bare = append(bare, (before+flood())/2)
		return with - bare[len(bare)-1]
	}
	for b.Loop() {
		for range turns {
			atRest = append(atRest, added(tracer.programs()...))
			// A real flood is not sent by the node, so the cost for a packet that is sent is given apart.
			attached = append(attached, added(append(tracer.programs(), packets.objects.OnDrop, packets.objects.OnConsume)...))
			sending = append(sending, added(packets.objects.OnTransmit))
			floor = append(floor, added(empty))
		}
	}

	if rules := shell("nft list ruleset"); !strings.Contains(rules, " packets "+strconv.Itoa(sent)+" ") {
		b.Fatalf("%d packets were sent, but: %s", sent, rules)
	}
	// A nanosecond for each of a million packets is 0.1% of a second.
	b.ReportMetric(1e9/median(bare), "drops/s")
	b.ReportMetric(median(atRest)/10, "%-at-rest")
	b.ReportMetric(median(attached)/10, "%-attached")
	b.ReportMetric(median(floor)/10, "%-empty")
	b.ReportMetric(median(sending), "ns/sent-packet")
	if median(bare) > 1000 || median(atRest)/10 > 1 {
		b.Errorf("a drop takes %.0f ns, and %.0f ns more with the tracer at rest", median(bare), median(atRest))
	}
}

func median(values []float64) float64 { return slices.Sorted(slices.Values(values))[len(values)/2] }
