//go:build linux

package main

import (
	"context"
	"fmt"
	"time"

	"github.com/nodesleuth/nodesleuth/deploy/lab"
)

const (
	ordinaryLines = 200_000
	// linesPerSecond is about what journald can take.
	linesPerSecond = 20_000
	// The peer counts only the lines that match a rule, so the last of every markEvery does.
	markEvery = 10_000
	mark      = "The bench has come this far"
)

func uid(i int) string { return fmt.Sprintf("%08x-103d-4786-9a87-9624a96ff583", i) }

// ordinary is what a kubelet says as pods come and go. No two lines are the same.
func ordinary(i int) (byte, string) {
	if (i+1)%markEvery == 0 {
		return 'I', fmt.Sprintf(`bench.go:1] %q line=%d`, mark, i)
	}
	return 'I', fmt.Sprintf([]string{
		`kubelet.go:2537] "SyncLoop ADD" source="api" pods=["shop/cart-%[1]d"]`,
		`reconciler_common.go:251] "operationExecutor.VerifyControllerAttachedVolume started for volume \"data\" (UniqueName: \"kubernetes.io/configmap/%[2]s-data\") pod \"cart-%[1]d\" (UID: \"%[2]s\") " pod="shop/cart-%[1]d"`,
		`kubelet.go:2569] "SyncLoop (PLEG): event for pod" pod="shop/cart-%[1]d" event={"ID":"%[2]s","Type":"ContainerStarted","Data":"%064[1]x"}`,
		`kubelet.go:2658] "SyncLoop (probe)" probe="readiness" status="ready" pod="shop/cart-%[1]d"`,
		`kubelet_volumes.go:163] "Cleaned up orphaned pod volumes dir" podUID="%[2]s" path="/var/lib/kubelet/pods/%[2]s/volumes"`,
	}[i%5], i, uid(i))
}

// measureLines returns the CPU time per line, in the order of measured. It fails unless each process has read every line.
func (n *node) measureLines(ctx context.Context) ([]time.Duration, error) {
	say("Logging %d ordinary lines", ordinaryLines)
	before, err := n.reading(ctx)
	if err != nil {
		return nil, err
	}
	used, err := n.cpuDuring(func() error {
		if err := n.log.write(ctx, ordinaryLines, linesPerSecond, ordinary); err != nil {
			return err
		}
		return lab.Await(ctx, func(ctx context.Context) error {
			if err := n.requireMarks(ctx); err != nil {
				return err
			}
			return n.requireRead(ctx, before, ordinaryLines)
		})
	})
	for i := range used {
		used[i] /= ordinaryLines
	}
	return used, err
}

// requireMarks shows that the peer read every line: it takes them in order, and waits when its queue is full.
func (n *node) requireMarks(ctx context.Context) error {
	if n.peer == nil {
		return nil
	}
	marks, err := n.peer.metric(ctx, peerMarks)
	if err == nil && marks != ordinaryLines/markEvery {
		return fmt.Errorf("the peer has read %.0f of %d marks", marks, ordinaryLines/markEvery)
	}
	return err
}
