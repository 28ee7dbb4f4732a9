package bpf

import (
	"bytes"
	"errors"
	"testing"

	"github.com/cilium/ebpf/btf"
)

// kernelWith makes the types of a kernel that numbers these reasons from 0.
func kernelWith(t *testing.T, enum string, reasons ...string) *btf.Spec {
	t.Helper()
	declared := &btf.Enum{Name: enum, Size: 4}
	for i, reason := range reasons {
		declared.Values = append(declared.Values, btf.EnumValue{Name: "SKB_DROP_REASON_" + reason, Value: uint64(i)})
	}
	builder, err := btf.NewBuilder([]btf.Type{declared}, nil)
	if err != nil {
		t.Fatal(err)
	}
	raw, err := builder.Marshal(nil, nil)
	if err != nil {
		t.Fatal(err)
	}
	spec, err := btf.LoadSpecFromReader(bytes.NewReader(raw))
	if err != nil {
		t.Fatal(err)
	}
	return spec
}

func TestReasonsAreNumberedByTheKernel(t *testing.T) {
	for want, reasons := range map[causeTable][]string{
		{1: Netfilter, 2: ReversePathFilter}: {"NOT_SPECIFIED", "NETFILTER_DROP", "IP_RPFILTER"},
		{0: ReversePathFilter, 3: Netfilter}: {"IP_RPFILTER", "NO_SOCKET", "TCP_OLD_DATA", "NETFILTER_DROP"},
	} {
		if got, err := readCauses(kernelWith(t, "skb_drop_reason", reasons...)); got != want || err != nil {
			t.Errorf("%v: got %v, %v", reasons, got[:len(reasons)], err)
		}
	}
}

func TestAKernelWithoutReasonsSaysSo(t *testing.T) {
	for name, kernel := range map[string]*btf.Spec{
		"none":                kernelWith(t, "skb_free_reason", "CONSUMED"),
		"none for a firewall": kernelWith(t, "skb_drop_reason", "NOT_SPECIFIED", "NO_SOCKET", "TCP_CSUM"),
	} {
		if _, err := readCauses(kernel); !errors.Is(err, ErrNoDropReasons) {
			t.Errorf("%s: got %v", name, err)
		}
	}
}
