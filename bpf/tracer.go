// Package bpf traces TCP connections to chosen addresses and the fate of their packets, and reads the state of block devices.
//
// It needs Linux 5.8 or later with BTF (5.11 for block devices, 5.18 for packets), and CAP_BPF
// and CAP_PERFMON. It needs neither tracefs nor kprobes. The compiled objects
// are committed, so only "go generate" needs clang.
package bpf

import (
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"net/netip"
	"os"
	"slices"

	"github.com/cilium/ebpf"
	"github.com/cilium/ebpf/btf"
	"github.com/cilium/ebpf/link"
	"github.com/cilium/ebpf/ringbuf"
	"github.com/cilium/ebpf/rlimit"
	"golang.org/x/sys/unix"
)

//go:generate go tool bpf2go -target amd64,arm64 -tags linux -type kind tcp tcp.c -- -Wall -Werror

// Tracer watches the network namespace of the thread that opened it and, in
// other network namespaces, the connects of the processes that it can see.
type Tracer struct {
	objects tcpObjects
	reader  *ringbuf.Reader
	closers []io.Closer
	links   []io.Closer
	targets []netip.AddrPort

	packets   *PacketTracer
	noPackets error
}

// Open loads and attaches the program, with no targets. The caller must Close the Tracer.
// An error names what the kernel or the process lacks.
func Open() (*Tracer, error) {
	t := new(Tracer)
	if err := t.open(); err != nil {
		return nil, explain(errors.Join(err, t.Close()))
	}
	return t, nil
}

func (t *Tracer) open() error {
	spec, err := loadTcp()
	if err != nil {
		return err
	}
	if err := errors.Join(setNamespace(spec, "net_ns", netNamespace), setNamespace(spec, "pid_ns", "/proc/self/ns/pid")); err != nil {
		return err
	}

	// Only kernels before 5.11 need this, and the limit may be high enough without it.
	_ = rlimit.RemoveMemlock()
	// The kernel's types take megabytes. They are read once for both objects, and not kept.
	types := btf.NewCache()
	if err := spec.LoadAndAssign(&t.objects, &ebpf.CollectionOptions{Cache: types}); err != nil {
		return err
	}
	t.closers = append(t.closers, &t.objects)
	if t.packets, t.noPackets = loadPacketTracer(types, t.objects.Targets); t.noPackets == nil {
		t.closers = append(t.closers, t.packets)
	}

	if t.reader, err = ringbuf.NewReader(t.objects.Events); err != nil {
		return err
	}
	t.closers = append(t.closers, t.reader)

	t.links, err = attach(t.programs()...)
	return err
}

func (t *Tracer) programs() []*ebpf.Program {
	return []*ebpf.Program{t.objects.OnSetState, t.objects.OnRetransmit, t.objects.OnTimer}
}

const netNamespace = "/proc/thread-self/ns/net"

func setNamespace(spec *ebpf.CollectionSpec, variable, path string) error {
	var stat unix.Stat_t
	if err := unix.Stat(path, &stat); err != nil {
		return fmt.Errorf("stat %s: %w", path, err)
	}
	return spec.Variables[variable].Set(uint32(stat.Ino))
}

// attach returns the links that it has made, even with an error.
func attach(programs ...*ebpf.Program) (links []io.Closer, err error) {
	for _, program := range programs {
		attached, err := link.AttachTracing(link.TracingOptions{Program: program})
		if err != nil {
			return links, fmt.Errorf("attach %s: %w", program, err)
		}
		links = append(links, attached)
	}
	return links, nil
}

// Packets returns the tracer of packets, which Close closes too, or why this kernel has none.
func (t *Tracer) Packets() (*PacketTracer, error) { return t.packets, t.noPackets }

func explain(err error) error {
	switch {
	case errors.Is(err, unix.EPERM):
		return fmt.Errorf("loading eBPF is not permitted: grant the capabilities BPF and PERFMON (before Linux 5.11, SYS_RESOURCE too): %w", err)
	case errors.Is(err, ebpf.ErrNotSupported):
		return fmt.Errorf("this kernel cannot run the eBPF program, which needs Linux 5.8 or later with CONFIG_DEBUG_INFO_BTF: %w", err)
	default:
		return fmt.Errorf("loading eBPF: %w", err)
	}
}

// SetTargets replaces the traced destinations, of which there may be 64.
// It must not be called concurrently with itself.
func (t *Tracer) SetTargets(targets []netip.AddrPort) error {
	for _, old := range t.targets {
		if slices.Contains(targets, old) {
			continue
		}
		if err := t.objects.Targets.Delete(endpointOf(old)); err != nil && !errors.Is(err, ebpf.ErrKeyNotExist) {
			return fmt.Errorf("stop tracing %s: %w", old, err)
		}
	}
	t.targets = slices.Clone(targets)
	for _, target := range targets {
		if err := t.objects.Targets.Put(endpointOf(target), uint8(1)); err != nil {
			return fmt.Errorf("trace %s: %w", target, err)
		}
	}
	return nil
}

// Read blocks until the next event. After Close it returns an error that wraps os.ErrClosed.
func (t *Tracer) Read() (Event, error) {
	record, err := t.reader.Read()
	if err != nil {
		return Event{}, err
	}
	var raw tcpEvent
	if _, err := binary.Decode(record.RawSample, binary.NativeEndian, &raw); err != nil {
		return Event{}, fmt.Errorf("decode event: %w", err)
	}
	return raw.decode(), nil
}

// Drops counts what the kernel side has lost since Open.
type Drops struct {
	// Events did not fit in the ring buffer.
	Events uint64
	// Origins are connects whose process could not be recorded.
	Origins uint64
}

// Drops reads the counters.
func (t *Tracer) Drops() (Drops, error) {
	var drops Drops
	err := errors.Join(t.objects.LostEvents.Get(&drops.Events), t.objects.LostOrigins.Get(&drops.Origins))
	return drops, err
}

// Close detaches the program and interrupts Read.
func (t *Tracer) Close() error { return closeAll(slices.Concat(t.closers, t.links)) }

func closeAll(closers []io.Closer) error {
	var errs []error
	for _, closer := range slices.Backward(closers) {
		if err := closer.Close(); !errors.Is(err, os.ErrClosed) {
			errs = append(errs, err)
		}
	}
	return errors.Join(errs...)
}
