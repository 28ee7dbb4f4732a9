//go:build root

package bpf

import (
	"fmt"
	"net"
	"net/netip"
	"os"
	"testing"
	"time"

	"golang.org/x/sys/unix"
)

const farMAC = "02:00:00:00:00:01"

// wire is two network namespaces that eth0 and eth1 join. The test runs in the near one, and the far one listens.
type wire struct {
	t       *testing.T
	tracer  *Tracer
	packets *PacketTracer
	target  netip.AddrPort
	farNet  string
}

func newWire(t *testing.T, host string) *wire {
	t.Helper()
	isolate(t)
	far, err := os.Open(netNamespace)
	must(t, err)
	t.Cleanup(func() { must(t, far.Close()) })
	w := &wire{t: t, farNet: fmt.Sprintf("/proc/%d/fd/%d", os.Getpid(), far.Fd())}
	w.target = netip.AddrPortFrom(netip.MustParseAddr(host), listen(t, "::").Port())

	if isolate(t); w.target.Addr().IsLoopback() {
		w.target = listen(t, host)
	}
	const addresses = `ip address add 192.0.2.%[1]d/24 dev eth0; ip address add 2001:db8::%[1]d/64 dev eth0 nodad
		ip address add 198.51.100.%[1]d/24 dev eth1; ip link set eth0 up; ip link set eth1 up`
	w.near("ip link add eth0 type veth peer eth0 address %s netns %s; ip link add eth1 type veth peer eth1 netns %[2]s", farMAC, w.farNet)
	w.near(addresses, 2)
	w.far(addresses, 1)
	conn, err := net.Dial("tcp", w.target.String()) // It returns once the link carries packets.
	must(t, err)
	must(t, conn.Close())

	w.tracer = trace(t, w.target)
	w.packets, err = w.tracer.Packets()
	must(t, err)
	must(t, w.packets.Attach())
	return w
}

func (w *wire) near(format string, args ...any) {
	w.t.Helper()
	run(w.t, "sh", "-ec", fmt.Sprintf(format, args...))
}

func (w *wire) far(format string, args ...any) {
	w.t.Helper()
	run(w.t, "nsenter", "--net="+w.farNet, "sh", "-ec", fmt.Sprintf(format, args...))
}

func firewall(hook, rule string) string {
	return fmt.Sprintf("nft 'table inet wall { chain %s { type filter hook %[1]s priority 0; %s; }; }'", hook, rule)
}

// hang connects, and returns the flow once its SYN has timed out so many times.
func (w *wire) hang(to netip.AddrPort, timeouts int) Flow {
	w.t.Helper()
	socket := beginConnect(w.t, to)
	defer func() { must(w.t, unix.Close(socket)) }()
	for {
		if event := next(w.t, w.tracer, ConnectHanging); event.Retransmits >= timeouts {
			return w.flow(event)
		}
	}
}

func (w *wire) flow(event Event) Flow {
	w.t.Helper()
	flow, err := w.packets.Flow(event.Source, event.Destination)
	must(w.t, err)
	return flow
}

// describe leaves out what varies between runs.
func describe(f Flow) (text string) {
	if f.Sent.Count > 0 {
		text = fmt.Sprintf("sent by %s to %s; ", f.Sent.Device, f.NextHop)
	}
	if f.Dropped.Count > 0 {
		text += fmt.Sprintf("cause %d, inbound %t", f.Cause, f.Inbound)
	}
	if f.Inbound {
		text += " on " + f.Dropped.Device
	}
	return text
}

// dropEverything is a classic BPF filter that returns TC_ACT_SHOT.
const dropEverything = "tc qdisc add dev eth0 clsact; tc filter add dev eth0 %s bpf da bytecode '1,6 0 0 2'"

const (
	strictOnEth1 = "echo 1 >/proc/sys/net/ipv4/conf/eth1/rp_filter; echo 0 >/proc/sys/net/ipv4/conf/all/rp_filter"
	answerByEth1 = "ip route add 192.0.2.2 via 198.51.100.2"
)

func TestWherePacketsDie(t *testing.T) {
	const sent, tcp = "sent by eth0 to " + farMAC + "; ", "meta l4proto tcp drop"
	out := func(cause DropCause) string { return fmt.Sprintf("cause %d, inbound false", cause) }
	in := func(cause DropCause, device string) string {
		return fmt.Sprintf(sent+"cause %d, inbound true on %s", cause, device)
	}
	for name, test := range map[string]struct {
		near, far, want string
		onlyV4          bool
	}{
		"at the far host":      {far: firewall("input", tcp), want: sent},
		"at the far device":    {far: fmt.Sprintf(dropEverything, "ingress"), want: sent},
		"netfilter on output":  {near: firewall("output", tcp), want: out(Netfilter)},
		"netfilter on input":   {near: firewall("input", tcp), want: in(Netfilter, "eth0")},
		"tc on egress":         {near: fmt.Sprintf(dropEverything, "egress"), want: out(TrafficControl)},
		"tc on ingress":        {near: fmt.Sprintf(dropEverything, "ingress"), want: in(TrafficControl, "eth0")},
		"a queue with no room": {near: "tc qdisc add dev eth0 root pfifo limit 0", want: out(FullQueue)},
		"a reset is harmless":  {near: firewall("input", tcp), far: firewall("input", "tcp flags syn reject with tcp reset"), want: sent},
		"rp_filter":            {near: strictOnEth1, far: answerByEth1 + "; echo 2 >/proc/sys/net/ipv4/conf/eth1/arp_announce", want: in(ReversePathFilter, "eth1"), onlyV4: true},
	} {
		for _, host := range []string{"192.0.2.1", "2001:db8::1"} {
			if test.onlyV4 && host != "192.0.2.1" {
				continue
			}
			t.Run(name+" "+host, func(t *testing.T) {
				t.Parallel()
				w := newWire(t, host)
				w.near("%s", test.near)
				w.far("%s", test.far)
				began := time.Now()
				flow := w.hang(w.target, 1)
				last := flow.Sent.Last
				if flow.Dropped.Count > 0 {
					last = flow.Dropped.Last
				}
				if got := describe(flow); got != test.want || last.Before(began.Add(-time.Second)) || time.Until(last) > time.Second {
					t.Errorf("got %q at %v, want %q after %v", got, last, test.want, began)
				}
			})
		}
	}
}

func TestANextHopThatIsNotThere(t *testing.T) {
	t.Parallel()
	w := newWire(t, "192.0.2.1")
	w.near("ip route add 192.0.2.1 via 192.0.2.77")
	socket := beginConnect(t, w.target)
	failed := next(t, w.tracer, ConnectFailed)
	must(t, unix.Close(socket))
	if flow := w.flow(failed); flow.Cause != NoNeighbour || flow.Sent.Count > 0 {
		t.Errorf("got %+v", flow)
	}
}

func TestARPRequestsThatRPFilterIgnores(t *testing.T) {
	t.Parallel()
	w := newWire(t, "192.0.2.1")
	w.near(strictOnEth1)
	w.far(answerByEth1)
	flow := w.hang(w.target, 2)
	got, err := w.packets.ARPRequests()
	must(t, err)
	if flow.Dropped.Count > 0 || len(got) != 1 || got[0].Sender != w.target.Addr() || got[0].Wanted.String() != "198.51.100.2" || got[0].Device != "eth1" || got[0].Count < 2 {
		t.Errorf("got %+v and %+v", flow, got)
	}
}

func TestATranslatedDestination(t *testing.T) {
	t.Parallel()
	w := newWire(t, "192.0.2.1")
	service := closedPort("192.0.2.50", 443)
	must(t, w.tracer.SetTargets([]netip.AddrPort{service}))
	w.near("nft 'table ip nat { chain out { type nat hook output priority -100; tcp dport 443 dnat to %s; }; }'", w.target)
	w.near("%s", firewall("prerouting", "meta l4proto tcp drop"))
	if flow := w.hang(service, 1); flow.WireDestination != w.target || !flow.Inbound || flow.Cause != Netfilter {
		t.Errorf("got %+v", flow)
	}
}

func TestAServerOnThisHost(t *testing.T) {
	t.Parallel()
	w := newWire(t, "127.0.0.1")
	w.near("%s", firewall("input", "meta l4proto tcp drop"))
	if flow := w.hang(w.target, 1); flow.Cause != Netfilter || flow.Inbound {
		t.Errorf("got %+v", flow)
	}
}

// The far namespace stands for a pod, which connects through the near one.
func TestAPodsDropsAreNotTheHosts(t *testing.T) {
	t.Parallel()
	w := newWire(t, "192.0.2.1")
	server := closedPort("198.51.100.2", 6443)
	must(t, w.tracer.SetTargets([]netip.AddrPort{server}))
	w.near("%s", firewall("prerouting", "tcp dport 6443 counter drop"))
	w.far("timeout 0.3 bash -c 'exec 3<>/dev/tcp/198.51.100.2/6443' || true")
	w.near("nft list ruleset | grep -q 'packets [1-9]'")
	var key packetsEndpoint
	if w.packets.objects.Flows.NextKey(nil, &key) == nil {
		t.Errorf("there is a flow from %s", tcpEndpoint(key).addrPort())
	}
}

func TestDataThatCannotLeaveIsReported(t *testing.T) {
	for cause, fault := range map[DropCause]string{Netfilter: firewall("output", "drop"), TrafficControl: fmt.Sprintf(dropEverything, "egress")} {
		t.Run(fault, func(t *testing.T) {
			t.Parallel()
			w := newWire(t, "192.0.2.1")
			conn, err := net.Dial("tcp", w.target.String())
			must(t, err)
			w.near("%s", fault)
			_, err = conn.Write([]byte("unsent"))
			must(t, err)
			first, second := next(t, w.tracer, Retransmit), next(t, w.tracer, Retransmit)
			if first.Retransmits != 1 || second.Retransmits != 2 || second.PID != os.Getpid() || w.flow(second).Cause != cause {
				t.Errorf("got %+v, %+v and %+v", first, second, w.flow(second))
			}

			must(t, conn.Close())
		})
	}
}

// It is not parallel: another test's child would hold the programs attached between its fork and its exec.
func TestNothingIsSeenOnceDetached(t *testing.T) {
	w := newWire(t, "192.0.2.1")
	w.near("%s", firewall("output", "meta l4proto tcp drop"))
	socket := beginConnect(t, w.target)
	attached := w.flow(next(t, w.tracer, ConnectHanging))
	must(t, w.packets.Detach())
	next(t, w.tracer, ConnectHanging)
	must(t, unix.Close(socket))
	if detached := w.flow(next(t, w.tracer, ConnectFailed)); attached.Cause != Netfilter || describe(detached) != "" {
		t.Errorf("got %+v, and then %+v", attached, detached)
	}
}

// A server that does not read closes its window. TCP then probes by the same timer as for data that cannot leave.
func TestAClosedWindowIsNoRetransmit(t *testing.T) {
	t.Parallel()
	isolate(t)
	target, marker := listen(t, "127.0.0.1"), closedPort("127.0.0.1", 1)
	tracer := trace(t, target, marker)
	conn, err := net.Dial("tcp", target.String())
	must(t, err)
	must(t, conn.SetWriteDeadline(time.Now().Add(2*time.Second)))
	if _, err := conn.Write(make([]byte, 32<<20)); !os.IsTimeout(err) {
		t.Fatalf("the write ended with %v", err)
	}
	run(t, "sh", "-c", "ss --tcp --options | grep -q persist")
	refuse(t, marker)
	next(t, tracer, Connected)
	next(t, tracer, ConnectFailed)
	must(t, conn.Close())
}
