package kubeletlog

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/nodesleuth/nodesleuth/probes/facts"
)

func TestTheKubeletsLastWords(t *testing.T) {
	const (
		header = "0102 03:00:00.000000       7 server.go:1] "
		crash  = "panic: boom [recovered]\n\ngoroutine 1 [running]:\ntime.NewTicker(0x0)\n\tpanic.go:1\nk8s.io/kubernetes/pkg/kubelet.(*Kubelet).Run(0x0)\n\tkubelet.go:1"
		quoted = "panic: boom, in kubelet.(*Kubelet).Run"
	)
	for name, test := range map[string]struct {
		lines string
		kind  facts.SignalKind
		exit  facts.ExitKind
		text  string
	}{
		"structured":        {"E" + header + `"command failed" err="failed to run Kubelet: bad"`, facts.KubeletExited, facts.ExitError, "failed to run Kubelet: bad"},
		"JSON":              {`{"ts":1893553200000,"msg":"Failed to start ContainerManager","err":"bad"}`, facts.KubeletExited, facts.ExitError, "Failed to start ContainerManager: bad"},
		"fatal with stacks": {"F" + header + "bad\ngoroutine 1 [running]:", facts.KubeletExited, facts.ExitError, "bad"},
		"without a header":  {"Error: failed to parse kubelet flag: unknown flag: --x\nUsage:", facts.KubeletExited, facts.ExitError, "failed to parse kubelet flag: unknown flag: --x"},
		"a panic alone":     {crash, facts.KubeletExited, facts.ExitPanic, quoted},
		"after a message":   {"I" + header + "Started kubelet\n" + crash, facts.KubeletExited, facts.ExitPanic, quoted},
		"of a known kind": {
			"F" + header + `failed to run Kubelet: misconfiguration: kubelet cgroup driver: "a" is different from docker cgroup driver: "b"`,
			facts.CgroupDriverRefused, facts.ExitError, "misconfiguration",
		},
	} {
		t.Run(name, func(t *testing.T) {
			store, at := NewStore(), time.Date(2030, 1, 2, 3, 0, 0, 0, time.UTC)
			joiner := NewJoiner(store.Add)
			for line := range strings.SplitSeq(test.lines, "\n") {
				joiner.Add(at, line)
			}
			joiner.Flush()
			got := store.Series(at)
			if len(got) != 1 || got[0].Kind != test.kind || got[0].Exit != test.exit || !strings.HasPrefix(got[0].Error, test.text) || strings.Contains(got[0].Error, "goroutine") {
				t.Errorf("got %+v", got)
			}
		})
	}
}

func TestEachStartOfACrashLoopIsRead(t *testing.T) {
	store, at := NewStore(), time.Date(2030, 1, 2, 3, 0, 0, 0, time.UTC)
	joiner := NewJoiner(store.Add)
	for pid := range 3 {
		at = at.Add(time.Second)
		joiner.Add(at, "Flag --address has been deprecated")
		joiner.Add(at, "Flag --port has been deprecated")
		joiner.Add(at, fmt.Sprintf(`E%s %d run.go:1] "command failed" err="bad"`, at.Format("0102 15:04:05.000000"), 10+pid))
	}
	joiner.Flush()
	if got := store.Series(at); len(got) != 1 || got[0].Count != 3 || got[0].Error != "bad" {
		t.Errorf("got %+v", got)
	}
}
