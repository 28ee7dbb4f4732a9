//go:build root && long

package e2e

import (
	"context"
	"fmt"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/nodesleuth/nodesleuth/agent/diagnose"
	"github.com/nodesleuth/nodesleuth/deploy/lab"
	"github.com/nodesleuth/nodesleuth/deploy/lab/cluster"
	"github.com/nodesleuth/nodesleuth/deploy/lab/fault"
)

func TestAnOutageIsReportedAfterwards(t *testing.T) {
	const reason, outage = "APIServerConnectTimeout", 150 * time.Second
	n, ctx := newNode(t, current, "outage"), t.Context()
	began := time.Now()
	undo, err := fault.CutOff(ctx, n.Worker)
	must(t, err)

	// The kubelet restarts the container without the API. The new agent has neither its Node nor its pods.
	n.killAgentsContainer()
	await(t, func(ctx context.Context) error {
		log, _ := n.Run(ctx, "sh", "-c", "cat /var/log/pods/nodesleuth_*/*/1.log")
		if lasted := time.Since(began); lasted < outage {
			return fmt.Errorf("the outage has lasted only %v", lasted)
		}
		return mentions(log, noRouteLogged, `"found","reason":"`+string(reason))
	})
	repaired := time.Now()
	must(t, undo(ctx))

	warning, resolved := n.awaitEvent("Node/outage", string(reason)), n.awaitEvent("Node/outage", "Resolved")
	t.Logf("reported %.0f s after the outage; found after %.0f s: %s %s",
		time.Since(repaired).Seconds(), warning.FirstTimestamp.Sub(began).Seconds(), warning.Message, resolved.Message)
	since, err := time.Parse(time.RFC3339, warning.Annotations["nodesleuth.io/since"])
	must(t, err)
	wantBetween(t, "the start", since, began, warning.FirstTimestamp.Time)
	wantBetween(t, "the Warning", warning.FirstTimestamp.Time, began, repaired)
	wantBetween(t, "the end", resolved.LastTimestamp.Time, repaired, resolved.CreationTimestamp.Time)
	wantBetween(t, "the Warning's last sighting", warning.LastTimestamp.Time, warning.FirstTimestamp.Time, resolved.LastTimestamp.Time)

	n.awaitStatus(diagnose.Condition(corev1.NodeReady), corev1.ConditionTrue)
	n.wantHistory()
	n.wantEvents(n.oneEpisode(reason)...)
	if log := n.agentLog(); strings.Count(log, `"level":"error"`) > 5 {
		t.Errorf("the outage flooded the log:\n%s", log)
	}
}

func TestAFaultyProxyIsReportedByItsCause(t *testing.T) {
	n := newNode(t, current, "proxied")
	proxy, err := fault.OwnProxy(t.Context(), n.Worker)
	must(t, err)
	n.runOutages(
		outage{ofProxy(proxy.Throttle), "APIServerThrottling", []string{proxy.Address + " answers 429"}},
		outage{ofProxy(proxy.ExpireCertificate), "APIServerCertificateInvalid", []string{proxy.Address + ", which expired at", "x509"}},
		outage{ofProxy(proxy.Stall), "APIServerSlow", []string{proxy.Address + " takes connections but does not answer", " directly"}},
		outage{ofProxy(proxy.DropCredentials), "KubeletUnauthorized", []string{"arrive without credentials"}},
	)
}

// ofProxy adapts a fault of a proxy, which already knows its worker.
func ofProxy(cause func(context.Context) (lab.Undo, error)) func(context.Context, *cluster.Worker) (lab.Undo, error) {
	return func(ctx context.Context, _ *cluster.Worker) (lab.Undo, error) { return cause(ctx) }
}
