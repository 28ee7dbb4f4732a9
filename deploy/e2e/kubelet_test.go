//go:build root

package e2e

import (
	"context"
	"errors"
	"fmt"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/nodesleuth/nodesleuth/agent/diagnose"
	"github.com/nodesleuth/nodesleuth/deploy/lab/fault"
)

// awaitEarlyEvent waits for an Event on the Node that has all the parts, and requires that it came before the node was NotReady.
func (n *node) awaitEarlyEvent(reason diagnose.Reason, began time.Time, parts ...string) {
	n.t.Helper()
	await(n.t, func(ctx context.Context) error {
		events, err := n.events(ctx)
		for _, event := range events["Node/"+n.Name+" "+string(reason)] {
			if mentions(said(event), parts...) == nil {
				n.t.Logf("%s: Event after %.0f s: %s", reason, time.Since(began).Seconds(), event.Message)
				return nil
			}
		}
		return errors.Join(err, fmt.Errorf("no Event %s with %q in %v", reason, parts, events["Node/"+n.Name+" "+string(reason)]))
	})
	must(n.t, n.Expect(n.t.Context(), corev1.NodeReady, corev1.ConditionTrue))
	n.recordScene(string(reason))
}

func TestAKubeletThatExitsAtEachStart(t *testing.T) {
	const reason = "KubeletDown"
	n := newNode(t, current, "exiting")
	_, err := fault.MisconfigureKubelet(n.Worker)
	must(t, err)
	began := time.Now()
	must(t, n.cluster.Create(t.Context(), n.script(n.Name, "new", serveForever)))
	n.awaitEarlyEvent(reason, began, "exits with an error at each start", "/run/absent.crt", "exiting/new")
	n.awaitEvent("Pod/new", reason)
	must(t, mentions(n.sleuth(1, "pod", "--namespace", n.Name, "new"), reason+": ", "kubelet exits with an error at each start", "/run/absent.crt"))
	n.check(reason, "/run/absent.crt")
	n.wantOnlyReasons(reason)
}
