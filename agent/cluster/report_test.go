package cluster

import (
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/version"

	"github.com/nodesleuth/nodesleuth/agent/api"
	"github.com/nodesleuth/nodesleuth/probes/facts"
)

func TestAReportHasOnlyTheStepsForTheClustersVersion(t *testing.T) {
	for release, want := range map[*version.Version]bool{nil: true, version.MajorMinor(1, 17): true, version.MajorMinor(1, 34): false} {
		report := newReport(newFacts(facts.OnePod, Basis{Version: release}, all[corev1.Node]()), []api.Finding{{Reason: "NodeAuthorizerLag"}})
		if steps := report.Findings[0].SafeSteps; len(steps) == 0 || strings.Contains(strings.Join(steps, " "), "1.17") != want {
			t.Errorf("on %v, got %q", release, steps)
		}
	}
}
