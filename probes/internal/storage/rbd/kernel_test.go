package rbd

import (
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/nodesleuth/nodesleuth/probes/facts"
	"github.com/nodesleuth/nodesleuth/probes/internal/probe"
)

const (
	mapped  = "rbd: rbd0: capacity 67108864 features 0x3d"
	refused = "rbd: rbd0: failed to reregister watch: -108"
)

func (h *host) wantBlocklisted(when string, since time.Time) {
	h.t.Helper()
	if got := h.sample().Devices[0].Blocklisting; !got.Since.Equal(since) {
		h.t.Errorf("%s: got %+v, want since %v", when, got, since)
	}
}

func TestBlocklisting(t *testing.T) {
	h := newHost(t)
	h.log(mapped, "rbd: rbd0: encountered watch error: -107", "rbd: rbd1: write result -108")
	h.wantBlocklisted("after a freeze, and another device's error", time.Time{})

	since := h.now
	h.log(refused)
	h.wantBlocklisted("refused", since)
	h.wantBlocklisted("idle", since)
	h.complete(0, 1)
	h.log("rbd: rbd0: write result -108")
	h.wantBlocklisted("a write fails", since)
	lines := h.Kernel.Lines
	h.Kernel.Lines = nil
	h.wantBlocklisted("the log has moved on", since)

	h.Kernel.Lines = lines
	h.complete(0, 2)
	h.wantBlocklisted("a write succeeds", time.Time{})
	h.wantBlocklisted("idle again", time.Time{})
	since = h.now
	h.log("rbd: rbd0: result -108 xferred 1000")
	h.wantBlocklisted("refused again, in an old kernel's words", since)
}

func TestAReusedNameIsNotBlocklisted(t *testing.T) {
	h := newHost(t)
	h.log(mapped, refused)
	if !h.sample().Health.WarmingUp() {
		t.Error("judged before I/O had a chance to succeed")
	}
	h.wantBlocklisted("from before the agent", start)
	h.write("sys/bus/rbd/devices/0/client_id", "client9")
	h.wantBlocklisted("before the log tells of the new mapping", time.Time{})
	h.log(mapped)
	h.wantBlocklisted("after it", time.Time{})

	h.probe = NewProbe(&probe.Env{HostRoot: h.root})
	h.wantBlocklisted("to the next agent", time.Time{})
}

func TestMonitorOutage(t *testing.T) {
	const lost = "libceph: mon1 (1)192.0.2.2:6789 session lost, hunting for new mon"
	h := newHost(t)
	h.log("libceph: osd0 (1)192.0.2.1:6801 socket closed (con state OPEN)", lost)
	h.sample()
	h.log("libceph: mon0 192.0.2.1:6789 socket error on write")
	want := facts.MonitorOutage{Since: start, Last: h.now, Addresses: []string{"192.0.2.1:6789", "192.0.2.2:6789"}, SessionLost: true, Evidence: lost}
	if diff := cmp.Diff(want, h.sample().Monitors); diff != "" {
		t.Errorf("(-want +got):\n%s", diff)
	}
	h.log("libceph: mon2 (2)[2001:db8::3]:3300 session established")
	if got := h.sample().Monitors; !got.Since.IsZero() {
		t.Errorf("with a session: %+v", got)
	}
}
