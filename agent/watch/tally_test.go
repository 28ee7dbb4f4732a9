package watch

import (
	"net/netip"
	"strings"
	"testing"
	"time"

	"github.com/nodesleuth/nodesleuth/agent/api"
	"github.com/nodesleuth/nodesleuth/probes/facts"
)

func record(tracesPackets bool) (*tally, *[]api.WatchLine) {
	var lines []api.WatchLine
	return newTally(func(line api.WatchLine) error { lines = append(lines, line); return nil }, tracesPackets), &lines
}

func TestAStallIsToldOnce(t *testing.T) {
	counts, lines := record(false)
	start := time.Unix(1000, 0)
	for _, run := range [][2]time.Duration{{0, 1}, {0, 3}, {0, 6}, {60, 60}, {60, 63}} {
		if err := counts.Timeout(facts.Socket{First: start.Add(run[0] * time.Second), Last: start.Add(run[1] * time.Second)}, facts.Flow{}); err != nil {
			t.Fatal(err)
		}
	}
	if len(*lines) != 2 || counts.callers[0].Stalled != 2 {
		t.Fatalf("got %+v", *lines)
	}
	if got := (*lines)[0].Stall.Packets; got.Fate != "unknown" || !strings.Contains(got.Message, "a kernel that gives drop reasons") {
		t.Errorf("without drop reasons, got %+v", got)
	}
}

func TestALimitIsToldWhenItChanges(t *testing.T) {
	counts, lines := record(true)
	for _, largest := range []int{1400, 1400, 1280} {
		if err := counts.SizeLimit(facts.SizeLimit{Address: netip.MustParseAddrPort("192.0.2.1:6443"), Out: largest}); err != nil {
			t.Fatal(err)
		}
	}
	if len(*lines) != 2 || (*lines)[1].PathMTU.LargestOut != 1280 || len(counts.next) != 1 {
		t.Errorf("got %+v and %q", *lines, counts.next)
	}
}
