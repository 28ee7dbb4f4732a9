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
)

func TestAnOutageIsToldAfterwards(t *testing.T) {
	const reason, outage = diagnose.APIServerConnectTimeout, 150 * time.Second
	n, ctx := newNode(t, current, "outage"), t.Context()
	began := time.Now()
	mend, err := n.CutOff(ctx)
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
	mended := time.Now()
	must(t, mend(ctx))

	warning, resolved := n.awaitEvent("Node/outage", string(reason)), n.awaitEvent("Node/outage", "Resolved")
	t.Logf("told %.0f s after the outage; found after %.0f s: %s %s",
		time.Since(mended).Seconds(), warning.FirstTimestamp.Sub(began).Seconds(), warning.Message, resolved.Message)
	since, err := time.Parse(time.RFC3339, warning.Annotations["nodesleuth.io/since"])
	must(t, err)
	wantBetween(t, "the start", since, began, warning.FirstTimestamp.Time)
	wantBetween(t, "the Warning", warning.FirstTimestamp.Time, began, mended)
	wantBetween(t, "the end", resolved.LastTimestamp.Time, mended, resolved.CreationTimestamp.Time)
	wantBetween(t, "the Warning's last sighting", warning.LastTimestamp.Time, warning.FirstTimestamp.Time, resolved.LastTimestamp.Time)

	n.awaitStatus(diagnose.Condition(corev1.NodeReady), corev1.ConditionTrue)
	n.wantHistory()
	n.wantEvents(n.toldOnce(reason)...)
	if log := n.agentLog(); strings.Count(log, `"level":"error"`) > 5 {
		t.Errorf("the outage flooded the log:\n%s", log)
	}
}

func TestAFaultyProxyIsToldByItsCause(t *testing.T) {
	n := newNode(t, current, "proxied")
	proxy, err := n.OwnProxy(t.Context())
	must(t, err)
	n.suffer(
		outage{proxy.Throttle, diagnose.APIServerThrottling, []string{proxy.Address + " answers 429"}},
		outage{proxy.ExpireCertificate, diagnose.APIServerCertificateInvalid, []string{proxy.Address + ", which expired at", "x509"}},
		outage{proxy.Stall, diagnose.APIServerSlow, []string{proxy.Address + " takes connections but does not answer", " directly"}},
		outage{proxy.DropCredentials, diagnose.KubeletUnauthorized, []string{"arrive without credentials"}},
	)
}
