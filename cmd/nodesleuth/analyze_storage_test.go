package main

import (
	"fmt"
	"strings"
	"testing"
)

func TestCephDaemonsThatCloseAtOnceAreNotClearInAnExcerpt(t *testing.T) {
	closes := func(gap int) string {
		var log strings.Builder
		for osd := range 3 {
			fmt.Fprintf(&log, "[%d.000001] libceph: osd%d 192.0.2.4:6801 socket closed (con state OPEN)\n", 100+osd*gap, osd)
		}
		return log.String()
	}
	if out, err := analyzeText(strings.NewReader(closes(1))); err == nil || strings.Contains(out, "CephUnreachable") || !strings.Contains(out, "socket closed") {
		t.Errorf("got %v, and %s", err, out)
	}
	for _, log := range []string{closes(300), closes(1) + strings.Repeat("[200.000001] eth0: renamed from veth1\n", 60)} {
		if out, err := analyzeText(strings.NewReader(log)); err != nil {
			t.Errorf("%s\ngives %v, and %s", log, err, out)
		}
	}
}

func TestAVolumesRemarksAreClear(t *testing.T) {
	for _, line := range []string{
		"Warning: Unmount skipped because path does not exist: /var/lib/kubelet/pods/a/volume-subpaths/b/c/0",
		`E0301 10:00:01.000001 7 a.go:1] Operation for "/plugins/a/csi.sock" failed. No retries permitted until 2026-03-01 10:02:03 +0000 UTC (durationBeforeRetry 2m2s). ` +
			`Error: "RegisterPlugin error -- failed to get plugin info using RPC GetInfo at socket /plugins/a/csi.sock, err: rpc error: code = Unimplemented desc = no such method"`,
	} {
		if out, err := analyzeText(strings.NewReader(line + "\n")); err != nil {
			t.Errorf("%s\ngives %v, and %s", line, err, out)
		}
	}
}
